// Large collectives on several threads: how many there are, whose they are, and what each does.
#include <fenv.h>
#include <glob.h>
#include <stdlib.h>

#include "base/procfs.h"
#include "support/peek.h"

enum { MIB = 1 << 20, COUNT = 4 * MIB, THREADS = 4 };

// The last bit of each sum depends on the rounding mode.
static void require_large_sum(job_rank *self, cot_comm *comm, cot_stream *stream) {
  float *values = malloc(COUNT * sizeof *values);
  for (int i = 0; i < COUNT; i++) values[i] = self->rank == 0 ? (float)(i + 1) : 0x1p-30F;
  require_ok(cot_all_reduce(comm, values, values, COUNT, COT_F32, COT_SUM, stream));
  cot_event *done = NULL;
  if (stream) require_ok(cot_stream_record(stream, &done));
  require(!stream || cot_event_wait_for(done, 60));
  for (int i = 0; i < COUNT; i++) require(values[i] == (float)(i + 1));
  cot_event_release(done);
  free(values);
}

static int count_workers(void) {
  glob_t tasks;
  require(glob("/proc/self/task/*/comm", 0, NULL, &tasks) == 0);
  int count = 0;
  for (size_t i = 0; i < tasks.gl_pathc; i++) {
    char name[32];
    count += procfs_read(name, sizeof name, "%s", tasks.gl_pathv[i]) && strcmp(name, "coterie-worker\n") == 0;
  }
  globfree(&tasks);
  return count;
}

// A pool that runs its tasks one by one, last first, and counts the bytes that each reduces.
static struct {
  int size, runs, running;
  size_t reduced[THREADS];
  const kernel_table *kernels;
} lent;

static int lent_size(void *context) { return *(int *)context; }

static void lent_run(void *context, int count, cot_pool_task *task, void *argument) {
  require(count > 1 && count <= lent_size(context));
  lent.runs++;
  fesetround(FE_UPWARD);
  for (lent.running = count - 1; lent.running >= 0; lent.running--) task(argument, lent.running);
  require(fegetround() == FE_UPWARD);
  fesetround(FE_TONEAREST);
  lent.running = 0;
}

static void counted_sum(void *dst, const void *const *sources, int source_count, size_t count,
                        bool streaming) {
  lent.reduced[lent.running] += count * sizeof(float);
  lent.kernels->reduce[COT_F32][COT_SUM](dst, sources, source_count, count, streaming);
}

static void use_lent_pool(job_rank *self) {
  self->options.threads = THREADS;
  self->options.thread_pool = &(cot_thread_pool){lent_size, lent_run, &lent.size};
  require_ok(job_join(self));
  cot_comm *child = NULL;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &child));
  shm_endpoint *shm = peek_endpoint(child);
  lent.kernels = shm->kernels;
  kernel_table counting = {.reduce[COT_F32][COT_SUM] = counted_sum,
                           .copy = lent.kernels->copy,
                           .copy_streaming = lent.kernels->copy_streaming};
  shm->kernels = &counting;

  lent.size = THREADS;
  require_large_sum(self, child, NULL);
  size_t own = COUNT * sizeof(float) / (self->size == 2 ? 1 : self->size);
  for (int i = 0; i < THREADS; i++)
    require(lent.reduced[i] > own / THREADS / 100 * 99 && lent.reduced[i] < own / THREADS / 100 * 101);
  // Each run is one wait for every thread, and there are at most three for a chunk.
  require(lent.runs <= 3 * (int)divide_up(own, THREADS * shm->tuned.section_bytes));
  require(count_workers() == 0);

  lent.runs = 0;
  cot_stream *stream = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  require_large_sum(self, child, stream);
  cot_stream_destroy(stream);
  lent.size = 1;
  require_large_sum(self, child, NULL);
  require(lent.runs == 0);
  cot_comm_destroy(child);
}

static void a_lent_pool_gets_equal_parts_of_blocking_calls(void **state) {
  (void)state;
  for (int size = 2; size <= 3; size++) job_run((job){.size = size, .unjoined = true}, use_lent_pool);
}

static void use_own_threads(job_rank *self) {
  setenv("COTERIE_THREADS", "3", 1);
  require_ok(job_join(self));
  cot_comm *children[3];
  for (size_t i = 0; i < LENGTH_OF(children); i++)
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &children[i]));
  require_working(self->comm);
  require(count_workers() == 0);
  for (size_t i = 0; i < LENGTH_OF(children); i++) {
    require_large_sum(self, children[i], NULL);
    require(count_workers() == 2);
  }
  for (size_t i = 0; i < LENGTH_OF(children); i++) cot_comm_destroy(children[i]);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  // A thread that has been joined is still listed for a moment.
  for (int tries = 0; count_workers() > 0; sleep_seconds(0.01)) require(++tries < 1000);
}

static void communicators_share_threads_which_end_with_the_last(void **state) {
  (void)state;
  job_run((job){.size = 2, .unjoined = true}, use_own_threads);
}

static int available(int share, worker_options options) {
  cpu_set_t cpus = {0};
  workers threads;
  workers_open(&threads, &options, share, &cpus);
  int count = workers_available(&threads);
  workers_close(&threads);
  return count;
}

static void the_default_is_the_share_under_the_cap_of_openmp(void **state) {
  (void)state;
  cot_thread_pool pool = {lent_size, lent_run, &(int){6}};
  unsetenv("OMP_NUM_THREADS");
  assert_int_equal(available(24, (worker_options){0}), 24);
  setenv("OMP_NUM_THREADS", "4,2", 1);
  assert_int_equal(available(24, (worker_options){0}), 4);
  assert_int_equal(available(2, (worker_options){0}), 2);
  assert_int_equal(available(2, (worker_options){.most = 9}), 9);
  assert_int_equal(available(24, (worker_options){.lent = pool}), 6);
  assert_int_equal(available(3, (worker_options){.lent = pool}), 3);
  // A small group of a job does not get the CPUs of the ranks that it leaves out.
  cpu_set_t cpus = {0};
  workers world;
  workers_open(&world, &(worker_options){0}, 3, &cpus);
  assert_int_equal(available(24, (worker_options){0}), 3);
  workers_close(&world);
  unsetenv("OMP_NUM_THREADS");
}

static void give_cpus(member *rank, int first, int count, cpu_quota quota) {
  CPU_ZERO(&rank->card.cpus);
  for (int cpu = first; cpu < first + count; cpu++) CPU_SET(cpu, &rank->card.cpus);
  rank->card.quota = quota;
}

static void cpus_quotas_and_caches_are_divided_among_those_that_have_them(void **state) {
  (void)state;
  size_t bytes = sizeof(group_table) + 3 * sizeof(member);
  group_table *table = memset(aligned_alloc(alignof(group_table), bytes), 0, bytes);
  member *ranks = table->members;
  host_group group = {.table = table, .self = ranks, .size = 3};
  cpu_quota none = {SIZE_MAX, 0};
  for (int rank = 0; rank < 3; rank++) give_cpus(&ranks[rank], 0, 48, none);
  assert_int_equal(tuning_cpu_share(&group), 16);
  give_cpus(&ranks[0], 0, 24, none);
  give_cpus(&ranks[1], 16, 8, none);
  give_cpus(&ranks[2], 24, 24, none);
  assert_int_equal(tuning_cpu_share(&group), 20);
  ranks[0].card.quota = ranks[2].card.quota = (cpu_quota){8500, 77};
  assert_int_equal(tuning_cpu_share(&group), 4);
  ranks[0].card.quota = (cpu_quota){500, 78};
  assert_int_equal(tuning_cpu_share(&group), 1);

  for (int rank = 0; rank < 3; rank++) ranks[rank].card.caches = (cache_sizes){MIB, 48 << 20, 48 << 20, 0};
  size_t all_in_one = tuning_for(&group, false, 0).try_streaming_from;
  for (int rank = 0; rank < 3; rank++) ranks[rank].card.caches.level3_cpu = 16 * rank;
  assert_int_equal(tuning_for(&group, false, 0).try_streaming_from, 3 * all_in_one);
  free(table);
}

static void bad_settings_are_refused_by_name(void **state) {
  (void)state;
  cot_comm *comm = NULL;
  cot_comm_options options = {.struct_size = sizeof options, .threads = -2};
  assert_status(cot_comm_from_env(&options, &comm), COT_INVALID_ARGUMENT, "threads option is -2");
  options =
      (cot_comm_options){.struct_size = sizeof options, .thread_pool = &(cot_thread_pool){.run = lent_run}};
  assert_status(cot_comm_from_env(&options, &comm), COT_INVALID_ARGUMENT, "both its functions");
  setenv("COTERIE_THREADS", "many", 1);
  assert_status(cot_comm_from_env(NULL, &comm), COT_INVALID_ARGUMENT, "COTERIE_THREADS is \"many\"");
  unsetenv("COTERIE_THREADS");
}

static void kill_self(void *context, int count, cot_pool_task *task, void *argument) {
  static int runs;
  if (++runs == 3) job_die();
  lent_run(context, count, task, argument);
}

static void lose_peer_midway(job_rank *self) {
  self->options.threads = lent.size = THREADS;
  cot_thread_pool deadly = {lent_size, kill_self, &lent.size};
  if (self->rank == 1) self->options.thread_pool = &deadly;
  require_ok(job_join(self));
  float *values = calloc(COUNT, sizeof *values);
  require_status(cot_all_reduce(self->comm, values, values, COUNT, COT_F32, COT_SUM, NULL), COT_PEER_LOST,
                 "rank 1");
  free(values);
}

static void a_death_in_the_middle_of_a_shared_call_is_seen(void **state) {
  (void)state;
  job_run((job){.size = 2, .unjoined = true, .killable = true}, lose_peer_midway);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_lent_pool_gets_equal_parts_of_blocking_calls),
      cmocka_unit_test(communicators_share_threads_which_end_with_the_last),
      cmocka_unit_test(the_default_is_the_share_under_the_cap_of_openmp),
      cmocka_unit_test(cpus_quotas_and_caches_are_divided_among_those_that_have_them),
      cmocka_unit_test(bad_settings_are_refused_by_name),
      cmocka_unit_test(a_death_in_the_middle_of_a_shared_call_is_seen),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

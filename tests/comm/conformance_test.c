// Seeded random collectives, on every backend, checked against a model.
#include "support/conformance.h"

#include <stdlib.h>

#include "support/peek.h"

typedef struct {
  const char *backend;
  int trials;
  size_t most_bytes;
  int team_size;
  bool one_thread;
} campaign;

static trial_site open_site(job_rank *self, size_t most_bytes) {
  self->options.backend = ((const campaign *)self->argument)->backend;
  require_ok(cot_comm_create(&self->id, self->size, self->rank, &self->options, &self->comm));
  trial_site site = {.comm = self->comm, .symmetric_bytes = 2 * most_bytes + 4096};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  require_ok(cot_stream_create(NULL, &site.stream));
  return site;
}

static void close_site(trial_site *site) {
  cot_stream_destroy(site->stream);
  cot_free(site->symmetric);
}

static void run_random_trials(job_rank *self) {
  const campaign *plan = self->argument;
  trial_site site = open_site(self, plan->most_bytes);
  if (plan->team_size) peek_form_teams(self->comm, plan->team_size);
  for (int i = 0; i < plan->trials; i++) {
    trial test = trial_draw((uint64_t)self->size << 32 | (uint64_t)i, self->size, plan->most_bytes);
    require_ok(trial_run(&site, &test));
  }
  close_site(&site);
}

static void on_every_backend(int size, int threads, int trials, size_t most_bytes) {
  for (size_t i = 0; cot_backend_name(i); i++) {
    // tests/gpu runs the same trials on the others.
    if (!(backend_list[i]->abilities & COT_ABILITY_HOST_MEMORY)) continue;
    if (backend_list[i]->abilities & COT_ABILITY_MANY_HOSTS) continue;  // across_hosts has those
    campaign plan = {cot_backend_name(i), SANITIZED ? trials / 4 + 1 : trials, .most_bytes = most_bytes};
    job_run((job){.size = size, .threads = threads, .unjoined = true, .argument = &plan}, run_random_trials);
  }
}

static void processes(void **state) {
  (void)state;
  for (int size = 1; size <= 5; size++) on_every_backend(size, 1, 500 / size, 1 << 20);
  on_every_backend(17, 1, 40, 1 << 17);
}

static void threads(void **state) {
  (void)state;
  for (int size = 2; size <= 4; size++) on_every_backend(size, size, 500 / size, 1 << 20);
  on_every_backend(9, 9, 60, 1 << 18);
}

static void threads_in_several_processes(void **state) {
  (void)state;
  on_every_backend(3, 2, 150, 1 << 20);
  on_every_backend(8, 3, 60, 1 << 18);
}

static void many_ranks(void **state) {
  (void)state;
  int size = SANITIZED ? 40 : 256;
  on_every_backend(size, 1, 24, 1 << 12);
  on_every_backend(size + 1, size + 1, 24, 1 << 12);
}

static void on_hosts(const char *name, const char *carrier, const char *hosts, int threads, int trials,
                     size_t most_bytes) {
  campaign plan = {name, SANITIZED ? trials / 10 + 1 : trials, .most_bytes = most_bytes};
  job_run((job){.size = (int)strlen(hosts) * threads,
                .threads = threads,
                .hosts = hosts,
                .transport = carrier,
                .unjoined = true,
                .argument = &plan},
          run_random_trials);
}

static void across_hosts(void **state) {
  (void)state;
  on_hosts("ucx", NULL, "a", 1, 40, 1 << 16);
  on_hosts(NULL, NULL, "ab", 1, 150, 3 << 20);
  on_hosts("ucx", NULL, "aaa", 1, 120, 1 << 20);
  on_hosts("ucx", NULL, "aabbccddeef", 1, 80, 1 << 16);
  on_hosts("tiered", NULL, "aa", 1, 40, 1 << 16);
  on_hosts(NULL, NULL, "aabb", 1, 120, 3 << 20);
  on_hosts(NULL, NULL, "abcba", 1, 120, 3 << 20);
  on_hosts(NULL, NULL, "abcde", 1, 40, 1 << 17);
  on_hosts(NULL, "ucx", "abba", 1, 60, 1 << 20);
  on_hosts(NULL, NULL, "abca", 2, 80, 1 << 17);
}

// Ranks that have a core each take other paths than ranks that share, and streaming starts at sizes too large
// to try often. So this uses the thresholds of an uncrowded machine with tiny caches,
// and goes just past each.
static void run_around_thresholds(job_rank *self) {
  enum { MOST_BYTES = 1 << 20 };
  trial_site site = open_site(self, MOST_BYTES);
  shm_endpoint *shm = peek_endpoint(self->comm);
  shm->tuned = tuning_for(&shm->group, false, ((const campaign *)self->argument)->team_size);
  shm->tuned.direct_chunk_bytes = 48 << 10;
  shm->tuned.stream_from = 100 << 10;
  shm->tuned.long_from = 150 << 10;
  const tuning *tuned = &shm->tuned;
  size_t ranks = (size_t)self->size;
  const size_t thresholds[] = {1,
                               ranks * 4,
                               SLOT_PAYLOAD_BYTES / ranks,
                               SLOT_PAYLOAD_BYTES,
                               PACKED_BYTES,
                               PACKED_BYTES * ranks,
                               tuned->direct_from,
                               tuned->slice_from,
                               tuned->section_bytes,
                               tuned->chunk_bytes,
                               tuned->section_bytes * ranks,
                               tuned->direct_chunk_bytes,
                               2 * tuned->chunk_bytes + tuned->section_bytes,
                               tuned->long_from};
  uint64_t seed = ranks;
  for (operation op = OP_ALL_REDUCE; op <= OP_PERMUTE; op++) {
    for (size_t i = 0; i < LENGTH_OF(thresholds) * 3; i++) {
      if (thresholds[i / 3] > MOST_BYTES || (SANITIZED && random_below(&seed, 3))) continue;
      trial test = {
          .seed = random_next(&seed), .op = op, .dtype = i % 2 ? COT_S32 : COT_F32, .root = (int)(i % ranks)};
      test.count = divide_up(thresholds[i / 3], 4) - 1 + i % 3;
      require_ok(trial_run(&site, &test));
    }
  }
  close_site(&site);
}

// With thresholds so low that most trials are planned. Ranks have one to four threads, so most have more
// threads than cores, and each kind of call comes often enough to try all its methods.
static void run_planned(job_rank *self) {
  enum { MOST_BYTES = 1 << 19, REPEATS = 8 };
  const campaign *plan = self->argument;
  self->options.threads = plan->one_thread ? 1 : (self->rank + 2) % 4 + 1;
  trial_site site = open_site(self, MOST_BYTES);
  shm_endpoint *shm = peek_endpoint(self->comm);
  shm->tuned = tuning_for(&shm->group, false, plan->team_size);
  shm->tuned.chunk_bytes = shm->tuned.long_chunk_bytes = shm->tuned.direct_chunk_bytes = 12 << 10;
  shm->tuned.section_bytes = 6 << 10;
  shm->tuned.plan_from = shm->tuned.bytes_a_thread = 8 << 10;
  shm->tuned.try_streaming_from = 100 << 10;
  for (int i = 0; i < plan->trials; i++) {
    trial test = trial_draw((uint64_t)self->size << 40 | (uint64_t)i, self->size, MOST_BYTES);
    require_ok(trial_run(&site, &test));
    for (int again = 1; plan->one_thread && again < REPEATS; again++) require_ok(trial_run(&site, &test));
  }
  require(plan->one_thread ? shm->plan.methods.next_replaced > 0 : shm->plan.wide_threads > 1);
  close_site(&site);
}

static void large_calls_by_every_method_and_on_several_threads(void **state) {
  (void)state;
  for (int size = 1; size <= 5; size++) {
    campaign plan = {"shm", (SANITIZED ? 100 : 600) / size, .team_size = size == 5 ? 2 : 0};
    job_run((job){.size = size, .threads = size == 4 ? 4 : 1, .unjoined = true, .argument = &plan},
            run_planned);
    plan.trials /= 3;
    plan.one_thread = true;
    if (size == 2 || size == 3)
      job_run((job){.size = size, .unjoined = true, .argument = &plan}, run_planned);
  }
}

static void every_threshold_of_shm(void **state) {
  (void)state;
  campaign plan = {.backend = "shm"};
  for (int size = 2; size <= 3; size++) {
    job_run((job){.size = size, .unjoined = true, .argument = &plan}, run_around_thresholds);
    job_run((job){.size = size, .threads = size, .unjoined = true, .argument = &plan}, run_around_thresholds);
  }
  plan.team_size = 2;
  job_run((job){.size = 5, .unjoined = true, .argument = &plan}, run_around_thresholds);
}

// With last teams of every length, and with more teams than a team has members.
static void teams(void **state) {
  (void)state;
  for (int size = 3; size <= 10; size++) {
    campaign plan = {"shm", SANITIZED ? 40 : 150, size % 3 ? 200 : 1 << 18,
                     .team_size = size < 6   ? 2
                                  : size < 9 ? 3
                                             : 4};
    job_run((job){.size = size, .threads = size % 2 ? 1 : size, .unjoined = true, .argument = &plan},
            run_random_trials);
  }
}

// Back to back, with no checking in between to let a slow rank catch up.
static void run_without_pause(job_rank *self) {
  enum { CALLS = 3000, MOST = 3000 };
  static _Thread_local int64_t values[MOST];
  uint64_t seed = 5;
  for (int64_t call = 0; call < CALLS; call++) {
    size_t count = 1 + (random_below(&seed, MOST) >> random_below(&seed, 12));
    values[0] = values[count - 1] = call + self->rank;
    require_ok(cot_all_reduce(self->comm, values, values, count, COT_S64, COT_MAX, NULL));
    require(values[0] == call + self->size - 1 && values[count - 1] == values[0]);
  }
}

static void slots_and_staging_are_not_reused_early(void **state) {
  (void)state;
  for (int size = 2; size <= 4; size++) job_run((job){.size = size, .threads = size - 1}, run_without_pause);
}

static void run_with_own_instruction_set(job_rank *self) {
  static const char *const caps[] = {"scalar", "avx2", "avx512", "neon"};
  setenv("COTERIE_ISA", caps[self->rank], 1);
  run_random_trials(self);
}

static void ranks_with_different_instruction_sets_agree(void **state) {
  (void)state;
  campaign plan = {.trials = 100, .most_bytes = 1 << 16};
  job_run((job){.size = 4, .unjoined = true, .argument = &plan}, run_with_own_instruction_set);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(processes),
      cmocka_unit_test(threads),
      cmocka_unit_test(threads_in_several_processes),
      cmocka_unit_test(many_ranks),
      cmocka_unit_test(across_hosts),
      cmocka_unit_test(every_threshold_of_shm),
      cmocka_unit_test(large_calls_by_every_method_and_on_several_threads),
      cmocka_unit_test(teams),
      cmocka_unit_test(slots_and_staging_are_not_reused_early),
      cmocka_unit_test(ranks_with_different_instruction_sets_agree),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Times that random faults cannot show: a death in a huge call, a long wait, and too few cores.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "chaos/samples.h"
#include "support/sandbox.h"

enum { READY };

static samples *times;

static void print_times(const char *label) {
  samples_print(times, label);
  atomic_store(&times->count, 0);
}

static void reduce_until_a_death(job_rank *self) {
  enum { BYTES = 256 << 20 };
  const int *round = self->argument;
  void *values = NULL;
  if (*round % 2) require_ok(cot_alloc(self->comm, BYTES, &values));
  if (!values) values = calloc(1, BYTES);
  require_ok(cot_all_reduce(self->comm, values, values, BYTES / 4, COT_F32, COT_SUM, NULL));
  job_raise(self, READY);
  while (cot_all_reduce(self->comm, values, values, BYTES / 4, COT_F32, COT_SUM, NULL) == COT_OK) continue;
  samples_add_since(times, atomic_load(&self->board->values[0]));
  require_status(cot_comm_status(self->comm), COT_PEER_LOST, "has died");
  // Giving the memory back takes the cores from those that are still being timed.
  job_raise(self, READY);
  job_await(self, READY, 2 * self->size - 1);
  _exit(0);
}

static const char *kill_one(job_board *board, const void *argument) {
  const int *round = argument;
  while (atomic_load(&board->flags[READY]) < 4 && !atomic_load(&board->failed)) sleep_seconds(0.001);
  sleep_seconds(0.007 * *round);
  atomic_store(&board->values[0], clock_nanoseconds());
  kill(atomic_load(&board->pids[*round / 2 % 4]), SIGKILL);
  return NULL;
}

static int64_t cpu_nanoseconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return used.tv_sec * INT64_C(1000000000) + used.tv_nsec;
}

static void wait_for_a_late_rank(job_rank *self) {
  require_working(self->comm);
  if (self->rank == 0) sleep_seconds(5);
  int64_t before = cpu_nanoseconds();
  require_working(self->comm);
  if (self->rank != 0) samples_add(times, cpu_nanoseconds() - before);
}

static void time_small_calls(job_rank *self) {
  if (*(const bool *)self->argument) sandbox_enter_cgroup();
  require_ok(job_join(self));
  float values[256] = {0};
  for (int batch = 0; batch < 20; batch++) {
    int64_t start = clock_nanoseconds();
    for (int i = 0; i < 1000; i++)
      require_ok(cot_all_reduce(self->comm, values, values, 256, COT_F32, COT_SUM, NULL));
    if (self->rank == 0) samples_add_since(times, start);
  }
}

static void measure(void **state) {
  (void)state;
  times = shared_zeros(sizeof *times);
  samples_print_heading();
  for (int round = 0; round < 16; round++)
    job_run((job){.size = 4, .killable = true, .argument = &round, .meddle = kill_one}, reduce_until_a_death);
  print_times("from a kill in a 256 MiB call of 4 ranks to an error");
  job_run((job){.size = 8}, wait_for_a_late_rank);
  print_times("of processor time, waiting 5 s for a late rank");
  job_run((job){.size = 8, .unjoined = true, .argument = &(bool){false}}, time_small_calls);
  print_times("for 1,000 all-reduces of 1 KiB by 8 ranks");
  sandbox_make_cgroup((cgroup_limit){"cpu", "cpu.cfs_quota_us", "50000", "cpu.max", "50000 100000"});
  job_run((job){.size = 8, .unjoined = true, .argument = &(bool){true}}, time_small_calls);
  print_times("the same under a quota of half a core");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test_teardown(measure, sandbox_remove_cgroup)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

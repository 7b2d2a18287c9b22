// Cases that need one particular layout of hosts. tests/comm runs the promises on every backend and
// transport.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/job.h"

enum { LONG_COUNT = SANITIZED ? 1 << 15 : 1 << 20 };
static float data[LONG_COUNT];

static cot_status sum(job_rank *self, size_t count) {
  return cot_all_reduce(self->comm, data, data, count, COT_F32, COT_SUM, NULL);
}

static void lose_first_host(job_rank *self) {
  bool doomed = strcmp(getenv("COTERIE_HOST_ID"), "a") == 0;
  bool tiered = self->argument;
  require_ok(sum(self, LONG_COUNT));
  job_meet(self, 0, 4);
  if (doomed) job_die();
  int64_t start = clock_nanoseconds();
  require_status(sum(self, LONG_COUNT), COT_PEER_LOST,
                 tiered ? "(pid *) has died" : "rank 0 (pid * on a) has died");
  require(clock_nanoseconds() - start < INT64_C(1000000000) * (SANITIZED ? 5 : 1));
  require_ok(job_shrink(self));
  if (tiered) require_members(self->comm, 1, 3);
  if (!tiered) require_members(self->comm, 1, 2, 3);
  require(strcmp(cot_comm_backend(self->comm), tiered ? "shm" : "tiered") == 0);
}

static void the_rest_carry_on_without_the_host_of_rank_0(void **state) {
  (void)state;
  job_run((job){.size = 4, .hosts = "abcd", .killable = true}, lose_first_host);
  job_run((job){.size = 4, .hosts = "abab", .killable = true, .argument = ""}, lose_first_host);
}

static void split_both_ways(job_rank *self) {
  cot_comm *within = NULL;
  cot_comm *across = NULL;
  require_ok(cot_comm_split(self->comm, self->rank % 2, 0, NULL, &within));
  require_ok(cot_comm_split(self->comm, self->rank < 3, -self->rank, NULL, &across));
  cot_comm_destroy(self->comm);
  self->comm = across;
  require(strcmp(cot_comm_backend(within), "shm") == 0 && strcmp(cot_comm_backend(across), "tiered") == 0);
  require_working(within);
  require_working(across);
  cot_comm_destroy(within);
}

static void each_split_finds_its_own_hosts(void **state) {
  (void)state;
  job_run((job){.size = 5, .hosts = "ab"}, split_both_ways);
}

// Ranks 3 and 5 have had no dealings with rank 0. One dies, or the other leaves in good order.
static void lose_a_stranger(job_rank *self) {
  bool dies = self->argument;
  job_meet(self, 0, 8);
  if (self->rank == 3 && dies) job_die();
  if (self->rank == 5 && !dies) return;
  if (self->rank == 0) {
    cot_event *pending = NULL;
    while (kill(self->board->pids[dies ? 3 : 5], 0) == 0) sleep_seconds(0.001);
    require_ok(cot_recv(self->comm, NULL, 0, COT_U8, COT_ANY_RANK, 0, NULL, NULL, &pending));
    require(cot_event_wait_for(pending, dies ? 5 : 0.3) == dies);
    if (dies) require_status(cot_event_wait(pending), COT_PEER_LOST, "rank 3 (*) has died");
    cot_event_release(pending);
    job_raise(self, 1);
  }
  job_await(self, 1, 1);
}

static void a_wait_for_any_rank_tells_a_strangers_death_from_its_departure(void **state) {
  (void)state;
  job_run((job){.size = 8, .hosts = "abcdefgh", .killable = true, .argument = "dies"}, lose_a_stranger);
  job_run((job){.size = 8, .hosts = "abcdefgh"}, lose_a_stranger);
}

// Rank 0 wants rank 2's data before rank 1's.
static void die_behind_a_late_rank(job_rank *self) {
  job_meet(self, 0, 3);
  if (self->rank == 1) job_die();
  if (self->rank == 0) require_status(sum(self, 4), COT_PEER_LOST, "rank 1 (*) has died");
  job_meet(self, 0, 5);
}

static void a_late_rank_does_not_hide_a_dead_one(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "abc", .timeout = 5, .killable = true}, die_behind_a_late_rank);
}

static void signal_a_stopped_neighbour(job_rank *self) {
  uint64_t *signal = NULL;
  require_ok(cot_alloc(self->comm, sizeof *signal, (void **)&signal));
  job_meet(self, 0, 3);
  if (self->rank == 0) raise(SIGSTOP);
  if (self->rank == 1) {
    uint64_t seen = 0;
    job_await_state(self, 0, 'T');
    require_ok(cot_signal(self->comm, signal, COT_SIGNAL_SET, 7, 0, NULL));
    require_ok(cot_quiet(self->comm, NULL));
    require_ok(cot_get(self->comm, signal, &seen, 1, COT_U64, 0, NULL));
    require(seen == 7 && kill(self->board->pids[0], SIGCONT) == 0);
  }
  job_meet(self, 0, 6);
  cot_free(signal);
}

static void a_neighbour_takes_no_part_in_a_signal(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "aab", .timeout = 5}, signal_a_stopped_neighbour);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_rest_carry_on_without_the_host_of_rank_0),
      cmocka_unit_test(each_split_finds_its_own_hosts),
      cmocka_unit_test(a_wait_for_any_rank_tells_a_strangers_death_from_its_departure),
      cmocka_unit_test(a_late_rank_does_not_hide_a_dead_one),
      cmocka_unit_test(a_neighbour_takes_no_part_in_a_signal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

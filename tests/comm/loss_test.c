// Promises 3 and 4: ranks that die or leave, and carrying on without them. set_up_faults_test.c kills at each
// point of set-up.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/procfs.h"
#include "support/conformance.h"
#include "support/peek.h"
#include "support/placements.h"
#include "support/sandbox.h"

enum { READY, DONE, WRITTEN };

static void shrink_without(job_rank *self, int victim) {
  require_ok(job_shrink(self));
  require_members(self->comm, victim < 1 ? 1 : 0, victim < 2 ? 2 : 1, victim < 3 ? 3 : 2);
  require(cot_comm_parent_rank(self->comm, cot_comm_rank(self->comm)) == self->rank);
}

typedef enum { BEFORE, DURING, AFTER } moment;

typedef struct {
  int victim;
  moment when;
  bool symmetric;
  size_t bytes;
} killing;

static void die_in_mid_call(job_rank *self) {
  uint64_t start = peek_progress(self->comm);
  job_raise(self, READY);
  while (peek_progress(self->comm) < start + 4) sleep_seconds(0.0001);
  job_die();
}

static void lose_a_rank(job_rank *self) {
  const killing *plan = self->argument;
  size_t count = plan->bytes / sizeof(int32_t);
  int32_t *values = NULL;
  if (plan->symmetric) require_ok(cot_alloc(self->comm, plan->bytes, (void **)&values));
  if (!plan->symmetric) values = calloc(count, sizeof *values);
  require(values);
  values[0] = values[count - 1] = self->rank + 1;
  job_sync(self);
  if (self->rank == plan->victim && plan->when == BEFORE) job_die();
  if (self->rank == plan->victim && plan->when == DURING) job_start_helper(self, die_in_mid_call);
  if (plan->when == DURING) job_await(self, READY, 1);
  cot_status status = cot_all_reduce(self->comm, values, values, count, COT_S32, COT_SUM, NULL);
  if (self->rank == plan->victim) job_die();

  if (plan->when == AFTER) require_ok(status);
  if (status == COT_OK) {
    require(plan->when != BEFORE && values[0] == 10 && values[count - 1] == 10);
    // Nobody may fail the communicator while a slower rank is still finishing that call.
    job_raise(self, DONE);
    if (plan->when == AFTER) job_await(self, DONE, 3);
    status = cot_barrier(self->comm, NULL);
  }
  require_status(status, COT_PEER_LOST,
                 formatted("rank %d (pid %d%s) has died", plan->victim,
                           atomic_load(&self->board->pids[plan->victim]), placed->hosts ? "*" : ""));
  plan->symmetric ? cot_free(values) : free(values);
  shrink_without(self, plan->victim);
}

static void any_rank_is_killed_before_during_or_after_a_call(void **state) {
  (void)state;
  for (int i = 0; i < 12; i++) {
    killing plan = {.victim = i % 4,
                    .when = (moment)(i / 4),
                    .symmetric = (i + i / 4) % 2,
                    .bytes = (SANITIZED && placed->hosts ? 1 : 4) << 20};
    job_run_placed((job){.size = 4, .killable = true, .argument = &plan}, lose_a_rank);
  }
}

static void rank_0_is_killed_in_a_very_large_call(void **state) {
  (void)state;
  killing plan = {.when = DURING, .bytes = (placed->hosts ? 8 : 64) << (SANITIZED ? 19 : 22)};
  job_run_placed((job){.size = 4, .killable = true, .argument = &plan}, lose_a_rank);
}

static void lose_a_rank_in_each_operation(job_rank *self) {
  for (operation op = OP_BARRIER; op <= OP_PERMUTE; op++) {
    require_ok(cot_comm_status(self->comm));
    cot_comm *child = NULL;
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &child));
    trial test = {.seed = op, .op = op, .dtype = COT_F32, .count = op % 2 ? 3 : 50000};
    cot_status status = self->rank == 1 ? COT_OK : trial_run(&(trial_site){.comm = child}, &test);
    // Between hosts, a call that needs nothing from that rank may finish.
    if (self->rank != 1 && placed->hosts)
      require_status(status ? status : cot_barrier(child, NULL), COT_PEER_LOST, "rank 1 (pid *) has left");
    if (self->rank != 1 && !placed->hosts)
      require_status(
          status, COT_PEER_LOST,
          formatted("call 1, %s(*): rank 1 (pid *) has left; it had made no call", operation_name(op)));
    cot_comm_destroy(child);
  }
}

static void a_rank_that_has_left_fails_every_operation(void **state) {
  (void)state;
  job_run_placed((job){.size = 3}, lose_a_rank_in_each_operation);
  job_run_placed((job){.size = 3, .threads = 3}, lose_a_rank_in_each_operation);
}

// Rank 1 is stopped once it has done its part, and reads only when rank 0's process is gone.
static void finish_and_exit(job_rank *self) {
  const size_t *count = self->argument;
  int32_t values[1000];
  for (size_t i = 0; i < *count; i++) values[i] = self->rank + 1;
  if (self->rank == 0) {
    while (atomic_load(&peek_member(self->comm, 1)->step) == 0) sleep_seconds(0.001);
    kill(atomic_load(&self->board->pids[1]), SIGSTOP);
    job_await_state(self, 1, 'T');
  }
  require_ok(cot_all_reduce(self->comm, values, values, *count, COT_S32, COT_SUM, NULL));
  require(values[0] == 3 && values[*count - 1] == 3);
  if (self->rank == 0) _exit(0);
  require_ok(cot_comm_status(self->comm));
}

static const char *resume_when_rank_0_is_gone(job_board *board, const void *argument) {
  (void)argument;
  process_status status = {0};
  while (!status.dead && !atomic_load(&board->failed)) {
    procfs_process(atomic_load(&board->pids[0]), &status);
    sleep_seconds(0.001);
  }
  kill(atomic_load(&board->pids[1]), SIGCONT);
  return NULL;
}

static void run_one_trial_and_exit(job_rank *self) {
  const trial *test = self->argument;
  trial_site site = {.comm = self->comm, .symmetric_bytes = 1 << 21};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  require_ok(trial_run(&site, test));
  _exit(0);
}

static void a_rank_exits_while_others_still_read(void **state) {
  (void)state;
  for (size_t count = 1; count <= 1000 && !placed->hosts; count *= 1000)
    job_run((job){.size = 2, .argument = &count, .meddle = resume_when_rank_0_is_gone}, finish_and_exit);
  for (uint64_t seed = 0; seed < (placed->hosts ? 10 : 30); seed++) {
    trial test = {
        .seed = seed, .op = (operation)(OP_ALL_REDUCE + seed % 10), .dtype = COT_S32, .count = 40000};
    job_run_placed((job){.size = 3, .argument = &test}, run_one_trial_and_exit);
  }
}

static void leave_early(job_rank *self) {
  float value = 7;
  if (self->rank == 1) {
    require_ok(cot_send(self->comm, &value, 1, COT_F32, 0, 5, NULL, NULL));
    cot_comm_destroy(self->comm);
    self->comm = NULL;
    job_raise(self, READY);
  }
  if (self->rank == 0) {
    int sender = -1;
    value = 0;
    job_await(self, READY, 1);
    require_ok(cot_recv(self->comm, &value, 1, COT_F32, COT_ANY_RANK, 5, &sender, NULL, NULL));
    require(value == 7 && sender == 1);
    require_status(cot_recv(self->comm, &value, 1, COT_F32, 1, 5, NULL, NULL, NULL), COT_PEER_LOST,
                   "rank 1 (*) has left");
  }
  job_sync(self);
}

static void what_a_rank_sent_outlives_it(void **state) {
  (void)state;
  job_run_placed((job){.size = 4}, leave_early);
}

// Waits until that rank has called shrink. Between hosts, it is only known to be about to.
static void await_shrinking(job_rank *self, int rank) {
  while (placed->hosts ? !atomic_load(&self->board->values[rank])
                       : !atomic_load(&peek_member(self->comm, rank)->shrink_round))
    sleep_seconds(0.001);
}

static void announce_shrinking(job_rank *self) { atomic_store(&self->board->values[self->rank], 1); }

static void lose_two_ranks(job_rank *self) {
  job_sync(self);
  if (self->rank == 0) job_die();
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST, "rank 0");
  if (self->rank == 2) {
    await_shrinking(self, 1);
    await_shrinking(self, 3);
    job_die();
  }
  announce_shrinking(self);
  require_ok(job_shrink(self));
  require_members(self->comm, 1, 3);
  job_meet(self, DONE, 2);
  if (self->rank == 1) job_die();
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST, "rank 0");
  require_ok(job_shrink(self));
  require_members(self->comm, 1);
}

static void ranks_die_during_and_after_a_shrink(void **state) {
  (void)state;
  job_run_placed((job){.size = 4, .killable = true}, lose_two_ranks);
}

static void come_late(job_rank *self) {
  uint64_t *word = NULL;
  require_ok(cot_alloc(self->comm, sizeof *word, (void **)&word));
  job_sync(self);
  if (self->rank == 1) {
    job_await(self, DONE, 2);
    // Whether this is refused or goes nowhere depends on whether the rank has heard.
    IGNORE(cot_put(self->comm, &(uint64_t){7}, word, 1, COT_U64, 0, NULL));
    require_status(cot_barrier(self->comm, NULL), COT_CANCELLED, "has begun to shrink");
    require_status(job_shrink(self), COT_EXCLUDED, "rank 1 came too late");
    require(!self->comm);
    job_raise(self, WRITTEN);
    cot_free(word);
    return;
  }
  // Only the second to call is in a hurry, so that the first cannot go ahead alone.
  if (self->rank == 2) await_shrinking(self, 0);
  if (self->rank == 2 || placed->hosts) self->options.timeout = 0.5;
  cot_comm *smaller = NULL;
  cot_comm *again = NULL;
  announce_shrinking(self);
  require_ok(cot_comm_shrink(self->comm, &self->options, &smaller));
  require_status(cot_comm_shrink(self->comm, NULL, &again), COT_INVALID_ARGUMENT, "shrunk already");
  require_members(smaller, 0, 2);
  cot_comm_destroy(smaller);
  job_raise(self, DONE);
  job_await(self, WRITTEN, 1);
  require(*word == 0);
  cot_free(word);
}

static void a_latecomer_is_excluded_and_changes_no_memory(void **state) {
  (void)state;
  job_run_placed((job){.size = 3}, come_late);
}

static void lose_a_process_of_threads(job_rank *self) {
  job_sync(self);
  if (self->rank < 2) job_die();
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST, "has died");
  require_ok(job_shrink(self));
  require_members(self->comm, 2, 3);
}

static void a_process_takes_all_its_ranks_with_it(void **state) {
  (void)state;
  job_run_placed((job){.size = 4, .threads = 2, .killable = true}, lose_a_process_of_threads);
}

static void replace_the_program(job_rank *self) {
  job_sync(self);
  if (self->rank == 0) require(execlp("sleep", "sleep", "60", NULL) == 0);
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST,
                 placed->hosts ? "rank 0 (pid *) has died" : "rank 0 (pid *) has died or exited");
  kill(atomic_load(&self->board->pids[0]), SIGKILL);
}

static void exec_counts_as_leaving(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .killable = true}, replace_the_program);
}

static void die_without_robust_futexes(job_rank *self) {
  const bool *reaped = self->argument;
  if (self->rank == 0) {
    // The rank is this process's child, which leaves it a zombie or not.
    pid_t child = job_fork();
    if (child && *reaped) signal(SIGCHLD, SIG_IGN);
    if (child) job_raise(self, READY);
    if (child) job_await(self, DONE, 1);
    if (child) return;
    job_await(self, READY, 1);
    sandbox_refuse(SYS_set_robust_list, ENOSYS);
  }
  require_ok(job_join(self));
  require(atomic_load(&peek_member(self->comm, 0)->life.word) == LIFE_UNWATCHED);
  // Being slow is not being dead.
  if (self->rank == 0) sleep_seconds(0.05);
  require_working(self->comm);
  if (self->rank == 0) job_die();
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST, "rank 0 (pid *) has died");
  require_ok(job_shrink(self));
  require_members(self->comm, 1);
  job_raise(self, DONE);
}

static void a_death_is_seen_where_robust_futexes_are_refused(void **state) {
  (void)state;
  for (int i = 0; i < 2; i++)
    job_run((job){.size = 2, .unjoined = true, .argument = &(bool){i}}, die_without_robust_futexes);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_rank_is_killed_before_during_or_after_a_call),
      cmocka_unit_test(rank_0_is_killed_in_a_very_large_call),
      cmocka_unit_test(a_rank_that_has_left_fails_every_operation),
      cmocka_unit_test(a_rank_exits_while_others_still_read),
      cmocka_unit_test(what_a_rank_sent_outlives_it),
      cmocka_unit_test(ranks_die_during_and_after_a_shrink),
      cmocka_unit_test(a_latecomer_is_excluded_and_changes_no_memory),
      cmocka_unit_test(a_process_takes_all_its_ranks_with_it),
      cmocka_unit_test(exec_counts_as_leaving),
  };
  const struct CMUnitTest shm_only[] = {cmocka_unit_test(a_death_is_seen_where_robust_futexes_are_refused)};
  int failed = run_everywhere(tests, LENGTH_OF(tests), argc, argv);
  return failed + (argc > 2 ? 0 : cmocka_run_group_tests(shm_only, NULL, NULL));
}

// The warning after 30 s, for real. Four groups stall at once, each for its own reason.
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/job.h"

// In each group, ranks 0 and 1 wait for rank 2.
enum { MEMBERS = 3, LATE = 2 };
enum { COLLECTIVE, SET_UP, RECEIVE, BOTH, GROUPS };

typedef struct {
  cot_clique_id ids[GROUPS];
  int logs[GROUPS];  // stand in for stderr
} stalls;

static const char *const words[GROUPS] = {
    [COLLECTIVE] =
        "call 2, barrier(), is missing rank 2; rank 2 (pid *, stopped) last finished call 1, all_reduce(",
    [SET_UP] = "set-up is missing rank 2 of 3",
    [RECEIVE] = "rank 2 (pid *) last finished call 1, all_reduce(",
    [BOTH] = "rank 2 (pid *) last finished call 1, all_reduce(",
};

static void stall(job_rank *self) {
  const stalls *plan = self->argument;
  int group = self->rank / MEMBERS;
  int rank = self->rank % MEMBERS;
  if (group != SET_UP) {
    require_ok(cot_comm_create(&plan->ids[group], MEMBERS, rank, &self->options, &self->comm));
    require_working(self->comm);
  }
  if (rank == LATE && group == COLLECTIVE) kill(getpid(), SIGSTOP);
  if (rank == LATE) job_await(self, group, LATE);
  if (rank == LATE) return;

  int real_stderr = dup(STDERR_FILENO);
  dup2(plan->logs[group], STDERR_FILENO);
  char byte = 0;
  bool receives = group == RECEIVE || (group == BOTH && rank == 0);
  cot_status status = group == SET_UP
                          ? cot_comm_create(&plan->ids[group], MEMBERS, rank, &self->options, &self->comm)
                      : receives ? cot_recv(self->comm, &byte, 1, COT_U8, LATE, 0, NULL, NULL, NULL)
                                 : cot_barrier(self->comm, NULL);
  dup2(real_stderr, STDERR_FILENO);
  require_status(status, COT_TIMEOUT, formatted("timed out after 31 s: *%s", words[group]));
  job_raise(self, group);
  job_await(self, group, LATE);
  // Only once: a second could cancel the stop with which the leak checker begins, and leave it waiting.
  if (group == COLLECTIVE && rank == 0) kill(atomic_load(&self->board->pids[LATE]), SIGCONT);
}

static void each_group_warns_once_and_times_out_in_the_same_words(void **state) {
  (void)state;
  stalls plan;
  for (int group = 0; group < GROUPS; group++) {
    assert_ok(cot_clique_id_create(&plan.ids[group]));
    plan.logs[group] = memfd_create("log", MFD_CLOEXEC);
    assert_int_equal(fcntl(plan.logs[group], F_SETFL, O_APPEND), 0);
  }
  job_run((job){.size = GROUPS * MEMBERS, .unjoined = true, .timeout = 31, .argument = &plan}, stall);
  for (int group = 0; group < GROUPS; group++) {
    char log[4096] = "";
    assert_true(pread(plan.logs[group], log, sizeof log - 1, 0) > 0);
    bool one_line = strchr(log, '\n') == log + strlen(log) - 1;
    if (!one_line || fnmatch(formatted("coterie: still waiting after 30 s: *%s*", words[group]), log, 0) != 0)
      fail_msg("group %d wrote: %s", group, log);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_group_warns_once_and_times_out_in_the_same_words)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

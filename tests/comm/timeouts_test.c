// Changing timeouts, and reading a failure as numbers, on every backend.
#include <math.h>

#include "support/placements.h"

static void require_failure(cot_comm *comm, cot_status status, cot_cause cause, int rank, uint64_t call) {
  cot_failure got = {.struct_size = sizeof got};
  require_ok(cot_comm_failure(comm, &got));
  if (got.status == status && got.cause == cause && got.rank == rank && got.call == call) return;
  job_fail(__FILE__, __LINE__, "%s, cause %d, rank %d, call %d", cot_status_name(got.status), (int)got.cause,
           got.rank, (int)got.call);
}

static void shorten(job_rank *self) {
  sleep_seconds(0.05);
  require_ok(cot_comm_set_timeout(self->comm, 0.01));
}

static void run_changes(job_rank *self) {
  require(cot_comm_timeout(self->comm) == 60 && cot_comm_timeout(NULL) == -1);
  require_status(cot_comm_set_timeout(self->comm, 0), COT_INVALID_ARGUMENT, "not a positive number");
  require_status(cot_comm_set_next_timeout(self->comm, NAN), COT_INVALID_ARGUMENT, "not a positive number");
  require_ok(cot_comm_set_timeout(self->comm, 0.01));
  require_ok(cot_comm_set_next_timeout(self->comm, INFINITY));
  if (self->rank == 1) sleep_seconds(0.2);
  require_ok(cot_barrier(self->comm, NULL));
  require_failure(self->comm, COT_OK, COT_CAUSE_NONE, COT_NO_RANK, 0);
  require_ok(cot_comm_set_timeout(self->comm, INFINITY));
  if (self->rank == 0) {
    pthread_t helper = job_start_helper(self, shorten);
    require_status(cot_barrier(self->comm, NULL), COT_TIMEOUT, "timed out after 0.01 s");
    require_failure(self->comm, COT_TIMEOUT, COT_CAUSE_LATE, 1, 2);
    pthread_join(helper, NULL);
  }
  job_meet(self, 0, 2);
}

static void a_timeout_changes_for_one_call_or_for_one_that_is_waiting(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_changes);
}

static void run_cause(job_rank *self) {
  cot_cause cause = *(const cot_cause *)self->argument;
  int value = 0;
  require_ok(cot_barrier(self->comm, NULL));
  job_meet(self, 0, 3);
  if (self->rank == 2) {
    if (cause == COT_CAUSE_DIED) job_die();
    if (cause == COT_CAUSE_LEFT) return;
    if (cause == COT_CAUSE_GAVE_UP) cot_comm_abort(self->comm);
    if (cause == COT_CAUSE_MESSAGE_DIFFERS)
      require_ok(cot_send(self->comm, &value, 1, COT_U8, 0, 0, NULL, NULL));
  }
  cot_status status = self->rank == 0 && cause == COT_CAUSE_MESSAGE_DIFFERS
                          ? cot_recv(self->comm, &value, 1, COT_S32, 2, 0, NULL, NULL, NULL)
                          : cot_barrier(self->comm, NULL);
  bool lost = cause == COT_CAUSE_DIED || cause == COT_CAUSE_LEFT;
  require(status != COT_OK);
  require_failure(self->comm, status, cause, 2, lost ? 2 : 0);
}

static void run_mismatch(job_rank *self) {
  int value = 0;
  cot_failure got = {.struct_size = sizeof got};
  require_status(cot_all_reduce(self->comm, &value, &value, 1, COT_S32, self->rank ? COT_MAX : COT_SUM, NULL),
                 COT_MISMATCH, "call 1");
  require_failure(self->comm, COT_MISMATCH, COT_CAUSE_CALLS_DIFFER, 0, 1);
  require(cot_comm_failure(self->comm, &got) == COT_OK && got.other_rank == 1);
  require_status(cot_comm_failure(self->comm, &(cot_failure){0}), COT_INVALID_ARGUMENT, "struct_size");
}

static void every_rank_can_read_the_cause_and_the_rank(void **state) {
  (void)state;
  static const cot_cause causes[] = {COT_CAUSE_DIED, COT_CAUSE_LEFT, COT_CAUSE_GAVE_UP,
                                     COT_CAUSE_MESSAGE_DIFFERS};
  for (size_t i = 0; i < LENGTH_OF(causes); i++)
    job_run_placed((job){.size = 3, .killable = true, .argument = &causes[i]}, run_cause);
  job_run_placed((job){.size = 2}, run_mismatch);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_timeout_changes_for_one_call_or_for_one_that_is_waiting),
      cmocka_unit_test(every_rank_can_read_the_cause_and_the_rank)};
  return run_everywhere(tests, LENGTH_OF(tests), argc, argv);
}

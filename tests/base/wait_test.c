// The wait loop's last resort.
#include "base/wait.h"

#include <math.h>
#include <pthread.h>

#include "support/job.h"

static bell shared_bell;
static atomic_bool over;

static bell *not_over(void *context) {
  (void)context;
  return atomic_load(&over) ? NULL : &shared_bell;
}

// What bell_wake leaves behind if its process dies just before the system call.
static void ring_without_waking(job_rank *self) {
  while (!(atomic_load(&shared_bell.word) & 1)) sleep_seconds(0.001);
  job_await_state(self, 0, 'S');
  atomic_store(&over, true);
  atomic_fetch_add(&shared_bell.word, 1);
}

static void sleep_without_limit(job_rank *self) {
  pthread_t ringer = job_start_helper(self, ring_without_waking);
  require_ok(
      wait_until(&(wait_kind){.pending = not_over, .idle = true}, NULL, (wait_limits){.timeout = INFINITY}));
  require(atomic_load(&over));
  pthread_join(ringer, NULL);
}

static void a_sleeper_outlives_a_ringer_that_dies_halfway(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, sleep_without_limit);
}

static void abort_on_third_call(void *context) {
  job_rank *self = context;
  if (++self->board->values[0] == 3) cot_comm_abort(self->comm);
}

static void wait_with_callback(job_rank *self) {
  if (self->rank == 1) {
    job_await(self, 0, 1);
    return;
  }
  cot_on_long_wait(abort_on_third_call, self);
  require_status(cot_barrier(self->comm, NULL), COT_CANCELLED, "*rank 0 aborted*");
  cot_on_long_wait(NULL, NULL);
  require(wait_until(&(wait_kind){.pending = not_over}, NULL, (wait_limits){.timeout = 0.1}) == COT_TIMEOUT);
  require(self->board->values[0] == 3);
  job_raise(self, 0);
}

static void a_long_wait_runs_its_threads_callback(void **state) {
  (void)state;
  job_run((job){.size = 2}, wait_with_callback);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_wait_runs_its_threads_callback),
                                     cmocka_unit_test(a_sleeper_outlives_a_ringer_that_dies_halfway)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The wait loop: what it does with the core, and its last resort.
#include "base/wait.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>

#include "base/clock.h"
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

// As when looking polls the network, and hears of another communicator's failure.
static bell *meet_another_failure(void *context) {
  (void)context;
  set_last_error("another failure");
  return &shared_bell;
}

static void a_timeout_keeps_its_own_message(void **state) {
  (void)state;
  assert_status(
      wait_until(&(wait_kind){.pending = meet_another_failure}, NULL, (wait_limits){.timeout = 0.001}),
      COT_TIMEOUT, "timed out after");
}

static void abort_on_third_call(void *context) {
  job_rank *self = context;
  int64_t calls = ++self->board->values[0];
  // A wait of its own does not run it again.
  require(wait_until(&(wait_kind){.pending = not_over}, NULL, (wait_limits){.timeout = 0.05}) == COT_TIMEOUT);
  require(self->board->values[0] == calls);
  if (calls == 3) cot_comm_abort(self->comm);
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

// The library's yields come here. Each takes as long as the test says, as if somebody else had run.
static _Thread_local int yields;
static _Thread_local double yield_seconds;

int sched_yield(void) {
  yields++;
  if (yield_seconds > 0) sleep_seconds(yield_seconds);
  return 0;
}

static bell *ten_looks(void *looks) { return ++*(int *)looks <= 10 ? &shared_bell : NULL; }

static bool spin_for_ten_looks(void) { return spin_until(ten_looks, &(int){0}, (spin_hints){0}); }

static void stay_on_this_cpu(void) {
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  require(sched_setaffinity(0, sizeof here, &here) == 0);
}

static void wait_for_near_and_far(job_rank *self) {
  (void)self;
  stay_on_this_cpu();
  atomic_store(&shared_bell.ringer_cpu, sched_getcpu() + 2);
  spin_for_ten_looks();
  require(yields == 0 && !spin_shares_core());
  bell_ring(&shared_bell);
  spin_for_ten_looks();
  require(yields > 0 && spin_shares_core());
}

static void the_core_is_given_up_only_for_a_thread_that_needs_it(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, wait_for_near_and_far);
}

static void wait_beside_stranger(job_rank *self) {
  (void)self;
  stay_on_this_cpu();
  bell_ring(&shared_bell);
  yield_seconds = 0.002;
  int tries = 0;
  // Only if this thread is held up for long between two looks does it yield again.
  do {
    sleep_seconds(0.05);
    yields = 0;
    require(++tries < 100);
  } while (spin_for_ten_looks() || yields != 1);
}

static void a_yield_that_went_to_a_stranger_is_not_repeated(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, wait_beside_stranger);
}

static void wait_with_traps(job_rank *self) {
  // Few Arm processors can trap, and the others then keep none enabled.
  feenableexcept(FE_ALL_EXCEPT);
  int traps = fegetexcept();
  cot_stream *stream = NULL;
  cot_event *done = NULL;
  static int values[1 << 16];
  struct timespec late = {.tv_nsec = self->rank * 30000000L};
  nanosleep(&late, NULL);
  require_ok(cot_broadcast(self->comm, values, values, LENGTH_OF(values), COT_S32, 1, NULL));
  require_ok(cot_stream_create(NULL, &stream));
  require_ok(cot_barrier(self->comm, stream));
  require_ok(cot_stream_record(stream, &done));
  require(cot_event_wait_for(done, 30));
  nanosleep(&late, NULL);
  require_ok(cot_barrier(self->comm, stream));
  require_ok(cot_stream_synchronize(stream));
  cot_event_release(done);
  cot_stream_destroy(stream);
  require(fegetexcept() == traps);
  fedisableexcept(FE_ALL_EXCEPT);
}

static void waits_set_off_no_floating_point_trap(void **state) {
  (void)state;
  job_run((job){.size = 2}, wait_with_traps);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_core_is_given_up_only_for_a_thread_that_needs_it),
                                     cmocka_unit_test(a_yield_that_went_to_a_stranger_is_not_repeated),
                                     cmocka_unit_test(waits_set_off_no_floating_point_trap),
                                     cmocka_unit_test(a_long_wait_runs_its_threads_callback),
                                     cmocka_unit_test(a_timeout_keeps_its_own_message),
                                     cmocka_unit_test(a_sleeper_outlives_a_ringer_that_dies_halfway)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

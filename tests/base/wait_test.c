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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_sleeper_outlives_a_ringer_that_dies_halfway)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// An exit handler that is older than the first communicator runs after the library's own, and can still use
// it.
#include <stdlib.h>

#include "support/job.h"

enum { RECEIVED, FETCHED };

static job_rank *leaver;
static char *memory;

static void note_arrival(void *self, cot_status status, const char *message) {
  (void)message;
  require(status == COT_OK);
  job_raise(self, RECEIVED);
}

// Only the progress thread can complete the receive, and serve the get.
static void work_on_the_way_out(void) {
  job_rank *self = leaver;
  require_working(self->comm);
  cot_event *event = NULL;
  require_ok(cot_recv(self->comm, NULL, 0, COT_U8, 1 - self->rank, 0, NULL, NULL, &event));
  require_ok(cot_event_on_done(event, note_arrival, self));
  cot_event_release(event);
  require_ok(cot_barrier(self->comm, NULL));
  if (self->rank == 1) job_await_state(self, 0, 'S');
  require_ok(cot_send(self->comm, NULL, 0, COT_U8, 1 - self->rank, 0, NULL, NULL));
  job_await(self, RECEIVED, 2);
  if (self->rank == 1) {
    char got = 0;
    require_ok(cot_get(self->comm, memory, &got, 1, COT_U8, 0, NULL));
    require(got == 7);
    job_raise(self, FETCHED);
  }
  job_await(self, FETCHED, 1);
  cot_free(memory);
  cot_comm_destroy(self->comm);
}

static void exit_with_work_to_do(job_rank *self) {
  leaver = self;
  require(atexit(work_on_the_way_out) == 0);
  require_ok(job_join(self));
  require_ok(cot_alloc(self->comm, 1, (void **)&memory));
  *memory = 7;
  exit(0);
}

static void an_early_exit_handler_can_still_communicate(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .timeout = 10, .unjoined = true}, exit_with_work_to_do);
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx", .timeout = 10, .unjoined = true},
          exit_with_work_to_do);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_early_exit_handler_can_still_communicate)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

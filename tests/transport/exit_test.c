// An exit handler that is older than the first communicator runs after the library's own, and can still use
// it.
#include <stdlib.h>

#include "support/job.h"

enum { RECEIVED, FETCHED, EXITING, SENT };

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

static void await_the_sender(void) {
  job_raise(leaver, EXITING);
  job_await(leaver, SENT, 1);
  cot_comm_destroy(leaver->comm);
}

// As MPI_Finalize would, rank 1's handler waits for rank 0 without using this library.
static void send_to_a_leaver(job_rank *self) {
  static const char data[COT_EAGER_BYTES];
  leaver = self;
  if (self->rank == 1) require(atexit(await_the_sender) == 0);
  require_ok(job_join(self));
  if (self->rank == 1) exit(0);
  job_await(self, EXITING, 1);
  require_ok(cot_send(self->comm, data, sizeof data / 2, COT_U8, 1, 0, NULL, NULL));
  job_raise(self, SENT);
}

static void a_short_send_does_not_wait_for_a_rank_that_is_exiting(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .timeout = 10, .unjoined = true}, send_to_a_leaver);
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx", .timeout = 10, .unjoined = true},
          send_to_a_leaver);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_early_exit_handler_can_still_communicate),
                                     cmocka_unit_test(a_short_send_does_not_wait_for_a_rank_that_is_exiting)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

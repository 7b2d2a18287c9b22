#include "device/mark.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/reference.h"
#include "base/wait.h"

struct mark {
  atomic_size_t references;
  cot_device *device;
  void *marker;
};

cot_status mark_record(cot_device *device, void *queue, mark **out) {
  *out = NULL;
  mark *point = malloc(sizeof *point);
  if (!point) return FAIL_ERRNO(ENOMEM, "allocate a mark");
  *point = (mark){.references = 1, .device = device};
  cot_status status = device->ops->queues->record(device, queue, &point->marker);
  if (status == COT_OK) {
    *out = point;
  } else {
    free(point);
  }
  return status;
}

mark *mark_retain(mark *point) {
  reference_add(&point->references);
  return point;
}

void mark_release(mark *point) {
  if (!point || !reference_drop(&point->references)) return;
  point->device->ops->queues->recycle(point->device, point->marker);
  free(point);
}

cot_status mark_follow(const mark *point, cot_device *device, void *queue) {
  return device->ops->queues->follow(device, queue, point->marker);
}

typedef struct {
  poll_function *poll;
  void *subject;
  const char *what;
  poll_check *check;
  void *context;
  int64_t begin;
  failure *outcome;
  bool done;
  bell never_rung;
} poller;

static bell *unfinished(void *context) {
  poller *self = context;
  bool done = false;
  if (self->done) return NULL;
  cot_status status = self->outcome->status == COT_OK ? self->poll(self->subject, &done) : COT_OK;
  if (status != COT_OK) failure_capture(self->outcome, status);
  self->done = done;
  return self->done || self->outcome->status != COT_OK ? NULL : &self->never_rung;
}

static cot_status check_poller(void *context) {
  poller *self = context;
  return self->check ? self->check(self->context) : COT_OK;
}

static void describe(void *context, text *out) { text_append(out, "%s", ((poller *)context)->what); }

// A device cannot wake a sleeper without stalling its queue. So naps grow with the time waited, which bounds
// both the delay that they add and the processor time of a long wait.
static void nap(void *context, int milliseconds) {
  enum { AWAKE_NANOSECONDS = 2000000, SHARE = 128 };
  int64_t waited = clock_nanoseconds() - ((poller *)context)->begin;
  if (waited < AWAKE_NANOSECONDS) {
    sched_yield();
  } else {
    size_t length = min_size((size_t)waited / SHARE, (size_t)milliseconds * 1000000);
    nanosleep(&(struct timespec){.tv_nsec = (long)length}, NULL);
  }
}

cot_status poll_until(poll_function *poll, void *subject, const char *what, poll_check *check, void *context,
                      double timeout) {
  static const wait_kind polling = {
      .pending = unfinished, .check = check_poller, .describe = describe, .sleep = nap};
  failure outcome;
  outcome.status = COT_OK;
  poller self = {.outcome = &outcome,
                 .poll = poll,
                 .subject = subject,
                 .what = what,
                 .check = check,
                 .context = context};
  if (unfinished(&self)) {
    self.begin = clock_nanoseconds();
    TRY(wait_until(&polling, &self, (wait_limits){.timeout = timeout}));
  }
  return failure_raise(&outcome);
}

static cot_status reached(void *subject, bool *done) {
  mark *point = subject;
  return point->device->ops->queues->query(point->device, point->marker, done);
}

cot_status mark_wait(mark *point, poll_check *check, void *context, double timeout) {
  return poll_until(reached, point, "the GPU has not finished the work", check, context, timeout);
}

bool mark_wait_briefly(mark *point) {
  const double seconds = 1;
  failure callers;
  failure_capture(&callers, COT_CANCELLED);
  bool over = mark_wait(point, NULL, NULL, seconds) != COT_TIMEOUT;
  failure_raise(&callers);
  return over;
}

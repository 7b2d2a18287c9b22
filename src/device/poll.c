#include "device/poll.h"

#include <math.h>

#include "base/clock.h"
#include "base/wait.h"

typedef struct {
  poll_function *poll;
  void *subject;
  const char *what;
  poll_limits limits;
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
  return self->limits.check ? self->limits.check(self->limits.context) : COT_OK;
}

static double current_timeout(void *context) {
  const poll_limits *limits = &((poller *)context)->limits;
  return limits->timeout > 0 ? limits->timeout : limits->usual ? atomic_load(limits->usual) : INFINITY;
}

static void describe(void *context, text *out) { text_append(out, "%s", ((poller *)context)->what); }

// A device cannot wake a sleeper without stalling its queue. So naps grow with the time waited, which bounds
// both the delay that they add and the processor time of a long wait.
static void nap(void *context, int milliseconds) {
  enum { SHARE = 128 };
  int64_t waited = clock_nanoseconds() - ((poller *)context)->begin;
  size_t length = min_size((size_t)waited / SHARE, (size_t)milliseconds * 1000000);
  nanosleep(&(struct timespec){.tv_nsec = (long)length}, NULL);
}

cot_status poll_until(poll_function *poll, void *subject, const char *what, poll_limits limits) {
  static const wait_kind polling = {.pending = unfinished,
                                    .check = check_poller,
                                    .timeout = current_timeout,
                                    .describe = describe,
                                    .sleep = nap,
                                    .spins = true};
  failure outcome;
  outcome.status = COT_OK;
  poller self = {.outcome = &outcome, .poll = poll, .subject = subject, .what = what, .limits = limits};
  if (unfinished(&self)) {
    self.begin = clock_nanoseconds();
    TRY(wait_until(&polling, &self, (wait_limits){0}));
  }
  return failure_raise(&outcome);
}

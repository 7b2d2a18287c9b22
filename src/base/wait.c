#include "base/wait.h"

#include <coterie/cancel.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/float_modes.h"
#include "base/trace.h"

enum {
  TICK_MILLISECONDS = 20,    // bounds how long a death goes unseen
  LONGEST_TICK_SECONDS = 1,  // a longer gap means that we were stopped too, which is not the peer's fault
  // No sleep is endless, since a ringer may die between clearing a bell and waking it.
  IDLE_MILLISECONDS = 999,
  WARNING_SECONDS = 30,
};

typedef struct {
  const wait_kind *kind;
  void *context;
  double timeout;
  float_modes callers_modes;
  int64_t last_look, last_report;
  uint64_t progress;
  double stalled_seconds;
  bool warned;
} sleeper;

static cot_status check_deadline(sleeper *self) {
  const wait_kind *kind = self->kind;
  int64_t now = clock_nanoseconds();
  self->stalled_seconds += fmin((double)(now - self->last_look) * 1e-9, LONGEST_TICK_SECONDS);
  self->last_look = now;
  uint64_t progress = kind->progress ? kind->progress(self->context) : 0;
  if (progress != self->progress) self->stalled_seconds = 0;
  self->progress = progress;
  if (kind->timeout) self->timeout = kind->timeout(self->context);

  bool late = self->stalled_seconds >= self->timeout;
  bool warn = !self->warned && self->stalled_seconds >= WARNING_SECONDS && kind->claim_warning;
  if (!late && !warn) return COT_OK;
  text missing = {0};
  if (kind->describe) kind->describe(self->context, &missing);
  const char *colon = missing.length ? ": " : "";
  if (late) return FAIL(COT_TIMEOUT, "timed out after %g s%s%s", self->timeout, colon, missing.chars);
  self->warned = true;
  if (kind->claim_warning(self->context)) {
    fprintf(stderr, "coterie: still waiting after %d s%s%s\n", WARNING_SECONDS, colon, missing.chars);
  }
  return COT_OK;
}

typedef struct {
  cot_wait_callback *callback;
  void *context;
} wait_listener;

static _Thread_local wait_listener long_wait, running;

void cot_on_long_wait(cot_wait_callback *callback, void *context) {
  long_wait = (wait_listener){callback, context};
}

bool wait_has_callback(void) { return long_wait.callback != NULL; }

static void report_long_wait(sleeper *self) {
  if (!long_wait.callback || clock_nanoseconds() - self->last_report < TICK_MILLISECONDS * 1000000L) return;
  wait_listener outer = running;
  // This is a wait of the callback's own.
  if (outer.callback == long_wait.callback && outer.context == long_wait.context) return;
  float_modes_set(self->callers_modes);
  running = long_wait;
  long_wait.callback(long_wait.context);
  running = outer;
  self->callers_modes = float_modes_reset();
  self->last_report = clock_nanoseconds();
}

static void sleep_once(const sleeper *self, bell *awaited, uint32_t word) {
  const wait_kind *kind = self->kind;
  bool watchful = kind->check || kind->claim_warning || kind->timeout || kind->sleep || long_wait.callback;
  double left = self->timeout - self->stalled_seconds;
  double milliseconds = fmin(left * 1000, watchful ? TICK_MILLISECONDS : IDLE_MILLISECONDS);
  int64_t begin = clock_nanoseconds();
  int64_t wake_up = 0;
  if (kind->sleep) {
    kind->sleep(self->context, (int)ceil(milliseconds));
  } else {
    wake_up = bell_sleep(awaited, word, (int64_t)(milliseconds * 1e6) + 1);
  }
  spin_note_sleep(clock_nanoseconds() - begin, wake_up);
}

// A peer may have done its part just before it died, and that part is still delivered. Looking may poll the
// network, and so come upon the failure of another communicator, which must not replace this one.
static cot_status fail_unless_over(const sleeper *self, cot_status status) {
  failure cause;
  failure_capture(&cause, status);
  return self->kind->pending(self->context) ? failure_raise(&cause) : COT_OK;
}

static COLD cot_status wait_asleep(sleeper *self) {
  const wait_kind *kind = self->kind;
  for (bell *awaited; (awaited = kind->pending(self->context));) {
    uint32_t word = 0;
    if (!kind->sleep) {
      word = bell_arm(awaited);
      bell *still_awaited = kind->pending(self->context);
      if (!still_awaited) break;
      if (still_awaited != awaited) continue;
    }
    cot_status status = kind->check ? kind->check(self->context) : COT_OK;
    if (status == COT_OK) status = check_deadline(self);
    if (status != COT_OK) return fail_unless_over(self, status);
    sleep_once(self, awaited, word);
    report_long_wait(self);
  }
  return COT_OK;
}

cot_status wait_until(const wait_kind *kind, void *context, wait_limits limits) {
  int64_t begin = trace_enabled() && kind->describe ? clock_nanoseconds() : 0;
  // Arithmetic on times must not set off the caller's floating-point traps.
  float_modes callers_modes = float_modes_reset();
  spin_hints hints = {.crowded = limits.crowded, .for_rank = kind->describe};
  cot_status status = COT_OK;
  if (kind->idle || (kind->sleep && !kind->spins) || !spin_until(kind->pending, context, hints)) {
    int64_t now = clock_nanoseconds();
    sleeper self = {kind, context, limits.timeout, callers_modes, .last_look = now, .last_report = now};
    error_guard guard;
    error_guard_begin(&guard);
    status = error_guard_end(&guard, wait_asleep(&self));
    callers_modes = self.callers_modes;
  }
  if (UNLIKELY(begin)) trace_span("wait", "wait", NULL, begin);
  float_modes_restore(callers_modes);
  return status;
}

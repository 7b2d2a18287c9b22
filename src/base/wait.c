#include "base/wait.h"

#include <coterie/cancel.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/trace.h"

enum {
  YIELD_NANOSECONDS = 200000,  // a few times what a sleep and a wake-up cost
  TICK_MILLISECONDS = 20,      // bounds how long a death goes unseen
  LONGEST_TICK_SECONDS = 1,    // a longer gap means that we were stopped too, which is not the peer's fault
  IDLE_MILLISECONDS =
      999,  // no sleep is endless, since a ringer may die between clearing a bell and waking it
  WARNING_SECONDS = 30,
};

void bell_wake(bell *target) {
  uint32_t word = atomic_load_explicit(&target->word, memory_order_relaxed);
  // Adding one clears the bit and counts the ring. If the exchange fails, another ringer has done both.
  if ((word & 1) && atomic_compare_exchange_strong(&target->word, &word, word + 1)) {
    syscall(SYS_futex, &target->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
  }
}

// Returns the word to sleep on. The caller must look at its condition once more before sleeping.
static uint32_t bell_arm(bell *target) {
  uint32_t word = atomic_fetch_or(&target->word, 1) | 1;
  atomic_thread_fence(memory_order_seq_cst);  // pairs with the fence in bell_ring
  return word;
}

static void bell_sleep(bell *target, uint32_t word, int milliseconds) {
  struct timespec limit = {.tv_nsec = milliseconds * 1000000L};
  syscall(SYS_futex, &target->word, FUTEX_WAIT, word, &limit, NULL, 0);
}

static bool wait_awake(const wait_kind *kind, void *context, bool crowded) {
  if (!crowded && wait_spin(kind->pending, context)) return true;
  int64_t end = clock_nanoseconds() + YIELD_NANOSECONDS;
  while (kind->pending(context)) {
    if (clock_nanoseconds() > end) return false;
    sched_yield();
  }
  return true;
}

typedef struct {
  int64_t last_look;
  uint64_t progress;
  double stalled_seconds;
  bool warned;
} stall_clock;

static cot_status check_deadline(const wait_kind *kind, void *context, double timeout, stall_clock *stall) {
  int64_t now = clock_nanoseconds();
  double gap = (double)(now - stall->last_look) * 1e-9;
  stall->last_look = now;
  stall->stalled_seconds += gap < LONGEST_TICK_SECONDS ? gap : LONGEST_TICK_SECONDS;
  uint64_t progress = kind->progress ? kind->progress(context) : 0;
  if (progress != stall->progress) stall->stalled_seconds = 0;
  stall->progress = progress;

  bool late = stall->stalled_seconds >= timeout;
  bool warn = !stall->warned && stall->stalled_seconds >= WARNING_SECONDS && kind->claim_warning;
  if (!late && !warn) return COT_OK;
  text missing = {0};
  if (kind->describe) kind->describe(context, &missing);
  const char *colon = missing.length ? ": " : "";
  if (late) return FAIL(COT_TIMEOUT, "timed out after %g s%s%s", timeout, colon, missing.chars);
  stall->warned = true;
  if (kind->claim_warning(context)) {
    fprintf(stderr, "coterie: still waiting after %d s%s%s\n", WARNING_SECONDS, colon, missing.chars);
  }
  return COT_OK;
}

static _Thread_local struct {
  cot_wait_callback *callback;
  void *context;
} long_wait;

void cot_on_long_wait(cot_wait_callback *callback, void *context) {
  long_wait.callback = callback;
  long_wait.context = context;
}

static void report_long_wait(int64_t *last_report) {
  if (!long_wait.callback || clock_nanoseconds() - *last_report < TICK_MILLISECONDS * 1000000L) return;
  long_wait.callback(long_wait.context);
  *last_report = clock_nanoseconds();
}

static int sleep_milliseconds(const wait_kind *kind, double seconds_left) {
  bool watchful = kind->check || kind->claim_warning || kind->sleep || long_wait.callback;
  if (isinf(seconds_left) && !watchful) return IDLE_MILLISECONDS;
  return seconds_left * 1000 < TICK_MILLISECONDS ? (int)(seconds_left * 1000) + 1 : TICK_MILLISECONDS;
}

static COLD cot_status wait_asleep(const wait_kind *kind, void *context, double timeout) {
  stall_clock stall = {.last_look = clock_nanoseconds()};
  int64_t last_report = stall.last_look;
  for (bell *awaited; (awaited = kind->pending(context));) {
    uint32_t word = 0;
    if (!kind->sleep) {
      word = bell_arm(awaited);
      bell *still_awaited = kind->pending(context);
      if (!still_awaited) break;
      if (still_awaited != awaited) continue;
    }
    cot_status status = kind->check ? kind->check(context) : COT_OK;
    if (status == COT_OK) status = check_deadline(kind, context, timeout, &stall);
    // A peer may have done its part just before it died, and that part is still delivered.
    if (status != COT_OK) return kind->pending(context) ? status : COT_OK;

    int milliseconds = sleep_milliseconds(kind, timeout - stall.stalled_seconds);
    if (kind->sleep) {
      kind->sleep(context, milliseconds);
    } else {
      bell_sleep(awaited, word, milliseconds);
    }
    report_long_wait(&last_report);
  }
  return COT_OK;
}

cot_status wait_until(const wait_kind *kind, void *context, wait_limits limits) {
  int64_t begin = trace_enabled() && kind->describe ? clock_nanoseconds() : 0;
  bool over = !kind->sleep && !kind->idle && wait_awake(kind, context, limits.crowded);
  cot_status status = COT_OK;
  if (!over) {
    error_guard guard;
    error_guard_begin(&guard);
    status = error_guard_end(&guard, wait_asleep(kind, context, limits.timeout));
  }
  if (UNLIKELY(begin)) trace_span("wait", "wait", NULL, begin);
  return status;
}

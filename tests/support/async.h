// What the tests of events, streams and buffers share.
#pragma once

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"

enum { PATIENCE_SECONDS = 60 };

// The event completes in time with `status` and a message that contains `words`. Releases it.
#define assert_outcome(event, status, words)                    \
  do {                                                          \
    cot_event *awaited = (event);                               \
    assert_true(cot_event_wait_for(awaited, PATIENCE_SECONDS)); \
    assert_status(cot_event_wait(awaited), status, words);      \
    cot_event_release(awaited);                                 \
  } while (0)
#define assert_ready(event) assert_outcome(event, COT_OK, "")

typedef struct {
  cot_promise *promise;
  cot_event *event;
} gate;

static inline gate gate_create(void) {
  gate made;
  assert_ok(cot_promise_create(&made.promise, &made.event));
  return made;
}

// Sets the promise ready, or to the error "the gate broke", and releases both handles.
static inline void gate_finish(gate closed, cot_status status) {
  assert_ok(status == COT_OK ? cot_promise_set_ready(closed.promise)
                             : cot_promise_set_error(closed.promise, status, "the gate broke"));
  cot_promise_destroy(closed.promise);
  cot_event_release(closed.event);
}

// Mostly nothing, sometimes a yield, and now and then long enough for a waiter to fall asleep.
static inline void random_delay(uint64_t *seed) {
  size_t choice = random_below(seed, 64);
  if (choice == 0) usleep((useconds_t)random_below(seed, 500));
  if (choice > 56) sched_yield();
}

// Whether `check` returns true, in time, in a forked child.
static inline bool holds_in_child(bool (*check)(void *), void *context) {
  pid_t child = fork();
  if (child == 0) {
    alarm(PATIENCE_SECONDS);
    _exit(check(context) ? 0 : 1);
  }
  int result = -1;
  return child > 0 && waitpid(child, &result, 0) == child && result == 0;
}

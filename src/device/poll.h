// Waiting for what can only be polled: a device, or its libraries.
#pragma once

#include "base/status.h"

// A failure that ends a wait.
typedef cot_status poll_check(void *context);
typedef cot_status poll_function(void *subject, bool *done);

// What ends a wait early.
typedef struct {
  poll_check *check;  // or NULL
  void *context;
  double timeout;               // in seconds, or 0 for `usual`
  const _Atomic double *usual;  // it may change during the wait; NULL for none
} poll_limits;

// Asks `poll` until it fails or is done. `what` completes "timed out after 3 s: ".
cot_status poll_until(poll_function *poll, void *subject, const char *what, poll_limits limits);

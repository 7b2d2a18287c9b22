// Waiting for what can only be polled: a device, or its libraries.
#pragma once

#include "base/status.h"

// A failure that ends a wait.
typedef cot_status poll_check(void *context);
typedef cot_status poll_function(void *subject, bool *done);

// Asks `poll` until it fails or is done, and in between `check`, unless that is NULL.
// `what` completes "timed out after 3 s: ".
cot_status poll_until(poll_function *poll, void *subject, const char *what, poll_check *check, void *context,
                      double timeout);

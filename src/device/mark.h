// Marks: counted references to points in a device's queues, and waiting for what can only be polled.
#pragma once

#include "device/device.h"

typedef struct mark mark;

// The point after all that `queue` has been given. `*out` is NULL after a failure.
cot_status mark_record(cot_device *device, void *queue, mark **out);
mark *mark_retain(mark *point);
void mark_release(mark *point);  // NULL is ignored

// Holds the later work of `queue` until the point is reached, without the host.
cot_status mark_follow(const mark *point, cot_device *device, void *queue);

// A failure that ends a wait.
typedef cot_status poll_check(void *context);
typedef cot_status poll_function(void *subject, bool *done);

// Asks `poll` until it fails or is done, and in between `check`, unless that is NULL. `what` completes "timed
// out after 3 s: ".
cot_status poll_until(poll_function *poll, void *subject, const char *what, poll_check *check, void *context,
                      double timeout);

cot_status mark_wait(mark *point, poll_check *check, void *context, double timeout);

// After a failure: gives the device a moment to let go of the caller's buffers. Returns false if it is still
// at work, and leaves cot_last_error as it was.
bool mark_wait_briefly(mark *point);

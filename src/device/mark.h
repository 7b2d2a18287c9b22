// Marks: counted references to points in a device's queues.
#pragma once

#include "device/device.h"
#include "device/poll.h"

typedef struct mark mark;

// The point after all that `queue` has been given. `*out` is NULL after a failure.
cot_status mark_record(cot_device *device, void *queue, mark **out);
mark *mark_retain(mark *point);
void mark_release(mark *point);  // NULL is ignored

// Holds the later work of `queue` until the point is reached, without the host.
cot_status mark_follow(const mark *point, cot_device *device, void *queue);

// poll_until, for the point to be reached.
cot_status mark_wait(mark *point, poll_limits limits);

// After a failure: gives the device a moment to let go of the caller's buffers. Returns false if it is still
// at work, and leaves cot_last_error as it was.
bool mark_wait_briefly(mark *point);

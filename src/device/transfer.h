// Work on buffers that runs on a device's own stream, once the events that it depends on are done. Until then
// it is in no queue, so it holds up no other transfer; nor does its failure reach any.
#pragma once

#include "device/buffer.h"

typedef struct transfer transfer;

struct transfer {
  cot_status (*work)(const transfer *self, cot_stream *stream);
  cot_device *device;  // whose stream runs it; NULL: the host's
  cot_buffer *src;
  cot_buffer *dst;  // may be NULL
  void *context;
  bool used_never_fails;  // once the work has run, `used` is ready even if it failed
};

// Copies `job`, and starts it after `after` (may be NULL) and the buffers' allocations. It lets go of the
// buffers before its events complete. `used` may be NULL.
cot_status transfer_start(const transfer *job, cot_event *after, cot_event **defined, cot_event **used);

// Starts `first` and then `second`, which meet in a staging buffer made from `like`. The first one's
// event is `used`, which may be NULL.
cot_status transfer_start_staged(transfer first, transfer second, const cot_buffer *like, cot_event *after,
                                 cot_event **defined, cot_event **used);

// The transfer that copies the bytes of `src` to `dst`, by whichever device reaches both. NULL stands for a
// staging buffer.
transfer transfer_copy(cot_buffer *src, cot_buffer *dst);

// Clears a public call's events and checks them; `after` and `used` may be NULL.
cot_status transfer_check_events(cot_event *after, cot_event **defined, cot_event **used);

// Sets `promise` from `after`, or ready if that is NULL.
cot_status transfer_set_after(cot_promise *promise, cot_event *after);

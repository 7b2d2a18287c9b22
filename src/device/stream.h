// Queueing the library's own work on a stream.
#pragma once

#include <coterie/stream.h>

#include "base/status.h"

enum { STREAM_ARGUMENT_BYTES = 1024 };

// Called exactly once, in order, on the stream's thread, with the queue's copy of its arguments. If the
// stream has failed, `earlier` says how: the task then only frees what it holds and passes the failure on,
// and its result is ignored. Otherwise `earlier` is NULL, and a failure, with cot_last_error, sticks to the
// stream.
typedef cot_status stream_task(void *arguments, const failure *earlier);

// COT_OK if `stream` is not NULL and belongs to this process.
cot_status stream_check(const cot_stream *stream);

// Checks `stream` and queues `task` with a copy of up to STREAM_ARGUMENT_BYTES, aligned as malloc would.
// After a failure the task is never called. Any thread; never waits for the stream; allocates only when the
// backlog grows.
cot_status stream_enqueue(cot_stream *stream, stream_task *task, const void *arguments, size_t bytes);

// cot_stream_destroy that always waits, for a stream whose work cannot depend on the caller.
void stream_destroy_now(cot_stream *stream);

// These go round a call of the user's host function: one that fails without a word must not be given some
// older message.
static inline void forget_last_error(void) {
  if (*cot_last_error()) set_last_error("%s", "");
}

static inline cot_status explain_host_status(cot_status status) {
  if (LIKELY(status == COT_OK) || *cot_last_error()) return status;
  return FAIL(status, "a host function returned %s", cot_status_name(status));
}

#include "device/stream.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/event.h"
#include "base/process.h"
#include "base/reference.h"
#include "device/device.h"
#include "device/task_queue.h"

struct cot_stream {
  cot_device *device;
  unsigned generation;
  pthread_t thread;
  atomic_size_t references;  // the caller's and the thread's: either may be the last to let go
  atomic_bool closing;
  task_queue queue;
  failure sticky;  // only the stream's thread touches it
};

static _Thread_local cot_stream *running_stream;

static void release(cot_stream *stream) {
  if (!reference_drop(&stream->references)) return;
  task_queue_destroy(&stream->queue);
  free(stream);
}

static bell *work_pending(void *context) {
  cot_stream *stream = context;
  bool closing = atomic_load_explicit(&stream->closing, memory_order_acquire);
  return task_queue_front(&stream->queue) || closing ? NULL : &stream->queue.filled;
}

// NULL once the stream is both closing and empty.
static task_record *next_task(cot_stream *stream) {
  static const wait_kind work = {.pending = work_pending};
  if (work_pending(stream)) wait_until(&work, stream, (wait_limits){.timeout = INFINITY});
  return task_queue_front(&stream->queue);
}

static void *run_tasks(void *argument) {
  cot_stream *stream = running_stream = argument;
  for (task_record *record; (record = next_task(stream)); task_queue_pop(&stream->queue)) {
    const failure *earlier = stream->sticky.status == COT_OK ? NULL : &stream->sticky;
    cot_status status = record->task(record->arguments, earlier);
    if (UNLIKELY(status != COT_OK) && !earlier) failure_capture(&stream->sticky, status);
  }
  release(stream);
  return NULL;
}

static cot_status start(cot_stream *stream) {
  TRY(task_queue_init(&stream->queue));
  cot_status status = process_start_thread(&stream->thread, "coterie-stream", run_tasks, stream);
  if (status != COT_OK) task_queue_destroy(&stream->queue);
  return status;
}

cot_status cot_stream_create(cot_device *device, cot_stream **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = NULL;
  cot_stream *stream = malloc(sizeof *stream);
  if (!stream) return FAIL_ERRNO(ENOMEM, "allocate a stream");
  *stream = (cot_stream){.device = device_or_host(device), .generation = process_generation, .references = 2};
  cot_status status = start(stream);
  if (status == COT_OK) {
    *out = stream;
  } else {
    free(stream);
  }
  return status;
}

static void destroy(cot_stream *stream, bool wait) {
  // A child has neither the thread nor any right to the queue's lock.
  if (!stream || stream->generation != process_generation) return;
  atomic_store_explicit(&stream->closing, true, memory_order_release);  // pairs with work_pending
  bell_ring(&stream->queue.filled);
  if (wait) {
    pthread_join(stream->thread, NULL);
  } else {
    pthread_detach(stream->thread);
  }
  release(stream);
}

// The queued work may be waiting for the very host function or callback that we are in.
void cot_stream_destroy(cot_stream *stream) { destroy(stream, !running_stream && !event_in_callback()); }

void stream_destroy_now(cot_stream *stream) { destroy(stream, true); }

cot_device *cot_stream_device(const cot_stream *stream) { return stream ? stream->device : NULL; }

cot_status stream_check(const cot_stream *stream) {
  if (!stream) return FAIL(COT_INVALID_ARGUMENT, "stream is NULL");
  return process_check_owner(stream->generation, "stream");
}

cot_status stream_enqueue(cot_stream *stream, stream_task *task, const void *arguments, size_t bytes) {
  TRY(stream_check(stream));
  if (bytes > STREAM_ARGUMENT_BYTES) {
    return FAIL(COT_INVALID_ARGUMENT, "a task's %zu bytes are over the limit of %d", bytes,
                STREAM_ARGUMENT_BYTES);
  }
  return task_queue_push(&stream->queue, task, arguments, bytes);
}

static cot_status record_task(void *arguments, const failure *earlier) {
  event_complete(*(cot_event **)arguments, earlier ? earlier->status : COT_OK,
                 earlier ? earlier->message : NULL);
  return COT_OK;
}

cot_status cot_stream_record(cot_stream *stream, cot_event **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  TRY(event_create(NULL, 0, out));
  cot_status status = stream_enqueue(stream, record_task, out, sizeof(cot_event *));
  if (status != COT_OK) {
    event_discard(*out);
    *out = NULL;
  }
  return status;
}

static cot_status wait_task(void *arguments, const failure *earlier) {
  cot_event *event = *(cot_event **)arguments;
  cot_status status = earlier ? COT_OK : cot_event_wait(event);
  cot_event_release(event);
  return status;
}

cot_status cot_stream_wait_event(cot_stream *stream, cot_event *event) {
  TRY(event_check(event, "event"));
  cot_event_retain(event);
  cot_status status = stream_enqueue(stream, wait_task, &event, sizeof(cot_event *));
  if (status != COT_OK) cot_event_release(event);
  return status;
}

typedef struct {
  cot_host_function *function;
  void *context;
} host_call;

static cot_status call_task(void *arguments, const failure *earlier) {
  if (earlier) return COT_OK;
  const host_call *call = arguments;
  forget_last_error();
  return explain_host_status(call->function(call->context));
}

cot_status cot_stream_call(cot_stream *stream, cot_host_function *function, void *context) {
  if (!function) return FAIL(COT_INVALID_ARGUMENT, "function is NULL");
  return stream_enqueue(stream, call_task, &(host_call){function, context}, sizeof(host_call));
}

cot_status cot_fail(cot_status status, const char *message) {
  return FAIL(status, "%s", message ? message : "");
}

cot_status cot_stream_synchronize(cot_stream *stream) {
  TRY(stream_check(stream));
  if (stream == running_stream) {
    return FAIL(COT_INVALID_ARGUMENT, "a stream's own host function or callback cannot wait for it to drain");
  }
  cot_event *drained;
  TRY(cot_stream_record(stream, &drained));
  cot_status status = cot_event_wait(drained);
  cot_event_release(drained);
  return status;
}

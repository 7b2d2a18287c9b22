#include "device/stream.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/event.h"
#include "base/process.h"
#include "base/reference.h"
#include "device/device.h"
#include "device/mark.h"
#include "device/task_queue.h"

struct cot_stream {
  cot_device *device;
  unsigned generation;
  pthread_t thread;
  atomic_size_t references;  // the caller's and the thread's: either may be the last to let go
  atomic_bool closing;
  task_queue queue;
  failure sticky;      // written once, by whoever runs the tasks
  atomic_bool failed;  // then others may read it

  // On a device with queues, tasks only launch their work on `native`. What must follow that work, such as
  // completing an event, is done by a second stream, on the host.
  cot_stream *completions;
  void *native;
  bool wrapped;  // `native` is the caller's, so tasks run on the caller's thread, under `turn`
  pthread_mutex_t turn;
  bool stuck;  // of `completions`: the device never finished what was launched before a failure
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

static cot_status raise_task(void *arguments, const failure *earlier) {
  (void)earlier;
  return failure_raise(*(const failure **)arguments);
}

static COLD void stick(cot_stream *stream, cot_status status) {
  if (stream->sticky.status != COT_OK) return;
  failure_capture(&stream->sticky, status);
  atomic_store_explicit(&stream->failed, true, memory_order_release);  // pairs with first_failure
  const failure *news = &stream->sticky;
  if (stream->completions) stream_enqueue(stream->completions, raise_task, &news, sizeof news);
}

static const failure *first_failure(cot_stream *stream) {
  cot_stream *completions = stream->completions;
  if (completions && atomic_load_explicit(&completions->failed, memory_order_acquire))
    stick(stream, failure_raise(&completions->sticky));
  return stream->sticky.status == COT_OK ? NULL : &stream->sticky;
}

static void run_task(cot_stream *stream, stream_task *task, void *arguments) {
  cot_status status = task(arguments, first_failure(stream));
  if (UNLIKELY(status != COT_OK)) stick(stream, status);
}

static void close_native(cot_stream *stream) {
  pthread_mutex_lock(&stream->turn);
  stream_settle(stream);
  pthread_mutex_unlock(&stream->turn);
  stream_destroy_now(stream->completions);
  if (!stream->wrapped) stream->device->ops->queues->close(stream->device, stream->native);
}

static void *run_tasks(void *argument) {
  cot_stream *stream = running_stream = argument;
  for (task_record *record; (record = next_task(stream)); task_queue_pop(&stream->queue))
    run_task(stream, record->task, record->arguments);
  if (stream->completions) close_native(stream);
  release(stream);
  return NULL;
}

static cot_status start(cot_stream *stream) {
  TRY(task_queue_init(&stream->queue));
  cot_status status = process_start_thread(&stream->thread, "coterie-stream", run_tasks, stream);
  if (status != COT_OK) task_queue_destroy(&stream->queue);
  return status;
}

static cot_status create(cot_device *device, void *native, bool wrapped, cot_stream **out) {
  cot_stream *stream = malloc(sizeof *stream);
  if (!stream) return FAIL_ERRNO(ENOMEM, "allocate a stream");
  *stream = (cot_stream){.device = device,
                         .generation = process_generation,
                         .references = 2,
                         .native = native,
                         .wrapped = wrapped,
                         .turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
  cot_status status = device->ops->queues ? cot_stream_create(NULL, &stream->completions) : COT_OK;
  if (status == COT_OK) status = start(stream);
  if (status == COT_OK) {
    *out = stream;
  } else {
    cot_stream_destroy(stream->completions);
    free(stream);
  }
  return status;
}

cot_status cot_stream_create(cot_device *device, cot_stream **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = NULL;
  device = device_or_host(device);
  const queue_ops *queues = device->ops->queues;
  void *native = NULL;
  if (queues) TRY(queues->open(device, &native));
  cot_status status = create(device, native, false, out);
  if (queues && status != COT_OK) queues->close(device, native);
  return status;
}

cot_status cot_stream_wrap(cot_device *device, void *native, cot_stream **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = NULL;
  device = device_or_host(device);
  if (!device->ops->queues)
    return FAIL(COT_INVALID_ARGUMENT, "the device %s has no streams of its own to wrap", device->name);
  TRY(device->ops->queues->check(device, native));
  return create(device, native, true, out);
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

static void run_here(cot_stream *stream, stream_task *task, const void *arguments, size_t bytes) {
  max_align_t copy[STREAM_ARGUMENT_BYTES / sizeof(max_align_t)];
  memcpy(copy, arguments, bytes);
  cot_stream *outer = running_stream;
  pthread_mutex_lock(&stream->turn);
  running_stream = stream;
  run_task(stream, task, copy);
  running_stream = outer;
  pthread_mutex_unlock(&stream->turn);
}

cot_status stream_enqueue(cot_stream *stream, stream_task *task, const void *arguments, size_t bytes) {
  TRY(stream_check(stream));
  if (bytes > STREAM_ARGUMENT_BYTES) {
    return FAIL(COT_INVALID_ARGUMENT, "a task's %zu bytes are over the limit of %d", bytes,
                STREAM_ARGUMENT_BYTES);
  }
  if (!stream->wrapped) return task_queue_push(&stream->queue, task, arguments, bytes);
  run_here(stream, task, arguments, bytes);
  return COT_OK;
}

void *stream_native(const cot_stream *stream) { return stream->native; }

cot_status stream_watch(cot_stream *stream, stream_task *task, const void *arguments, size_t bytes) {
  return stream_enqueue(stream->completions, task, arguments, bytes);
}

typedef struct {
  stream_task *task;
  void *pointer;
  mark *after;  // NULL if the device has failed
} follower;

static cot_status follower_task(void *arguments, const failure *earlier) {
  follower *self = arguments;
  cot_stream *completions = running_stream;
  if (self->after && !earlier) {
    cot_status status = mark_wait(self->after, NULL, NULL, INFINITY);
    if (status != COT_OK) stick(completions, status);
  } else if (self->after && !completions->stuck) {
    completions->stuck = !mark_wait_briefly(self->after);
  }
  mark_release(self->after);
  return self->task(&self->pointer, first_failure(completions));
}

// Takes over `next.after`.
static void hand_over(cot_stream *stream, follower next) {
  cot_status status = stream_watch(stream, follower_task, &next, sizeof next);
  if (status == COT_OK) return;
  stick(stream, status);
  mark_release(next.after);
  next.task(&next.pointer, &stream->sticky);
}

static mark *mark_launched(cot_stream *stream) {
  mark *launched;
  cot_status status = mark_record(stream->device, stream->native, &launched);
  if (status != COT_OK) stick(stream, status);
  return launched;
}

static cot_status hand_over_task(void *arguments, const failure *earlier) {
  (void)earlier;
  follower next = *(follower *)arguments;
  next.after = mark_launched(running_stream);
  hand_over(running_stream, next);
  return COT_OK;
}

cot_status stream_enqueue_beside(cot_stream *stream, stream_task *task, void *pointer) {
  if (!stream || !stream->completions) return stream_enqueue(stream, task, &pointer, sizeof pointer);
  return stream_enqueue(stream, hand_over_task, &(follower){task, pointer, NULL}, sizeof(follower));
}

static cot_status record_task(void *arguments, const failure *earlier) {
  event_complete(*(cot_event **)arguments, earlier ? earlier->status : COT_OK,
                 earlier ? earlier->message : NULL);
  return COT_OK;
}

const failure *stream_settle(cot_stream *stream) {
  if (!stream->completions) return NULL;
  cot_event *settled;
  cot_status status = event_create(NULL, 0, &settled);
  if (status == COT_OK) {
    hand_over(stream, (follower){record_task, settled, mark_launched(stream)});
    status = cot_event_wait(settled);
    cot_event_release(settled);
  }
  if (status != COT_OK) stick(stream, status);
  return first_failure(stream);
}

const failure *stream_settle_unless_on(const cot_device *device) {
  return running_stream->device == device ? NULL : stream_settle(running_stream);
}

// An event of a device with queues is "recorded" once its storage holds a mark, and done only later.
static _Atomic(mark *) *recording(cot_event *event) { return event_storage(event); }

static void release_recording(cot_event *event) { mark_release(atomic_load(recording(event))); }

static const event_driver recorded_driver = {.release = release_recording};

static cot_status record_on_device_task(void *arguments, const failure *earlier) {
  cot_event *event = *(cot_event **)arguments;
  mark *launched = mark_launched(running_stream);
  if (launched && !earlier) {
    atomic_store(recording(event), mark_retain(launched));
    bell_ring(&event->completed);
  }
  hand_over(running_stream, (follower){record_task, event, launched});
  return COT_OK;
}

cot_status cot_stream_record(cot_stream *stream, cot_event **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  bool on_device = stream && stream->completions;
  TRY(event_create(on_device ? &recorded_driver : NULL, on_device ? sizeof(mark *) : 0, out));
  if (on_device) atomic_init(recording(*out), NULL);
  cot_status status =
      stream_enqueue(stream, on_device ? record_on_device_task : record_task, out, sizeof(cot_event *));
  if (status != COT_OK) {
    event_discard(*out);
    *out = NULL;
  }
  return status;
}

static bell *not_recorded(void *context) {
  cot_event *event = context;
  return event_is_done(event) || atomic_load(recording(event)) ? NULL : &event->completed;
}

static stream_task wait_task;

// Has the device do the waiting, and the completions learn the outcome. False if the host must wait after
// all.
static bool wait_on_device(cot_stream *stream, cot_event *event) {
  if (!stream->completions || event->driver != &recorded_driver) return false;
  wait_until(&(wait_kind){.pending = not_recorded}, event, (wait_limits){.timeout = INFINITY});
  return !event_is_done(event) &&
         mark_follow(atomic_load(recording(event)), stream->device, stream->native) == COT_OK &&
         stream_watch(stream, wait_task, &event, sizeof(cot_event *)) == COT_OK;
}

static cot_status wait_task(void *arguments, const failure *earlier) {
  cot_event *event = *(cot_event **)arguments;
  if (!earlier && wait_on_device(running_stream, event)) return COT_OK;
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
  if (earlier || stream_settle(running_stream)) return COT_OK;
  const host_call *call = arguments;
  forget_last_error();
  return explain_host_status(call->function(call->context));
}

cot_status cot_stream_call(cot_stream *stream, cot_host_function *function, void *context) {
  if (!function) return FAIL(COT_INVALID_ARGUMENT, "function is NULL");
  return stream_enqueue(stream, call_task, &(host_call){function, context}, sizeof(host_call));
}

cot_status cot_stream_synchronize(cot_stream *stream) {
  TRY(stream_check(stream));
  if (running_stream && (stream == running_stream || stream->completions == running_stream)) {
    return FAIL(COT_INVALID_ARGUMENT, "a stream's own host function or callback cannot wait for it to drain");
  }
  cot_event *drained;
  TRY(cot_stream_record(stream, &drained));
  cot_status status = cot_event_wait(drained);
  cot_event_release(drained);
  return status;
}

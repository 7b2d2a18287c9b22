// Recording events on a stream and waiting for them. On a device with queues, that means following the work
// that the stream has launched.
#include <math.h>

#include "base/clock.h"
#include "base/event.h"
#include "device/recording.h"
#include "device/stream_state.h"

typedef struct {
  stream_task *task;
  void *pointer;
  mark *after;  // NULL if the device has failed
} follower;

static cot_status follower_task(void *arguments, const failure *earlier) {
  follower *self = arguments;
  cot_stream *completions = stream_running;
  if (self->after && !earlier) {
    cot_status status = mark_wait(self->after, (poll_limits){0});
    if (status != COT_OK) stream_stick(completions, status);
  } else if (self->after && !completions->stuck) {
    completions->stuck = !mark_wait_briefly(self->after);
  }
  mark_release(self->after);
  return self->task(&self->pointer, stream_failure(completions));
}

// Takes over `next.after`.
static void hand_over(cot_stream *stream, follower next) {
  cot_status status = stream_watch(stream, follower_task, &next, sizeof next);
  if (status == COT_OK) return;
  stream_stick(stream, status);
  mark_release(next.after);
  IGNORE(next.task(&next.pointer, &stream->sticky));
}

static mark *mark_launched(cot_stream *stream) {
  mark *launched = NULL;
  cot_status status = stream_check_uncaptured(stream);
  if (status == COT_OK) status = mark_record(stream->device, stream->native, &launched);
  if (status != COT_OK) stream_stick(stream, status);
  return launched;
}

static cot_status hand_over_task(void *arguments, const failure *earlier) {
  (void)earlier;
  follower next = *(follower *)arguments;
  next.after = mark_launched(stream_running);
  hand_over(stream_running, next);
  return COT_OK;
}

cot_status stream_enqueue_beside(cot_stream *stream, stream_task *task, void *pointer) {
  if (!stream || !stream->completions) return stream_enqueue(stream, task, &pointer, sizeof pointer);
  TRY(stream_check_uncaptured(stream));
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
  if (status != COT_OK) stream_stick(stream, status);
  return stream_failure(stream);
}

const failure *stream_settle_unless_on(const cot_device *device) {
  return stream_running->device == device ? NULL : stream_settle(stream_running);
}

static cot_status record_on_device_task(void *arguments, const failure *earlier) {
  cot_event *event = *(cot_event **)arguments;
  mark *launched = mark_launched(stream_running);
  recording_publish(event, earlier ? NULL : launched);
  hand_over(stream_running, (follower){record_task, event, launched});
  return COT_OK;
}

static cot_status publish_task(void *arguments, const failure *earlier) {
  mark *launched = earlier ? NULL : mark_launched(stream_running);
  recording_publish(*(cot_event **)arguments, launched);
  mark_release(launched);
  return COT_OK;
}

cot_status stream_publish(cot_stream *stream, cot_event *event) {
  cot_status status = stream_enqueue(stream, publish_task, &event, sizeof(cot_event *));
  if (status != COT_OK) recording_publish(event, NULL);
  return status;
}

// The storage of an event of a host stream.
typedef struct {
  cot_stream *stream;
  int64_t recorded_at;
} place;

static void hurry(cot_event *event) { stream_hurry(((place *)event_storage(event))->stream); }

static void hurry_for_listener(cot_event *event, bool waits) {
  (void)waits;
  hurry(event);
}

// A collective lasts until the peers come, so a wait with a limit cannot run it.
static void hurry_for_waiter(cot_event *event, double seconds) {
  (void)seconds;
  hurry(event);
}

static void run_while_waiting(cot_event *event) {
  enum { PROMPT_NANOSECONDS = 50000 };
  const place *where = event_storage(event);
  if (!stream_running && !event_in_callback()) {
    stream_lend_thread(where->stream, event, clock_nanoseconds() - where->recorded_at < PROMPT_NANOSECONDS);
  } else {
    hurry(event);
  }
}

static void release_place(cot_event *event) { stream_release(((place *)event_storage(event))->stream); }

// The waiter may hold a lock that a callback takes.
bool stream_run_borrowed(cot_stream *stream, task_record *record) {
  void *arguments = record->arguments;
  if (record->task == record_task)
    return !stream_failure(stream) && event_complete_unheard(*(cot_event **)arguments);
  stream_run_task(stream, record->task, arguments);
  return true;
}

static cot_status record_on_host(cot_stream *stream, cot_event **out) {
  static const event_driver driver = {.poll = hurry,
                                      .wait = hurry_for_waiter,
                                      .run = run_while_waiting,
                                      .listen = hurry_for_listener,
                                      .release = release_place};
  TRY(event_create(&driver, sizeof(place), out));
  *(place *)event_storage(*out) = (place){stream_retain(stream), clock_nanoseconds()};
  cot_status status = stream_enqueue_kind(stream, TASK_BRIEF, record_task, out, sizeof(cot_event *));
  if (status != COT_OK) release_place(*out);
  return status;
}

static cot_status record_on_device(cot_stream *stream, cot_event **out) {
  TRY(recording_create(0, out));
  cot_status status = stream_enqueue(stream, record_on_device_task, out, sizeof(cot_event *));
  if (status == COT_OK) return COT_OK;
  recording_publish(*out, NULL);
  (*out)->driver->release(*out);
  return status;
}

cot_status cot_stream_record(cot_stream *stream, cot_event **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(stream_check_uncaptured(stream));
  cot_status status = (stream->completions ? record_on_device : record_on_host)(stream, out);
  if (status != COT_OK) {
    event_discard(*out);
    *out = NULL;
  }
  return status;
}

static stream_task wait_task;

// Has the device do the waiting, and the completions learn the outcome.
// False if the host must wait after all.
static bool wait_on_device(cot_stream *stream, cot_event *event) {
  if (!stream->completions) return false;
  mark_set marks;
  for (cot_event *awaited; (awaited = recording_gather(event, &marks)); cot_event_release(awaited))
    cot_event_wait_for(awaited, INFINITY);
  return marks.count && mark_set_follow(&marks, stream->device, stream->native) == COT_OK &&
         stream_watch(stream, wait_task, &event, sizeof(cot_event *)) == COT_OK;
}

static cot_status wait_task(void *arguments, const failure *earlier) {
  cot_event *event = *(cot_event **)arguments;
  if (!earlier && wait_on_device(stream_running, event)) return COT_OK;
  cot_status status = earlier ? COT_OK : cot_event_wait(event);
  cot_event_release(event);
  return status;
}

cot_status cot_stream_wait_event(cot_stream *stream, cot_event *event) {
  TRY(event_check(event, "event"));
  TRY(stream_check_uncaptured(stream));
  cot_event_retain(event);
  cot_status status = stream_enqueue(stream, wait_task, &event, sizeof(cot_event *));
  if (status != COT_OK) cot_event_release(event);
  return status;
}

cot_status cot_stream_synchronize(cot_stream *stream) {
  TRY(stream_check(stream));
  if (stream_running && (stream == stream_running || stream->completions == stream_running)) {
    return FAIL(COT_INVALID_ARGUMENT, "a stream's own host function or callback cannot wait for it to drain");
  }
  cot_event *drained;
  TRY(cot_stream_record(stream, &drained));
  cot_status status = cot_event_wait(drained);
  cot_event_release(drained);
  return status;
}

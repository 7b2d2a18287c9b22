// Runs on a GPU. One thread queues the thunks in the program's order, on a stream for each kind, and those
// wait for each other on the GPU. That thread waits only where the host needs what a thunk has written.
#include "base/trace.h"
#include "device/recording.h"
#include "device/stream.h"
#include "program/executor.h"

static cot_stream *main_stream(const cot_executor *executor) {
  return executor->streams[COT_STREAM_MAIN].stream;
}

cot_status launch_set_up(cot_executor *executor) {
  TRY(cot_stream_create(executor->gpu, &executor->streams[COT_STREAM_MAIN].stream));
  executor->stream = main_stream(executor);
  return cot_stream_create(NULL, &executor->finisher);
}

typedef struct {
  cot_executor *executor;
  cot_stream *stream;
  const char *name;
} suspect;

static cot_status blame(void *arguments, const failure *earlier) {
  const suspect *self = arguments;
  if (earlier) executor_fail(self->executor, self->name, failure_raise(earlier));
  return COT_OK;
}

static cot_status queue_blame(void *arguments, const failure *earlier) {
  (void)earlier;
  return stream_watch(((suspect *)arguments)->stream, blame, arguments, sizeof(suspect));
}

// Puts a failure of the stream, once all that is queued there is over, down to the instruction `name`.
static cot_status watch(cot_executor *executor, const char *name) {
  return stream_enqueue(executor->stream, queue_blame, &(suspect){executor, executor->stream, name},
                        sizeof(suspect));
}

cot_status launch_node(cot_executor *executor, node *self) {
  TRY(self->launch(executor, self));
  TRY(watch(executor, self->thunk->spec.name));
  return executor->options.observer || trace_enabled() ? launch_settle(executor) : COT_OK;
}

cot_status launch_start(cot_executor *executor, node *self) {
  cot_stream *own = executor->streams[self->stream].stream;
  cot_event *before;
  TRY(cot_stream_record(main_stream(executor), &before));
  cot_status status = cot_stream_wait_event(own, before);
  cot_event_release(before);
  TRY(status);
  executor->stream = own;
  dispatch_observed(executor, self, self->work);
  status = watch(executor, self->thunk->spec.name);
  executor->stream = main_stream(executor);
  return status == COT_OK ? cot_stream_record(own, &self->finished) : status;
}

cot_status launch_done(cot_executor *executor, node *self) {
  cot_event *finished = self->start->finished;
  self->start->finished = NULL;
  cot_status status = finished ? cot_stream_wait_event(executor->stream, finished) : COT_OK;
  cot_event_release(finished);
  return status;
}

typedef struct {
  cot_stream *stream;
  void *dst;
  const void *src;
  size_t bytes;
} queued_move;

static cot_status copy_task(void *arguments, const failure *earlier) {
  const queued_move *move = arguments;
  cot_device *gpu = cot_stream_device(move->stream);
  return earlier
             ? COT_OK
             : gpu->ops->queues->copy(gpu, stream_native(move->stream), move->dst, move->src, move->bytes);
}

cot_status launch_copy(const cot_executor *executor, void *dst, const void *src, size_t bytes) {
  if (!executor->stream) return executor_move(executor, dst, src, bytes);
  return stream_enqueue(executor->stream, copy_task, &(queued_move){executor->stream, dst, src, bytes},
                        sizeof(queued_move));
}

cot_status launch_after(cot_executor *executor, cot_event *event) {
  mark_set marks;
  if (!event) return COT_OK;
  for (cot_event *awaited; (awaited = recording_gather(event, &marks));) {
    cot_status status = run_await(executor, awaited);
    cot_event_release(awaited);
    TRY(status);
  }
  mark_set_clear(&marks);
  if (event_is_done(event)) return cot_event_wait(event);
  TRY(cot_stream_wait_event(executor->stream, event));
  return watch(executor, NULL);
}

run_end launch_end(cot_executor *executor, cot_event *event) {
  run_end end = {.failed = executor_failed(executor)};
  cot_status status = COT_OK;
  if (event && end.failed) recording_publish(event, NULL);
  if (event && !end.failed) status = stream_publish(executor->stream, event);
  // After a failure the main stream no longer waits for the others.
  for (int i = 0; i < EXECUTOR_STREAMS && status == COT_OK; i++) {
    if (executor->streams[i].stream) status = cot_stream_record(executor->streams[i].stream, &end.streams[i]);
  }
  if (status != COT_OK) executor_fail(executor, NULL, status);
  end.failed |= status != COT_OK;
  return end;
}

cot_status launch_finish(cot_executor *executor, run_end end) {
  for (int i = 0; i < EXECUTOR_STREAMS; i++) {
    cot_status status = end.streams[i] ? cot_event_wait(end.streams[i]) : COT_OK;
    if (status != COT_OK) executor_fail(executor, NULL, status);
    end.failed |= status != COT_OK;
    cot_event_release(end.streams[i]);
  }
  return end.failed ? executor_status(executor) : COT_OK;
}

// One run, from the call to its event.
#include <math.h>

#include "base/event.h"
#include "comm/comm.h"
#include "device/buffer.h"
#include "device/recording.h"
#include "device/stream.h"
#include "program/executor.h"

// Events are used again once nobody else holds them. The run before may not have let go of its own yet, and a
// caller may keep the last while asking for the next.
enum { FIRST_EVENTS = 4, EVENTS_TRIED = 16 };

// A run in the queue. It lives in its event's storage, and holds a reference to all but the executor.
typedef struct {
  cot_executor *executor;
  cot_event *event, *after;
  cot_buffer *arguments[];
} queued_run;

static size_t run_bytes(const cot_executor *executor) {
  return sizeof(queued_run) + executor->program->argument_count * sizeof(cot_buffer *);
}

static cot_status add_event(cot_executor *executor) {
  cot_event *event;
  TRY(LIST_RESERVE(&executor->events));
  TRY(event_create(NULL, run_bytes(executor), &event));
  event_complete(event, COT_OK, "");
  LIST_PUSH(&executor->events, event);
  return COT_OK;
}

cot_status run_set_up(cot_executor *executor) {
  if (executor->gpu) TRY(launch_set_up(executor));
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    cot_stream **stream = &executor->streams[each->stream].stream;
    if (each->stream != COT_STREAM_MAIN && !*stream) TRY(cot_stream_create(executor->gpu, stream));
  }
  for (int i = 0; !executor->gpu && i < FIRST_EVENTS; i++) TRY(add_event(executor));
  return COT_OK;
}

static cot_status find_free_event(cot_executor *executor, cot_event **out) {
  for (size_t tried = 0; tried < min_size(executor->events.count, EVENTS_TRIED); tried++) {
    *out = executor->events.items[executor->next_event++ % executor->events.count];
    if (event_renewable(*out)) return COT_OK;
  }
  TRY(add_event(executor));
  *out = executor->events.items[executor->events.count - 1];
  return COT_OK;
}

cot_status run_await(const cot_executor *executor, cot_event *event) {
  static const double tick_seconds = 0.02;
  while (!cot_event_wait_for(event, tick_seconds)) TRY(cot_comm_status(executor->world));
  return COT_OK;
}

static cot_status await(cot_executor *executor, cot_event *event) {
  if (executor->gpu) return launch_after(executor, event);
  if (!event) return COT_OK;
  TRY(run_await(executor, event));
  return cot_event_wait(event);
}

static cot_status begin(cot_executor *executor, cot_buffer *const *arguments, cot_event *after) {
  TRY(cot_comm_status(executor->world));
  TRY(await(executor, after));
  for (size_t i = 0; i < executor->program->argument_count; i++) TRY(await(executor, arguments[i]->ready));
  TRY(arguments_bind(executor, arguments));
  for (size_t i = 0; i < executor->meeting_count; i++) executor->meetings[i].executions = 0;
  return COT_OK;
}

static cot_status perform(cot_executor *executor, cot_buffer *const *arguments, cot_event *after) {
  TRY(executor_status(executor));
  cot_status status = begin(executor, arguments, after);
  if (status == COT_OK) dispatch_sequence(executor, executor->frames[0].sequence);
  if (status == COT_OK && !executor_failed(executor)) status = rendezvous_close_run(executor);
  if (status == COT_OK && !executor_failed(executor)) return COT_OK;
  executor_fail(executor, NULL, status);
  return executor_status(executor);
}

static void leave_queue(queued_run *run) {
  cot_executor *executor = run->executor;
  run_queue *queue = executor->queue;
  cot_topology *topology = executor->topology;
  for (size_t i = 0; i < executor->program->argument_count; i++) cot_buffer_release(run->arguments[i]);
  cot_event_release(run->after);
  atomic_fetch_sub(&queue->waiting, 1);
  atomic_fetch_sub(&executor->waiting, 1);  // the executor may be gone after this
  bell_ring(&queue->shortened);
  cot_topology_release(topology);
}

static void conclude(queued_run *run, cot_status status) {
  cot_event *event = run->event;
  failure outcome;
  failure_capture(&outcome, status);
  leave_queue(run);
  event_complete(event, outcome.status, outcome.message);
}

typedef struct {
  queued_run *run;
  run_end end;
} launched_run;

static cot_status finish_launched(void *arguments, const failure *earlier) {
  (void)earlier;
  const launched_run *launched = arguments;
  cot_executor *executor = launched->run->executor;
  cot_status status = launch_finish(executor, launched->end);
  atomic_fetch_sub(&executor->launched, 1);
  atomic_fetch_sub(&executor->queue->launched, 1);
  conclude(launched->run, status);
  return COT_OK;
}

// An executor's own streams keep its runs in order.
static bell *others_launched(void *context) {
  cot_executor *executor = context;
  bool others = !atomic_load(&executor->launched) && atomic_load(&executor->queue->launched);
  return others ? &executor->queue->shortened : NULL;
}

// The stream is shared with other executors, so a failure must not stick to it.
static cot_status run_queued(void *arguments, const failure *earlier) {
  (void)earlier;
  queued_run *run = *(queued_run **)arguments;
  cot_executor *executor = run->executor;
  if (others_launched(executor))
    IGNORE(wait_until(&(wait_kind){.pending = others_launched}, executor, (wait_limits){INFINITY, true}));
  cot_status status = perform(executor, run->arguments, run->after);
  if (!executor->gpu) {
    conclude(run, status);
    return COT_OK;
  }
  launched_run launched = {run, launch_end(executor, run->event)};
  atomic_fetch_add(&executor->launched, 1);
  atomic_fetch_add(&executor->queue->launched, 1);
  if (stream_enqueue(executor->finisher, finish_launched, &launched, sizeof launched) != COT_OK)
    IGNORE(finish_launched(&launched, NULL));
  return COT_OK;
}

static cot_status enqueue(cot_executor *executor, cot_buffer *const *arguments, cot_event *after,
                          cot_event **out) {
  cot_event *event;
  if (executor->gpu) {
    TRY(recording_create(run_bytes(executor), &event));
  } else {
    TRY(find_free_event(executor, &event));
    event_renew(event);
    cot_event_retain(event);
  }
  queued_run *run = executor->gpu ? recording_storage(event) : event_storage(event);
  run->event = event;
  run->executor = executor;
  run->after = cot_event_retain(after);
  for (size_t i = 0; i < executor->program->argument_count; i++)
    run->arguments[i] = cot_buffer_retain(arguments[i]);
  topology_retain(executor->topology);
  atomic_fetch_add(&executor->waiting, 1);
  atomic_fetch_add(&executor->queue->waiting, 1);
  cot_status status = stream_enqueue(executor->queue->stream, run_queued, &run, sizeof(queued_run *));
  if (status == COT_OK) {
    *out = event;
  } else {
    if (executor->gpu) recording_publish(event, NULL);
    conclude(run, status);
    cot_event_release(event);
  }
  return status;
}

typedef struct {
  run_queue *queue;
  const atomic_size_t *waiting;
} queue_waiter;

static bell *runs_left(void *context) {
  queue_waiter *waiter = context;
  return atomic_load(waiter->waiting) ? &waiter->queue->shortened : NULL;
}

void run_wait_for_queue(const cot_executor *executor, const atomic_size_t *waiting) {
  queue_waiter waiter = {executor->queue, waiting};
  if (runs_left(&waiter))
    IGNORE(wait_until(&(wait_kind){.pending = runs_left}, &waiter, (wait_limits){INFINITY, true}));
}

cot_status cot_executor_run(cot_executor *executor, cot_buffer *const *arguments, size_t count,
                            cot_event *after, cot_event **out) {
  if (out) *out = NULL;
  if (!executor) return FAIL(COT_INVALID_ARGUMENT, "executor is NULL");
  TRY(process_check_owner(executor->generation, "executor"));
  cot_status status = after ? event_check(after, "after") : COT_OK;
  if (status == COT_OK) status = arguments_check(executor, arguments, count);
  if (status == COT_OK && out) status = enqueue(executor, arguments, after, out);
  if (status != COT_OK) {
    // The other devices would wait for this run in vain.
    executor_fail(executor, NULL, status);
    return status;
  }
  if (out) return COT_OK;
  run_wait_for_queue(executor, &executor->queue->waiting);
  status = perform(executor, arguments, after);
  return executor->gpu ? launch_finish(executor, launch_end(executor, NULL)) : status;
}

cot_status cot_executor_run_on(cot_executor *executor, cot_buffer *const *arguments, size_t count,
                               cot_stream *stream) {
  if (!executor) return FAIL(COT_INVALID_ARGUMENT, "executor is NULL");
  TRY(process_check_owner(executor->generation, "executor"));
  cot_event *before = NULL, *done = NULL;
  cot_status status = cot_stream_record(stream, &before);
  if (status == COT_OK) status = cot_executor_run(executor, arguments, count, before, &done);
  if (status == COT_OK) status = cot_stream_wait_event(stream, done);
  if (status != COT_OK) executor_fail(executor, NULL, status);
  cot_event_release(before);
  cot_event_release(done);
  return status;
}

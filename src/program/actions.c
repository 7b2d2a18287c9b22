// What the thunks that do not communicate do, and how a start and its done share their work.
#include <math.h>
#include <string.h>

#include "comm/transfers.h"
#include "device/stream.h"
#include "kernels/transpose.h"
#include "program/executor.h"
#include "program/links.h"

static bool same_order(const cot_shape *from, const cot_shape *to) {
  return from == to || from->dim_count < 2;
}

static cot_status copy_by(cot_executor *executor, node *self, bool queued) {
  size_t count = self->source_count;
  for (size_t i = 0; i < count; i++) {
    const cot_shape *from = node_shape(self, i), *to = node_shape(self, count + i);
    if (!from->bytes) continue;
    if (same_order(from, to)) {
      void *dst = self->addresses[count + i];
      TRY(queued ? launch_copy(executor, dst, self->addresses[i], from->bytes)
                 : executor_move(executor, dst, self->addresses[i], from->bytes));
    } else {
      transpose(self->addresses[count + i], to->layout, self->addresses[i], from->layout, from->dims,
                from->dim_count, dtype_table[from->dtype].size);
    }
  }
  return COT_OK;
}

static cot_status copy(cot_executor *executor, node *self) { return copy_by(executor, self, false); }

static cot_status call_host(cot_executor *executor, node *self) {
  cot_thunk_call call = executor->identity;
  call.sources = (const void *const *)self->addresses;
  call.destinations = self->addresses + self->source_count;
  forget_last_error();
  return explain_host_status(self->function(self->context, &call));
}

// The library has no kernels, so transposing is the host's work too.
static cot_status run_beside_gpu(cot_executor *executor, node *self) {
  const cot_thunk *spec = &self->thunk->spec;
  bool plain = spec->kind == COT_THUNK_COPY;
  for (size_t i = 0; plain && i < spec->source_count; i++)
    plain = same_order(node_shape(self, i), node_shape(self, spec->source_count + i));
  if (plain) return copy_by(executor, self, true);
  return node_run_mirrored(executor, self, 0, thunk_slice_count(spec),
                           spec->kind == COT_THUNK_COPY ? copy : call_host);
}

static cot_status call_body(cot_executor *executor, node *self) {
  dispatch_sequence(executor, self->thunk->spec.body);
  return COT_OK;
}

static cot_status loop(cot_executor *executor, node *self) {
  enum { MOST_TRIPS_QUEUED = 256 };
  const cot_thunk *spec = &self->thunk->spec;
  for (uint64_t trip = 0; spec->condition || trip < spec->trip_count; trip++) {
    if (spec->condition) dispatch_sequence(executor, spec->condition);
    if (executor_failed(executor)) break;
    unsigned char again = 1;
    if (spec->condition || (trip + 1) % MOST_TRIPS_QUEUED == 0) TRY(launch_settle(executor));
    if (spec->condition) TRY(executor_move(executor, &again, self->addresses[0], sizeof again));
    if (!again) break;
    dispatch_sequence(executor, spec->body);
    // A loop that does not communicate would never hear of a failure elsewhere.
    TRY(cot_comm_status(executor->world));
  }
  return COT_OK;
}

static cot_status branch(cot_executor *executor, node *self) {
  const cot_thunk *spec = &self->thunk->spec;
  uint32_t choice = 0;
  TRY(launch_settle(executor));
  TRY(executor_move(executor, &choice, self->addresses[0], node_shape(self, 0)->bytes));
  size_t index = node_shape(self, 0)->dtype == COT_PRED ? !choice : choice;
  dispatch_sequence(executor, spec->branches[min_size(index, spec->branch_count - 1)]);
  return COT_OK;
}

typedef struct {
  cot_executor *executor;
  node *start;
} started_work;

static executor_stream *stream_of(const started_work *started) {
  return &started->executor->streams[started->start->stream];
}

static cot_status run_started(void *arguments, const failure *earlier) {
  (void)earlier;
  const started_work *started = arguments;
  if (!executor_failed(started->executor))
    dispatch_observed(started->executor, started->start, started->start->work);
  atomic_store_explicit(&started->start->in_flight, false, memory_order_release);  // pairs with in_flight
  bell_ring(&stream_of(started)->finished);
  return COT_OK;
}

cot_status actions_start(cot_executor *executor, node *self) {
  if (UNLIKELY(executor->gpu)) return launch_start(executor, self);
  started_work started = {executor, self};
  atomic_store_explicit(&self->in_flight, true, memory_order_relaxed);
  cot_status status = stream_enqueue(stream_of(&started)->stream, run_started, &started, sizeof started);
  if (status != COT_OK) atomic_store_explicit(&self->in_flight, false, memory_order_relaxed);
  return status;
}

static bell *in_flight(void *context) {
  const started_work *started = context;
  return atomic_load_explicit(&started->start->in_flight, memory_order_acquire)
             ? &stream_of(started)->finished
             : NULL;
}

// The work has a deadline of its own, and reports its own failure.
static cot_status await_start(cot_executor *executor, node *self) {
  return wait_until(&(wait_kind){.pending = in_flight}, &(started_work){executor, self->start},
                    (wait_limits){INFINITY, true});
}

static cot_status bind_start(cot_executor *executor, node *self) {
  const cot_thunk *spec = &self->thunk->spec;
  if (thunk_transfers(spec)) {
    self->action = transfer_thunk_start;
    if (!executor->options.one_sided) return transfers_reserve(executor->world, &self->peers->transfer);
    if (spec->kind == COT_THUNK_RECV) return COT_OK;
    self->work = transfer_thunk_put;
  } else {
    self->work = self->action;
    self->action = actions_start;
  }
  // A direct send has been given a stream of its own, unless it is too small for its receive.
  bool direct = spec->kind == COT_THUNK_SEND && self->peers->out && self->peers->out->targets;
  if (!direct || !self->stream) self->stream = (uint8_t)spec->stream;
  return COT_OK;
}

cot_status actions_bind(cot_executor *executor, node *self) {
  static node_action *const actions[THUNK_KINDS] = {
      [COT_THUNK_ALL_REDUCE] = collective_thunk_run,
      [COT_THUNK_ALL_GATHER] = collective_thunk_run,
      [COT_THUNK_REDUCE_SCATTER] = collective_thunk_run,
      [COT_THUNK_ALL_TO_ALL] = collective_thunk_run,
      [COT_THUNK_BROADCAST] = collective_thunk_run,
      [COT_THUNK_PERMUTE] = collective_thunk_run,
      [COT_THUNK_RAGGED_ALL_TO_ALL] = collective_thunk_run,
      [COT_THUNK_SEND] = transfer_thunk_run,
      [COT_THUNK_RECV] = transfer_thunk_run,
      [COT_THUNK_COPY] = copy,
      [COT_THUNK_HOST] = call_host,
      [COT_THUNK_CALL] = call_body,
      [COT_THUNK_WHILE] = loop,
      [COT_THUNK_CONDITIONAL] = branch,
      [COT_THUNK_DONE] = await_start,
  };
  const cot_thunk *spec = &self->thunk->spec;
  self->action = actions[spec->kind];
  if (executor->gpu && (spec->kind == COT_THUNK_COPY || spec->kind == COT_THUNK_HOST))
    self->action = run_beside_gpu;
  self->brief = self->thunk->brief;
  self->source_count = spec->source_count;
  self->function = spec->function;
  self->context = spec->context;
  if (spec->kind == COT_THUNK_PERMUTE && executor->options.one_sided) self->action = transfer_thunk_permute;
  if (spec->kind == COT_THUNK_RAGGED_ALL_TO_ALL) TRY(ragged_thunk_set_up(self));
  if (spec->kind == COT_THUNK_DONE) {
    self->start = self - (self->thunk->place - executor->program->thunks.items[spec->start]->place);
    if (executor->gpu) self->action = launch_done;
    if (!self->start->work) self->action = transfer_thunk_done;
  }
  if (thunk_starts(spec)) TRY(bind_start(executor, self));
  self->launch = self->action;
  if (executor->gpu) self->action = launch_node;
  return COT_OK;
}

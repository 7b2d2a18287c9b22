// Send and receive thunks, two-sided or over links; and permutes over links.
#include <coterie/event.h>

#include "comm/transfers.h"
#include "program/executor.h"
#include "program/links.h"

static bool sends(const node *self) { return self->thunk->spec.kind == COT_THUNK_SEND; }

// Counts the execution, and returns whether it transfers. Called in launch order.
static bool admit(cot_executor *executor, node *self) {
  rendezvous *peers = self->peers;
  const cot_pair *pair = sends(self) ? peers->outward : peers->inward;
  if (!pair) {
    if (!sends(self)) node_clear(executor, self, 0);
    return false;
  }
  cot_validation validation = self->thunk->spec.validation;
  int64_t execution = peers->executions++;
  if (validation == COT_VALIDATION_NEVER) return false;
  if (validation == COT_VALIDATION_BOUNDED && (execution < pair->first || execution > pair->last))
    return false;
  executor->streams[COT_STREAM_MAIN].balance += peers->weight * peers->key;
  if (executor->options.one_sided) peers->message = (sends(self) ? peers->out : peers->in)->messages++;
  return true;
}

static cot_transfer describe(const node *self) {
  return (cot_transfer){.direction = sends(self) ? COT_SEND : COT_RECV,
                        .dtype = node_shape(self, 0)->dtype,
                        .src = self->addresses[0],
                        .dst = self->addresses[0],
                        .count = node_shape(self, 0)->element_count,
                        .peer = sends(self) ? self->peers->target : self->peers->source,
                        .tag = self->thunk->spec.channel};
}

cot_status transfer_thunk_put(cot_executor *executor, node *self) {
  return links_put(executor, self->peers->out, self->peers->message, self->addresses[0], node_shape(self, 0));
}

static cot_status take(cot_executor *executor, node *self) {
  return links_take(executor, self->peers->in, self->peers->message, self->addresses[0], node_shape(self, 0));
}

cot_status transfer_thunk_run(cot_executor *executor, node *self) {
  if (!admit(executor, self)) return COT_OK;
  if (executor->options.one_sided && sends(self)) return transfer_thunk_put(executor, self);
  if (executor->options.one_sided) {
    TRY(links_expect(executor, self->peers->in, self->peers->message));
    return take(executor, self);
  }
  TRY(launch_settle(executor));
  cot_transfer it = describe(self);
  if (sends(self)) return cot_send(executor->world, it.src, it.count, it.dtype, it.peer, it.tag, NULL, NULL);
  return cot_recv(executor->world, it.dst, it.count, it.dtype, it.peer, it.tag, NULL, NULL, NULL);
}

// A receive must not hold a stream: the send that lets the peer get to its own may be queued behind it.
cot_status transfer_thunk_start(cot_executor *executor, node *self) {
  if (!admit(executor, self)) return COT_OK;
  if (self->work) return actions_start(executor, self);
  if (executor->options.one_sided) {
    TRY(links_expect(executor, self->peers->in, self->peers->message));
  } else {
    TRY(launch_settle(executor));
    cot_transfer it = describe(self);
    TRY(transfers_start_reserved(self->peers->transfer, &it));
  }
  atomic_store_explicit(&self->in_flight, true, memory_order_relaxed);
  return COT_OK;
}

cot_status transfer_thunk_done(cot_executor *executor, node *self) {
  node *start = self->start;
  if (!atomic_exchange_explicit(&start->in_flight, false, memory_order_relaxed)) return COT_OK;
  return executor->options.one_sided ? take(executor, start) : cot_event_wait(start->peers->transfer);
}

cot_status transfer_thunk_permute(cot_executor *executor, node *self) {
  const rendezvous *peers = self->peers;
  size_t count = self->thunk->spec.source_count;
  for (size_t i = 0; i < count; i++) {
    const cot_shape *shape = node_shape(self, i);
    device_link *in = peers->in ? &peers->in[i] : NULL, *out = peers->out ? &peers->out[i] : NULL;
    if (in) TRY(links_expect(executor, in, in->messages));
    if (out) TRY(links_put(executor, out, out->messages++, self->addresses[i], shape));
    if (in) TRY(links_take(executor, in, in->messages++, self->addresses[count + i], shape));
    if (!in) node_clear(executor, self, count + i);
  }
  executor->streams[self->thunk->spec.stream].balance += links_balance(peers->out) - links_balance(peers->in);
  return COT_OK;
}

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ucx/party.h"

enum {
  QUANTUM_BYTES = 1 << 20,
  WINDOW_BYTES = 2 * QUANTUM_BYTES,
  QUOTED_CALLS = 3,
};

void calls_prepare(party *self) {
  self->call.latest.kind = OP_BARRIER;
  self->call.asked_rank = COT_NO_RANK;
}

void calls_free(party *self) {
  for (int rank = 0; rank < self->size; rank++) frame_clear(&self->peers[rank].flow.early);
  agenda_free(&self->call.plan);
}

// ---- Mismatches.

call_signature calls_own(const party *self, uint64_t number) {
  call_signature found;
  return history_find(&self->call.log, number + 1, &found) && found.number == number ? found
                                                                                     : (call_signature){0};
}

static void describe_side(int rank, const call_signature *call, uint64_t number, text *out) {
  text_append(out, "rank %d called ", rank);
  if (call->number != number) text_append(out, "something else, or was refused for its arguments");
  if (call->number > number) text_append(out, ", and as call %" PRIu64 " ", call->number);
  if (call->number >= number) call_describe(call, out);
}

cot_status calls_mismatch(const party *self, uint64_t number, int peer, call_signature theirs,
                          const char *detail) {
  call_signature ours = calls_own(self, number);
  text message = {0};
  text_append(&message, "call %" PRIu64 ": ", number);
  bool first = self->rank < peer;
  describe_side(first ? self->rank : peer, first ? &ours : &theirs, number, &message);
  text_append(&message, ", ");
  describe_side(first ? peer : self->rank, first ? &theirs : &ours, number, &message);
  if (call_equal(&ours, &theirs)) text_append(&message, ", but rank %d %s rank %d", self->rank, detail, peer);
  call_signature earlier;
  if (history_find(&self->call.log, number, &earlier)) {
    text_append(&message, "; before that, rank %d had called ", self->rank);
    history_quote(&self->call.log, number, QUOTED_CALLS, &message);
  }
  return FAIL(COT_MISMATCH, "%s", message.chars);
}

// Fails if the frame belongs to a call that is over here, or to another version of the present one.
static cot_status check_arrival(const party *self, const frame_header *header) {
  const call_state *call = &self->call;
  if (header->call.number > call->latest.number ||
      (!call->finished && call_equal(&header->call, &call->latest)))
    return COT_OK;
  return calls_mismatch(self, header->call.number, header->rank, header->call,
                        "was not expecting what came from");
}

static cot_status check_early(const party *self) {
  for (int rank = 0; self->call.early_count && rank < self->size; rank++) {
    const frame *first = self->peers[rank].flow.early.first;
    if (first) TRY(check_arrival(self, &first->header));
  }
  return COT_OK;
}

// ---- Moving data.

static uint64_t weight(size_t bytes) { return sizeof(frame) + bytes; }

static cot_status use(party *self, const move *next, const frame_header *header, const char *data,
                      size_t bytes) {
  call_state *call = &self->call;
  if (UNLIKELY(!call_equal(&header->call, &call->latest)))
    return calls_mismatch(self, call->latest.number, header->rank, header->call, "");
  if (UNLIKELY(header->message_bytes != next->bytes || bytes > next->bytes - call->plan.receives.moved)) {
    text detail = {0};
    text_append(&detail, "expects %zu bytes and gets %" PRIu64 " from", next->bytes, header->message_bytes);
    return calls_mismatch(self, call->latest.number, header->rank, header->call, detail.chars);
  }
  if (UNLIKELY(header->chain != call->chain)) {
    text calls = {0};
    history_quote(&call->log, call->latest.number, QUOTED_CALLS, &calls);
    return FAIL(COT_MISMATCH,
                "rank %d and rank %d made different calls before call %" PRIu64 "; rank %d had called %s",
                header->rank, self->rank, call->latest.number, self->rank, calls.chars);
  }
  agenda_received(&call->plan, data, bytes);
  call->moved++;
  call_flow *flow = &self->peers[header->rank].flow;
  uint64_t credits = flow->used / QUANTUM_BYTES;
  flow->used += weight(bytes);
  if (flow->used / QUANTUM_BYTES > credits)
    party_send(self, header->rank, (frame_header){.kind = FRAME_CREDIT}, NULL, 0);
  return COT_OK;
}

static cot_status receive_data(party *self, const frame_header *header, const char *data, size_t bytes) {
  call_state *call = &self->call;
  TRY(check_arrival(self, header));
  call_flow *flow = &self->peers[header->rank].flow;
  const move *next = call->running && !flow->early.first ? agenda_receiving(&call->plan) : NULL;
  if (next && next->peer == header->rank) return use(self, next, header, data, bytes);
  frame *kept = frame_copy(header, data, bytes);
  if (!kept) return FAIL(COT_OUT_OF_MEMORY, "no memory to keep what rank %d has sent", header->rank);
  frame_push(&flow->early, kept);
  call->early_count++;
  return COT_OK;
}

cot_status calls_receive(party *self, const frame_header *header, const char *data, size_t bytes) {
  if (header->kind == FRAME_DATA) return receive_data(self, header, data, bytes);
  self->peers[header->rank].flow.credits++;
  return COT_OK;
}

static bool send_piece(party *self) {
  call_state *call = &self->call;
  const move *next = agenda_sending(&call->plan);
  if (!next) return false;
  call_flow *flow = &self->peers[next->peer].flow;
  size_t room = party_room(self, next->peer);
  if (flow->sent - flow->credits * QUANTUM_BYTES >= WINDOW_BYTES || !room || self->peers[next->peer].left)
    return false;
  size_t at = call->plan.sends.moved;
  size_t bytes = min_size(next->bytes - at, room);
  frame_header header = {
      .kind = FRAME_DATA, .call = call->latest, .chain = call->chain, .message_bytes = next->bytes};
  flow->last_frame = party_send(self, next->peer, header, bytes ? next->from + at : NULL, bytes);
  flow->sent += weight(bytes);
  agenda_sent(&call->plan, bytes);
  call->moved++;
  return true;
}

// A credit that reached this process after its end would make the kernel discard what it had yet to send.
static bool settled(const party *self, int rank) {
  const call_flow *flow = &self->peers[rank].flow;
  return party_sent(self, rank, flow->last_frame) &&
         (flow->credits == flow->sent / QUANTUM_BYTES || party_gone(self, rank));
}

cot_status calls_turn(party *self, bool *happened) {
  call_state *call = &self->call;
  if (!call->running) return COT_OK;
  agenda *plan = &call->plan;
  // One piece each way, so that sending and receiving take turns while their data is in the cache.
  size_t steps = call->moved + plan->receives.done + call->settled;
  send_piece(self);
  const move *next = agenda_receiving(plan);
  frame *early = next ? frame_pop(&self->peers[next->peer].flow.early) : NULL;
  if (early) {
    call->early_count--;
    cot_status status = use(self, next, &early->header, early->data, early->bytes);
    free(early);
    TRY(status);
  }
  while (call->settled < plan->sends.done && settled(self, plan->sends.moves[call->settled].peer))
    call->settled++;
  call->running = !agenda_done(plan) || call->settled < plan->sends.count;
  *happened |= !call->running || steps != call->moved + plan->receives.done + call->settled;
  return COT_OK;
}

// ---- A call, as its caller sees it.

cot_status calls_begin(party *self, const call_signature *signature) {
  TRY(party_status(self));
  call_state *call = &self->call;
  hub_lock(self->hub);
  history_begin(&call->log, signature);
  call->latest = *signature;
  call->finished = false;
  const uint64_t words[] = {signature->number, signature->count, signature->kind};
  for (size_t i = 0; i < LENGTH_OF(words); i++) {
    call->chain = (call->chain ^ words[i]) * 0x9e3779b97f4a7c15;
    call->chain ^= call->chain >> 29;
  }
  cot_status status = check_early(self);
  if (status != COT_OK) party_fail(self, status);
  hub_unlock(self->hub);
  return party_status(self);
}

cot_status calls_end(party *self, cot_status status) {
  call_state *call = &self->call;
  if (status != COT_OK) party_fail(self, status);
  hub_lock(self->hub);
  call->running = false;
  call->finished = true;
  history_finish(&call->log, call->latest.number);
  if (status == COT_OK && (status = check_early(self)) != COT_OK) party_fail(self, status);
  // The process may end as soon as the call returns, and its peers should hear why.
  if (status != COT_OK) hub_turn(self->hub, false);
  hub_unlock(self->hub);
  return status == COT_OK ? COT_OK : party_status(self);
}

void calls_launch(party *self, bool loose) {
  call_state *call = &self->call;
  hub_lock(self->hub);
  for (size_t i = 0; loose && i < call->plan.sends.count; i++)
    self->peers[call->plan.sends.moves[i].peer].unflushed = true;
  call->running = true;
  call->settled = 0;
  call->asked_rank = COT_NO_RANK;
  self->hub->visits++;
  party_turn(self, false);
  hub_unlock(self->hub);
}

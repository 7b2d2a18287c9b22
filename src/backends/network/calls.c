// Carrying out the plans of collectives. Every packet of data has its call's signature, so nothing wrong is
// ever used.
#include <inttypes.h>
#include <string.h>

#include "backends/network/net_group.h"
#include "base/digest.h"

enum {
  QUANTUM_BYTES = 1 << 20,
  WINDOW_BYTES = 4 * QUANTUM_BYTES,
  QUOTED_CALLS = 3,
};

static packet *packet_of(const queue_node *node) { return QUEUE_ITEM(node, packet, node); }

static call_signature signature_of(const packet_header *header) {
  return (call_signature){header->words[0], header->words[1], header->words[2]};
}

// ---- Mismatches.

call_signature calls_own(const net_group *self, uint64_t number) {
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

cot_status calls_mismatch(const net_group *self, uint64_t number, int peer, call_signature theirs,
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
  cot_status status = FAIL_ABOUT(COT_MISMATCH, COT_CAUSE_CALLS_DIFFER, first ? self->rank : peer,
                                 first ? peer : self->rank, "%s", message.chars);
  failure_note_call(number);
  return status;
}

// Fails if the packet belongs to a call that is over here, or to another version of the present one.
static cot_status check_arrival(const net_group *self, const packet_header *header) {
  const call_state *call = &self->call;
  call_signature theirs = signature_of(header);
  if (call->latest.number == 0) return COT_OK;  // a GPU backend goes on with set-up once the group has formed
  if (theirs.number > call->latest.number || (!call->finished && call_equal(&theirs, &call->latest)))
    return COT_OK;
  return calls_mismatch(self, theirs.number, header->rank, theirs, "was not expecting what came from");
}

static cot_status check_early(const net_group *self) {
  for (int rank = 0; self->call.early_count && rank < self->size; rank++) {
    const packet *first = packet_of(self->members[rank].early.first);
    if (first) TRY(check_arrival(self, &first->header));
  }
  return COT_OK;
}

static bool is_expected(const net_group *self, const plan_move *next, const packet_header *header) {
  const call_state *call = &self->call;
  call_signature theirs = signature_of(header);
  return call_equal(&theirs, &call->latest) && header->chain == call->chain &&
         header->frame.count == next->bytes && header->frame.bytes <= next->bytes - next->moved;
}

static COLD cot_status explain_unexpected(const net_group *self, const plan_move *next,
                                          const packet_header *header) {
  const call_state *call = &self->call;
  call_signature theirs = signature_of(header);
  if (!call_equal(&theirs, &call->latest) || header->chain == call->chain ||
      header->frame.count != next->bytes) {
    text detail = {0};
    text_append(&detail, "expects %zu bytes and gets %" PRIu64 " from", next->bytes, header->frame.count);
    return calls_mismatch(self, call->latest.number, header->rank, theirs, detail.chars);
  }
  text calls = {0};
  history_quote(&call->log, call->latest.number, QUOTED_CALLS, &calls);
  return FAIL_ABOUT(COT_MISMATCH, COT_CAUSE_CALLS_DIFFER, header->rank, self->rank,
                    "rank %d and rank %d made different calls before call %" PRIu64 "; rank %d had called %s",
                    header->rank, self->rank, call->latest.number, self->rank, calls.chars);
}

// ---- Moving data.

static uint64_t weight(size_t bytes) { return sizeof(packet) + bytes; }

// `data` is NULL if it has gone straight to its place.
static void use(net_group *self, int rank, const char *data, size_t bytes) {
  plan_received(&self->call.plan, data, bytes);
  self->call.moved++;
  net_member *peer = &self->members[rank];
  uint64_t credits = peer->used / QUANTUM_BYTES;
  peer->used += weight(bytes);
  if (peer->used / QUANTUM_BYTES > credits)
    net_group_tell(self, rank, (frame_header){.kind = PACKET_CREDIT}, NULL);
}

// The receive that wants that rank's next packet now, or NULL.
static const plan_move *receive_from(net_group *self, int rank) {
  const plan_move *next = self->call.running ? plan_receiving_from(&self->call.plan, rank) : NULL;
  return next && next->peer == rank ? next : NULL;
}

char *calls_place(net_group *self, int rank, const packet_header *header) {
  const plan_move *next =
      header->frame.bytes && !self->members[rank].early.first ? receive_from(self, rank) : NULL;
  return next && !next->from && is_expected(self, next, header) ? next->to + next->moved : NULL;
}

// A sender whose window is full waits until its packets are used, and others may be waiting for that sender.
static const plan_move *receive_with_backlog(net_group *self) {
  net_plan *plan = &self->call.plan;
  const plan_move *next = plan_receiving(plan);
  for (size_t i = plan->receives.done; plan->any_order && self->call.early_count && i < plan->receives.count;
       i++) {
    int peer = plan->receives.moves[i].peer;
    if (self->members[peer].early.first) return plan_receiving_from(plan, peer);
  }
  return next;
}

// `next` may be NULL, or have no packet waiting.
static cot_status use_early(net_group *self, const plan_move *next) {
  packet *early = next ? packet_of(queue_pop(&self->members[next->peer].early)) : NULL;
  if (!early) return COT_OK;
  self->call.early_count--;
  cot_status status =
      is_expected(self, next, &early->header) ? COT_OK : explain_unexpected(self, next, &early->header);
  if (status == COT_OK) use(self, next->peer, early->data, early->header.frame.bytes);
  packet_free(early);
  return status;
}

cot_status calls_receive(net_group *self, int rank, const packet_header *header, packet *kept) {
  if (header->frame.kind == PACKET_CREDIT) {
    self->members[rank].credits++;
    packet_free(kept);
    return COT_OK;
  }
  if (!kept) {
    // Another peer's packet may have changed the order while this one was coming in.
    plan_receiving_from(&self->call.plan, rank);
    use(self, rank, NULL, header->frame.bytes);
    return COT_OK;
  }
  queue_push(&self->members[rank].early, &kept->node);
  self->call.early_count++;
  TRY(check_arrival(self, header));
  // At once, so that the packet that follows it can go straight to its place.
  for (const plan_move *next; self->members[rank].early.first && (next = receive_from(self, rank));)
    TRY(use_early(self, next));
  return COT_OK;
}

// Returns the weight of what it has sent.
static size_t send_piece(net_group *self) {
  call_state *call = &self->call;
  plan_move *next = (plan_move *)plan_sending(&call->plan);
  if (!next) return 0;
  net_member *peer = &self->members[next->peer];
  if (peer->sent - peer->credits * QUANTUM_BYTES >= WINDOW_BYTES || peer->reported != MEMBER_PRESENT ||
      !net_group_has_room(self, next->peer))
    return 0;
  size_t at = next->moved;
  size_t bytes = min_size(next->bytes - at, PACKET_BYTES);
  packet_header header = {.frame = {.bytes = (uint32_t)bytes, .kind = PACKET_DATA, .count = next->bytes},
                          .chain = call->chain,
                          .words = {call->latest.number, call->latest.count, call->latest.kind}};
  // Asking later would find a peer that has left the call, and that answers only after its thread's nap.
  bool last = at + bytes == next->bytes &&
              (call->plan.sends.done + 1 == call->plan.sends.count || next[1].peer != next->peer);
  next->mark = net_group_send(self, next->peer, header, bytes ? next->from + at : NULL,
                              net_group_mode(next->bytes, last));
  peer->sent += weight(bytes);
  plan_sent(&call->plan, bytes);
  call->moved++;
  return weight(bytes);
}

// Asking may cost a system call or a packet, so it waits until the answer is needed.
static void release_sends(net_group *self) {
  net_plan *plan = &self->call.plan;
  size_t needed =
      plan->receives.done < plan->receives.count ? plan->receives.moves[plan->receives.done].after : 0;
  if (plan->sends.done == plan->sends.count) needed = plan->sends.count;
  for (; plan->released < min_size(needed, plan->sends.done); plan->released++) {
    const plan_move *send = &plan->sends.moves[plan->released];
    if (!net_group_sent(self, send->peer, send->mark)) break;
  }
}

cot_status calls_advance(net_group *self, bool *moved) {
  call_state *call = &self->call;
  if (!call->running) return COT_OK;
  net_plan *plan = &call->plan;
  size_t steps = call->moved + plan->receives.done + plan->released;
  // About a packet each way, so that sending and receiving take turns while their data is in the cache.
  for (size_t sent = 0, more; sent < PACKET_BYTES && (more = send_piece(self));) sent += more;
  release_sends(self);
  TRY(use_early(self, receive_with_backlog(self)));
  plan_receiving(plan);
  call->running = !plan_done(plan);
  *moved |= !call->running || steps != call->moved + plan->receives.done + plan->released;
  return COT_OK;
}

int calls_awaited_source(net_group *self) {
  const plan_move *next = self->call.running ? plan_receiving(&self->call.plan) : NULL;
  return next && !self->members[next->peer].early.first ? next->peer : COT_NO_RANK;
}

int calls_awaited(net_group *self) {
  const net_plan *plan = &self->call.plan;
  int source = calls_awaited_source(self);
  if (source != COT_NO_RANK || !self->call.running) return source;
  const plan_move *next = plan_sending(plan);
  if (!next && plan->released < plan->sends.done) next = &plan->sends.moves[plan->released];
  return next ? next->peer : COT_NO_RANK;
}

// ---- A call, as its caller sees it.

cot_status calls_begin(net_group *self, const call_signature *signature) {
  TRY(net_group_status(self));
  call_state *call = &self->call;
  network_lock();
  history_begin(&call->log, signature);
  call->latest = *signature;
  call->finished = false;
  call->chain = (uint32_t)digest_add(digest_add(digest_add(call->chain, signature->number), signature->count),
                                     signature->kind);
  cot_status status = check_early(self);
  if (status != COT_OK) status = net_group_fail(self, status);
  network_unlock();
  return status;
}

cot_status calls_end(net_group *self, cot_status status) {
  call_state *call = &self->call;
  network_lock();
  call->running = false;
  call->finished = true;
  history_finish(&call->log, call->latest.number);
  if (status == COT_OK) status = check_early(self);
  if (status != COT_OK) {
    // A failure that has reached this rank from another stays as it is.
    if (net_group_status(self) == COT_OK) failure_note_call(call->latest.number);
    status = net_group_fail(self, status);
    network_recall(&self->context);
  }
  network_unlock();
  return status;
}

void calls_launch(net_group *self, bool loose) {
  call_state *call = &self->call;
  network_lock();
  for (size_t i = 0; loose && i < call->plan.sends.count; i++)
    self->members[call->plan.sends.moves[i].peer].unflushed = true;
  call->running = true;
  cot_status status = net_group_stopped(self) ? COT_OK : calls_advance(self, &(bool){false});
  if (status != COT_OK) IGNORE(net_group_fail(self, status));
  if (call->running) network_keep_busy(&self->context);
  network_unlock();
}

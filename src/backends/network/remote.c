// Put, get and signals on the network, as their caller sees them.
#include <string.h>

#include "backends/network/regions.h"
#include "backends/signals.h"

enum { MOST_PIECES = 4, MOST_ASKED_BYTES = MOST_PIECES * PACKET_BYTES, RMA_FROM_BYTES = 64 << 10 };

// A put or a get under way.
typedef struct {
  queue_node node;
  const remote_access *access;
  packet_header place, signal;
  size_t offset;         // in the region
  size_t started, done;  // bytes; a put in packets counts only the first
  bool signalled, over;
  uint64_t mark;

  bool by_rma;
  uint64_t after_flushes;
  rma_operation *operations[MOST_PIECES];
} remote_request;

static void take_got(net_group *self, const frame_header *frame, const char *data) {
  for (queue_node *node = self->requests.first; node; node = queue_next(&self->requests, node)) {
    remote_request *get = QUEUE_ITEM(node, remote_request, node);
    if (get->place.frame.ticket != frame->ticket || get->access->kind != ACCESS_GET ||
        frame->bytes > get->started - get->done)
      continue;
    memcpy(get->access->dst + get->done, data, frame->bytes);
    get->done += frame->bytes;
  }
}

cot_status remote_receive(net_group *self, int rank, const packet_header *header, const char *data) {
  packet_kind kind = header->frame.kind;
  if (kind == PACKET_GOT) take_got(self, &header->frame, data);
  if (kind == PACKET_FLUSH) net_group_tell(self, rank, (frame_header){.kind = PACKET_FLUSHED}, NULL);
  if (kind == PACKET_FLUSHED) self->members[rank].flushes_answered++;
  return regions_receive(self, rank, header, data);
}

static void ask_flush(net_group *self, int rank) {
  self->members[rank].unflushed = false;
  self->members[rank].flushes_asked++;
  net_group_tell(self, rank, (frame_header){.kind = PACKET_FLUSH}, NULL);
}

// ---- Long puts and gets on an RDMA fabric. Signals always go as packets: UCX's atomics wake no sleeping
// target, and after a broken connection nobody could tell whether an addition had been made.

// The key, and the landing of earlier packets that a put or a get must not overtake, take one round trip.
static void prepare_rma(net_group *self, remote_request *request) {
  int rank = request->access->peer;
  bool asks = regions_ask_key(self, rank, &request->place);
  if (!asks && !regions_key(self, rank, &request->place)) return;
  if (asks || self->members[rank].unflushed) ask_flush(self, rank);
  request->after_flushes = self->members[rank].flushes_asked;
  request->by_rma = true;
}

static rma_operation **operation_at(remote_request *request, size_t at) {
  return &request->operations[at / PACKET_BYTES % MOST_PIECES];
}

static void release_operations(remote_request *request) {
  for (size_t i = 0; i < MOST_PIECES; i++) rma_release(request->operations[i]);
  memset(request->operations, 0, sizeof request->operations);
}

// Returns false if it cannot go on.
static bool advance_rma(net_group *self, remote_request *request) {
  const remote_access *access = request->access;
  const net_member *peer = &self->members[access->peer];
  bool puts = access->kind == ACCESS_PUT;
  if (peer->reported == MEMBER_LEFT) return false;
  if (peer->flushes_answered < request->after_flushes) return true;
  for (size_t at = request->done; at < request->started; at += PACKET_BYTES) {
    rma_operation **piece = operation_at(request, at);
    rma_state state = *piece ? rma_test(*piece, puts ? NULL : access->dst + at) : RMA_DONE;
    if (state == RMA_FAILED) return false;
    if (state == RMA_PENDING) continue;
    rma_release(*piece);
    *piece = NULL;
    if (at == request->done) request->done = min_size(at + PACKET_BYTES, access->bytes);
  }
  size_t at = request->started;
  if (at == access->bytes || at - request->done == MOST_ASKED_BYTES) return true;
  const rma_key *key = regions_key(self, access->peer, &request->place);
  size_t bytes = min_size(access->bytes - at, PACKET_BYTES);
  rma_operation **piece = operation_at(request, at);
  if (key)
    *piece = rma_start(self->context.net, peer->network_rank, key, request->offset + at,
                       puts ? access->src + at : NULL, bytes);
  if (*piece) request->started += bytes;
  return *piece;
}

// ---- Puts and gets.

// Returns whether it is over.
static bool advance_request(net_group *self, remote_request *request) {
  const remote_access *access = request->access;
  bool puts = access->kind == ACCESS_PUT;
  if (request->by_rma && !advance_rma(self, request)) {
    release_operations(request);
    if (request->started > request->done) regions_give_up_key(self, access->peer, &request->place);
    request->started = request->done;
    request->by_rma = false;
  }
  if (request->by_rma && (request->done < access->bytes || !access->signal))
    return request->done == access->bytes;
  if (request->started < access->bytes &&
      (puts ? net_group_has_room(self, access->peer) : request->started - request->done < MOST_ASKED_BYTES)) {
    size_t bytes = request->place.frame.count = min_size(access->bytes - request->started, PACKET_BYTES);
    request->place.frame.bytes = puts ? (uint32_t)bytes : 0;
    request->place.words[WORD_OFFSET] = request->offset + request->started;
    request->mark = net_group_send(self, access->peer, request->place,
                                   puts ? access->src + request->started : NULL, SEND_COPY);
    request->started += bytes;
  }
  if (!puts) return request->done == access->bytes;
  if (request->started < access->bytes) return self->members[access->peer].reported == MEMBER_LEFT;
  if (access->signal && !request->signalled)
    request->mark = net_group_send(self, access->peer, request->signal, NULL, SEND_COPY);
  request->signalled = self->members[access->peer].unflushed = true;
  // A put that nobody is left to read is not an error.
  return net_group_sent(self, access->peer, request->mark) ||
         self->members[access->peer].reported == MEMBER_LEFT;
}

void remote_advance(net_group *self, bool *moved) {
  for (queue_node *node = self->requests.first; node; node = queue_next(&self->requests, node)) {
    remote_request *request = QUEUE_ITEM(node, remote_request, node);
    if (request->over) continue;
    size_t before = request->started + request->done;
    request->over = advance_request(self, request);
    *moved |= request->over || request->started + request->done != before;
  }
}

static bool request_over(net_group *self, void *context) {
  return (void)self, ((remote_request *)context)->over;
}

static int request_source(net_group *self, void *context) {
  return (void)self, ((remote_request *)context)->access->peer;
}

static uint64_t request_progress(net_group *self, void *context) {
  const remote_request *request = context;
  return (void)self, request->started + request->done;
}

static cot_status request_check(net_group *self, void *context) {
  const remote_access *access = ((remote_request *)context)->access;
  net_stalls_follow(self, access->peer);
  if (fates_check_rank(self, access->peer) == COT_OK) return COT_OK;
  return FAIL_WITHIN(COT_PEER_LOST, "%s on rank %d", access->kind == ACCESS_PUT ? "put" : "get", self->rank);
}

static void request_describe(net_group *self, void *context, text *out) {
  const remote_access *access = ((remote_request *)context)->access;
  text_append(out, "%s(%zu bytes)", access->kind == ACCESS_PUT ? "put" : "get", access->bytes);
  net_stalls_describe_source(self, access->peer, out);
}

static cot_status run_request(net_group *self, const remote_access *access) {
  static const net_wait_kind for_request = {.over = request_over,
                                            .source = request_source,
                                            .check = request_check,
                                            .progress = request_progress,
                                            .describe = request_describe};
  bool puts = access->kind == ACCESS_PUT;
  network_lock();
  remote_request request = {
      .access = access,
      .place = regions_name_place(self, puts ? PACKET_PUT : PACKET_GET, puts ? access->dst : access->src),
      .signal = regions_name_place(self, PACKET_SIGNAL, access->signal)};
  request.place.frame.ticket = self->request_tickets++;
  request.signal.frame.variant = (uint8_t)access->op;
  request.signal.words[WORD_VALUE] = access->value;
  request.offset = request.place.words[WORD_OFFSET];
  if (access->bytes >= RMA_FROM_BYTES && rma_enabled(self->context.net)) prepare_rma(self, &request);
  bool over = advance_request(self, &request);
  if (!over) {
    queue_push(&self->requests, &request.node);
    network_keep_busy(&self->context);
  }
  network_unlock();
  if (over) return COT_OK;
  cot_status status = net_await(self, &for_request, &request, NULL);
  network_lock();
  queue_remove(&self->requests, &request.node);
  release_operations(&request);
  network_unlock();
  return status;
}

// ---- Flushing.

static int first_unflushed(const net_group *self) {
  for (int rank = 0; rank < self->size; rank++) {
    const net_member *peer = &self->members[rank];
    if (peer->flushes_answered < peer->flushes_asked && peer->reported != MEMBER_LEFT) return rank;
  }
  return COT_NO_RANK;
}

static bool flush_over(net_group *self, void *context) {
  return (void)context, first_unflushed(self) == COT_NO_RANK;
}

static int flush_source(net_group *self, void *context) { return (void)context, first_unflushed(self); }

static cot_status flush_check(net_group *self, void *context) {
  net_stalls_follow(self, first_unflushed(self));
  return (void)context, fates_check_rank(self, first_unflushed(self));
}

static void flush_describe(net_group *self, void *context, text *out) {
  text_append(out, "completing earlier work");
  if (!flush_over(self, context)) net_stalls_describe_source(self, first_unflushed(self), out);
}

cot_status remote_flush(net_group *self, const collective *limits) {
  static const net_wait_kind for_answers = {
      .over = flush_over, .source = flush_source, .check = flush_check, .describe = flush_describe};
  network_lock();
  for (int rank = 0; rank < self->size; rank++) {
    if (self->members[rank].unflushed) ask_flush(self, rank);
  }
  bool over = flush_over(self, NULL);
  network_unlock();
  return over ? COT_OK : net_await(self, &for_answers, NULL, limits);
}

// ---- Waiting for a signal.

static uint64_t signal_value(net_group *self, void *context) {
  return (void)self, atomic_load_explicit((_Atomic uint64_t *)((const remote_access *)context)->signal,
                                          memory_order_acquire);
}

static bool signal_met(net_group *self, void *context) {
  return access_satisfied(context, signal_value(self, context));
}

static int signal_source(net_group *self, void *context) {
  int peer = ((const remote_access *)context)->peer;
  return peer == self->rank ? COT_NO_RANK : peer;
}

static cot_status signal_check(net_group *self, void *context) {
  net_stalls_follow(self, signal_source(self, context));
  if (fates_check_source(self, ((const remote_access *)context)->peer) == COT_OK) return COT_OK;
  text name = {0};
  signal_describe_wait(context, signal_value(self, context), &name);
  return FAIL_WITHIN(COT_PEER_LOST, "%s on rank %d", name.chars, self->rank);
}

static void signal_describe(net_group *self, void *context, text *out) {
  signal_describe_wait(context, signal_value(self, context), out);
  net_stalls_describe_source(self, ((const remote_access *)context)->peer, out);
}

cot_status remote_run(net_group *self, const remote_access *access) {
  static const net_wait_kind for_signal = {.over = signal_met,
                                           .source = signal_source,
                                           .check = signal_check,
                                           .progress = signal_value,
                                           .describe = signal_describe};
  cot_status status = access->kind == ACCESS_QUIET  ? remote_flush(self, NULL)
                      : access->kind == ACCESS_WAIT ? net_await(self, &for_signal, (void *)access, NULL)
                                                    : run_request(self, access);
  if (status == COT_OK) return COT_OK;
  network_lock();
  status = net_group_fail(self, status);
  network_unlock();
  return status;
}

// Put, get and signals on the network. A packet's words are a region, an offset in it, and a signal's value.
#include <stdlib.h>
#include <string.h>

#include "backends/network/net_group.h"
#include "backends/signals.h"

enum { MOST_ASKED_BYTES = 4 * PACKET_BYTES };
enum { WORD_REGION, WORD_OFFSET, WORD_VALUE };

// This rank's part of one cot_alloc, which peers name by the number of that call.
typedef struct {
  queue_node node;
  uint64_t number;
  char *base;
  size_t bytes;
  uint64_t allocation;  // as in mapping_parts, since another may come to lie at the same address
} remote_region;

// A put or a get under way.
typedef struct {
  queue_node node;
  const remote_access *access;
  packet_header place, signal;
  size_t started, got;  // bytes
  bool signalled, over;
  uint64_t mark;
} remote_request;

static remote_region *region_of(const queue_node *node) { return QUEUE_ITEM(node, remote_region, node); }

// A reference that keeps the region mapped, or NULL if this rank has freed it.
static mapping *pin(net_group *self, const remote_region *region) {
  mapping *map = mapping_with_parts_at(region->base);
  if (map && map->parts.allocation == region->allocation &&
      mapping_holder(map, self->neighbours->group->rank))
    return map;
  mapping_release(map);
  return NULL;
}

static void drop(net_group *self, remote_region *region) {
  queue_remove(&self->regions, &region->node);
  free(region);
}

void remote_free(net_group *self) {
  while (self->regions.first) drop(self, region_of(self->regions.first));
}

cot_status remote_expose(net_group *self, uint64_t number, void *memory, size_t bytes) {
  remote_region *region = malloc(sizeof *region);
  if (!region) return FAIL(COT_OUT_OF_MEMORY, "no memory to record an allocation");
  mapping *map = mapping_with_parts_at(memory);
  *region =
      (remote_region){.number = number, .base = memory, .bytes = bytes, .allocation = map->parts.allocation};
  mapping_release(map);
  network_lock();
  for (queue_node *node = self->regions.first, *next; node; node = next) {
    next = queue_next(&self->regions, node);
    map = pin(self, region_of(node));
    if (!map) drop(self, region_of(node));
    mapping_release(map);
  }
  queue_push(&self->regions, &region->node);
  network_unlock();
  return COT_OK;
}

static packet_header name_place(const net_group *self, packet_kind kind, const void *address) {
  for (const queue_node *node = self->regions.first; node; node = queue_next(&self->regions, node)) {
    uint64_t offset = (uintptr_t)address - (uintptr_t)region_of(node)->base;
    if (offset < region_of(node)->bytes)
      return (packet_header){.frame.kind = kind, .words = {region_of(node)->number, offset}};
  }
  return (packet_header){.frame.kind = kind};
}

// NULL if the memory has been freed. Otherwise the caller releases `*pinned`.
static char *find_place(net_group *self, const packet_header *header, size_t bytes, mapping **pinned) {
  const queue_node *node = self->regions.first;
  while (node && region_of(node)->number != header->words[WORD_REGION])
    node = queue_next(&self->regions, node);
  const remote_region *region = region_of(node);
  uint64_t offset = header->words[WORD_OFFSET];
  bool fits = region && offset <= region->bytes && bytes <= region->bytes - offset;
  return fits && (*pinned = pin(self, region)) ? region->base + offset : NULL;
}

static cot_status answer_get(net_group *self, int rank, const packet_header *header, mapping **pinned) {
  size_t bytes = header->frame.count;
  const char *place = bytes <= PACKET_BYTES ? find_place(self, header, bytes, pinned) : NULL;
  if (!place)
    return FAIL(COT_INVALID_ARGUMENT, "rank %d gets from memory that rank %d has freed", rank, self->rank);
  net_group_tell(self, rank,
                 (frame_header){.bytes = (uint32_t)bytes, .kind = PACKET_GOT, .ticket = header->frame.ticket},
                 place);
  return COT_OK;
}

static void take_got(net_group *self, const frame_header *frame, const char *data) {
  for (queue_node *node = self->requests.first; node; node = queue_next(&self->requests, node)) {
    remote_request *get = QUEUE_ITEM(node, remote_request, node);
    if (get->place.frame.ticket != frame->ticket || get->access->kind != ACCESS_GET ||
        frame->bytes > get->started - get->got)
      continue;
    memcpy(get->access->dst + get->got, data, frame->bytes);
    get->got += frame->bytes;
  }
}

static void take_signal(net_group *self, const packet_header *header, mapping **pinned) {
  bool aligned = header->words[WORD_OFFSET] % sizeof(uint64_t) == 0;
  _Atomic uint64_t *signal =
      aligned ? (_Atomic uint64_t *)find_place(self, header, sizeof *signal, pinned) : NULL;
  // These pair with the acquire in signal_value.
  if (signal && header->frame.variant == COT_SIGNAL_SET)
    atomic_store_explicit(signal, header->words[WORD_VALUE], memory_order_release);
  if (signal && header->frame.variant == COT_SIGNAL_ADD)
    atomic_fetch_add_explicit(signal, header->words[WORD_VALUE], memory_order_release);
}

cot_status remote_receive(net_group *self, int rank, const packet_header *header, const char *data) {
  packet_kind kind = header->frame.kind;
  mapping *pinned = NULL;
  cot_status status = kind == PACKET_GET ? answer_get(self, rank, header, &pinned) : COT_OK;
  if (kind == PACKET_GOT) take_got(self, &header->frame, data);
  if (kind == PACKET_SIGNAL) take_signal(self, header, &pinned);
  if (kind == PACKET_FLUSH) net_group_tell(self, rank, (frame_header){.kind = PACKET_FLUSHED}, NULL);
  if (kind == PACKET_FLUSHED) self->members[rank].flushes_answered++;
  char *place = kind == PACKET_PUT ? find_place(self, header, header->frame.bytes, &pinned) : NULL;
  if (place) memcpy(place, data, header->frame.bytes);
  mapping_release(pinned);
  return status;
}

// ---- Puts and gets.

// Returns whether it is over.
static bool advance_request(net_group *self, remote_request *request) {
  const remote_access *access = request->access;
  bool puts = access->kind == ACCESS_PUT;
  if (request->started < access->bytes &&
      (puts ? net_group_has_room(self, access->peer) : request->started - request->got < MOST_ASKED_BYTES)) {
    size_t bytes = request->place.frame.count = min_size(access->bytes - request->started, PACKET_BYTES);
    request->place.frame.bytes = puts ? (uint32_t)bytes : 0;
    request->mark = net_group_send(self, access->peer, request->place,
                                   puts ? access->src + request->started : NULL, SEND_COPY);
    request->place.words[WORD_OFFSET] += bytes;
    request->started += bytes;
  }
  if (!puts) return request->got == access->bytes;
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
    size_t before = request->started;
    request->over = advance_request(self, request);
    *moved |= request->over || request->started != before;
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
  return (void)self, request->started + request->got;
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
      .place = name_place(self, puts ? PACKET_PUT : PACKET_GET, puts ? access->dst : access->src),
      .signal = name_place(self, PACKET_SIGNAL, access->signal)};
  request.place.frame.ticket = self->request_tickets++;
  request.signal.frame.variant = (uint8_t)access->op;
  request.signal.words[WORD_VALUE] = access->value;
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
    net_member *peer = &self->members[rank];
    if (!peer->unflushed) continue;
    peer->unflushed = false;
    peer->flushes_asked++;
    net_group_tell(self, rank, (frame_header){.kind = PACKET_FLUSH}, NULL);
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

#include <stdlib.h>
#include <string.h>

#include "backends/signals.h"
#include "backends/ucx/party.h"

enum { MOST_ASKED_BYTES = 4 * FRAME_BYTES };

// A put or a get under way.
struct remote_errand {
  remote_errand *next;
  const remote_access *access;
  frame_header place, signal;
  size_t started, got;  // bytes
  bool signalled;
  uint64_t last_frame;
};

static bool freed(party *self, const remote_region *region) {
  endpoint *local = atomic_load(&self->local);
  void *address = NULL;
  error_guard guard;
  error_guard_begin(&guard);
  cot_status status = local->backend->locate(local, "memory", region->base, 0, self->local_rank, &address);
  error_guard_end(&guard, COT_OK);
  return status != COT_OK;
}

static void drop(remote_region **at) {
  remote_region *region = *at;
  *at = region->next;
  mapping_release(region->pinned);
  free(region);
}

void remote_free(party *self) {
  while (self->remote.regions) drop(&self->remote.regions);
}

cot_status remote_expose(party *self, uint64_t number, void *memory, size_t bytes) {
  remote_region *region = malloc(sizeof *region);
  if (!region) return FAIL(COT_OUT_OF_MEMORY, "no memory to record an allocation");
  hub_lock(self->hub);
  for (remote_region **at = &self->remote.regions; *at;) {
    if (freed(self, *at)) {
      drop(at);
    } else {
      at = &(*at)->next;
    }
  }
  *region = (remote_region){self->remote.regions, number, memory, bytes, mapping_containing(memory, 1)};
  self->remote.regions = region;
  hub_unlock(self->hub);
  return COT_OK;
}

static frame_header name_place(const party *self, frame_kind kind, const void *address) {
  frame_header header = {.kind = kind};
  for (const remote_region *region = self->remote.regions; region && !header.region; region = region->next) {
    header.offset = (uintptr_t)address - (uintptr_t)region->base;
    if (header.offset < region->bytes) header.region = region->number;
  }
  return header;
}

// NULL if the memory has been freed.
static char *find_place(party *self, const frame_header *header, size_t bytes) {
  const remote_region *region = self->remote.regions;
  while (region && region->number != header->region) region = region->next;
  bool fits = region && header->offset <= region->bytes && bytes <= region->bytes - header->offset;
  return fits && !freed(self, region) ? region->base + header->offset : NULL;
}

static cot_status answer_get(party *self, const frame_header *header) {
  const char *place = header->count <= FRAME_BYTES ? find_place(self, header, header->count) : NULL;
  if (!place)
    return FAIL(COT_INVALID_ARGUMENT, "rank %d gets from memory that rank %d has freed", header->rank,
                self->rank);
  party_send(self, header->rank, (frame_header){.kind = FRAME_GOT, .ticket = header->ticket}, place,
             header->count);
  return COT_OK;
}

cot_status remote_receive(party *self, const frame_header *header, const char *data, size_t bytes) {
  if (header->kind == FRAME_GET) return answer_get(self, header);
  if (header->kind == FRAME_FLUSH)
    party_send(self, header->rank, (frame_header){.kind = FRAME_FLUSHED}, NULL, 0);
  if (header->kind == FRAME_FLUSHED) self->peers[header->rank].flushes_answered++;
  for (remote_errand *get = self->remote.errands; get && header->kind == FRAME_GOT; get = get->next) {
    if (get->place.ticket != header->ticket || bytes > get->started - get->got) continue;
    memcpy(get->access->dst + get->got, data, bytes);
    get->got += bytes;
  }
  bool signals = header->kind == FRAME_SIGNAL && header->offset % sizeof(uint64_t) == 0;
  char *place = signals || header->kind == FRAME_PUT
                    ? find_place(self, header, signals ? sizeof(uint64_t) : bytes)
                    : NULL;
  if (place && !signals) memcpy(place, data, bytes);
  // These pair with the acquire in signal_value.
  if (place && signals && header->variant == COT_SIGNAL_SET)
    atomic_store_explicit((_Atomic uint64_t *)place, header->value, memory_order_release);
  if (place && signals && header->variant == COT_SIGNAL_ADD)
    atomic_fetch_add_explicit((_Atomic uint64_t *)place, header->value, memory_order_release);
  return COT_OK;
}

// ---- Puts and gets. Asking whether one is over also moves it along.

static bool errand_over(party *self, void *context) {
  remote_errand *errand = context;
  const remote_access *access = errand->access;
  bool puts = access->kind == ACCESS_PUT;
  while (errand->started < access->bytes &&
         (puts ? party_room(self, access->peer) > 0 : errand->started - errand->got < MOST_ASKED_BYTES)) {
    size_t bytes = errand->place.count = min_size(access->bytes - errand->started, FRAME_BYTES);
    errand->last_frame = party_send(self, access->peer, errand->place,
                                    puts ? access->src + errand->started : NULL, puts ? bytes : 0);
    errand->place.offset += bytes;
    errand->started += bytes;
  }
  if (!puts) return errand->got == access->bytes;
  if (errand->started < access->bytes) return false;
  if (access->signal && !errand->signalled)
    errand->last_frame = party_send(self, access->peer, errand->signal, NULL, 0);
  errand->signalled = true;
  self->peers[access->peer].unflushed = true;
  // A put that nobody is left to read is not an error.
  return party_sent(self, access->peer, errand->last_frame) || self->peers[access->peer].left;
}

static uint64_t errand_progress(party *self, void *context) {
  const remote_errand *errand = context;
  return (void)self, errand->started + errand->got;
}

static cot_status errand_check(party *self, void *context) {
  const remote_access *access = ((remote_errand *)context)->access;
  if (party_check_source(self, access->peer) == COT_OK) return COT_OK;
  return FAIL(COT_PEER_LOST, "%s on rank %d: %s", access->kind == ACCESS_PUT ? "put" : "get", self->rank,
              cot_last_error());
}

static void errand_describe(party *self, void *context, text *out) {
  const remote_access *access = ((remote_errand *)context)->access;
  text_append(out, "%s(%zu bytes)", access->kind == ACCESS_PUT ? "put" : "get", access->bytes);
  party_describe_source(self, access->peer, out);
}

static cot_status run_errand(party *self, const remote_access *access) {
  static const party_wait_kind for_errand = {
      .over = errand_over, .check = errand_check, .progress = errand_progress, .describe = errand_describe};
  bool puts = access->kind == ACCESS_PUT;
  hub_lock(self->hub);
  remote_errand errand = {
      .next = self->remote.errands,
      .access = access,
      .place = name_place(self, puts ? FRAME_PUT : FRAME_GET, puts ? access->dst : access->src),
      .signal = name_place(self, FRAME_SIGNAL, access->signal)};
  errand.place.ticket = self->remote.tickets++;
  errand.signal.variant = (uint8_t)access->op;
  errand.signal.value = access->value;
  self->remote.errands = &errand;
  hub_unlock(self->hub);
  cot_status status = party_await(self, &for_errand, &errand, self->timeout);
  hub_lock(self->hub);
  remote_errand **at = &self->remote.errands;
  while (*at != &errand) at = &(*at)->next;
  *at = errand.next;
  hub_unlock(self->hub);
  return status;
}

// ---- Flushing.

static int first_unflushed(const party *self) {
  for (int rank = 0; rank < self->size; rank++) {
    const party_peer *peer = &self->peers[rank];
    if (peer->flushes_answered < peer->flushes_asked && !peer->left) return rank;
  }
  return COT_NO_RANK;
}

static bool flush_over(party *self, void *context) {
  return (void)context, first_unflushed(self) == COT_NO_RANK;
}

static cot_status flush_check(party *self, void *context) {
  return (void)context, party_check_source(self, first_unflushed(self));
}

static void flush_describe(party *self, void *context, text *out) {
  text_append(out, "completing earlier work");
  if (!flush_over(self, context)) party_describe_source(self, first_unflushed(self), out);
}

cot_status remote_flush(party *self, double timeout) {
  static const party_wait_kind for_answers = {
      .over = flush_over, .check = flush_check, .describe = flush_describe};
  hub_lock(self->hub);
  for (int rank = 0; rank < self->size; rank++) {
    party_peer *peer = &self->peers[rank];
    if (!peer->unflushed) continue;
    peer->unflushed = false;
    peer->flushes_asked++;
    party_send(self, rank, (frame_header){.kind = FRAME_FLUSH}, NULL, 0);
  }
  hub_unlock(self->hub);
  return party_await(self, &for_answers, NULL, timeout);
}

// ---- Waiting for a signal.

static uint64_t signal_value(party *self, void *context) {
  return (void)self, atomic_load_explicit((_Atomic uint64_t *)((const remote_access *)context)->signal,
                                          memory_order_acquire);
}

static bool signal_met(party *self, void *context) {
  return access_satisfied(context, signal_value(self, context));
}

static cot_status signal_check(party *self, void *context) {
  if (party_check_source(self, ((const remote_access *)context)->peer) == COT_OK) return COT_OK;
  text name = {0};
  signal_describe_wait(context, signal_value(self, context), &name);
  return FAIL(COT_PEER_LOST, "%s on rank %d: %s", name.chars, self->rank, cot_last_error());
}

static void signal_describe(party *self, void *context, text *out) {
  signal_describe_wait(context, signal_value(self, context), out);
  party_describe_source(self, ((const remote_access *)context)->peer, out);
}

cot_status remote_run(party *self, const remote_access *access) {
  static const party_wait_kind for_signal = {
      .over = signal_met, .check = signal_check, .progress = signal_value, .describe = signal_describe};
  cot_status status = access->kind == ACCESS_QUIET ? remote_flush(self, self->timeout)
                      : access->kind == ACCESS_WAIT
                          ? party_await(self, &for_signal, (void *)access, self->timeout)
                          : run_errand(self, access);
  return status == COT_OK ? COT_OK : party_fail(self, status);
}

#include "backends/network/regions.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  bool asked;
  rma_key *key;
} peer_key;

// This rank's part of one cot_alloc, which peers name by the number of that call.
typedef struct {
  queue_node node;
  uint64_t number;
  char *base;
  size_t bytes;
  uint64_t allocation;  // as in mapping_parts, since another may come to lie at the same address
  peer_key *keys;       // of the other ranks' parts, by rank; NULL until the first
} remote_region;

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
  for (int rank = 0; region->keys && rank < self->size; rank++) free(region->keys[rank].key);
  free(region->keys);
  free(region);
}

void regions_free(net_group *self) {
  while (self->regions.first) drop(self, region_of(self->regions.first));
}

cot_status regions_expose(net_group *self, uint64_t number, void *memory, size_t bytes) {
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

packet_header regions_name_place(const net_group *self, packet_kind kind, const void *address) {
  for (const queue_node *node = self->regions.first; node; node = queue_next(&self->regions, node)) {
    uint64_t offset = (uintptr_t)address - (uintptr_t)region_of(node)->base;
    if (offset < region_of(node)->bytes)
      return (packet_header){.frame.kind = kind, .words = {region_of(node)->number, offset}};
  }
  return (packet_header){.frame.kind = kind};
}

static remote_region *find_region(const net_group *self, const packet_header *place) {
  const queue_node *node = self->regions.first;
  while (node && region_of(node)->number != place->words[WORD_REGION])
    node = queue_next(&self->regions, node);
  return region_of(node);
}

// NULL if the memory has been freed. Otherwise the caller releases `*pinned`.
static char *find_place(net_group *self, const packet_header *header, size_t bytes, mapping **pinned) {
  const remote_region *region = find_region(self, header);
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

// ---- Keys.

static void give_key(net_group *self, int rank, const packet_header *header, mapping **pinned) {
  const remote_region *region = find_region(self, header);
  size_t bytes = 0;
  const rma_key *key =
      region && (*pinned = pin(self, region))
          ? rma_open_window(&self->context, region->number, region->base, region->bytes, &bytes)
          : NULL;
  packet_header answer = {.frame = {.bytes = (uint32_t)bytes, .kind = PACKET_KEY},
                          .words = {header->words[WORD_REGION]}};
  if (key) net_group_send(self, rank, answer, key, SEND_COPY);
}

static peer_key *find_key(const net_group *self, int rank, const packet_header *place) {
  const remote_region *region = find_region(self, place);
  return region && region->keys ? &region->keys[rank] : NULL;
}

// Without memory for a key, packets serve.
static void take_key(net_group *self, int rank, const packet_header *header, const char *data) {
  peer_key *held = find_key(self, rank, header);
  size_t bytes = header->frame.bytes;
  if (held && !held->key && bytes > sizeof(rma_key) && (held->key = malloc(bytes)))
    memcpy(held->key, data, bytes);
}

static void tell_about(net_group *self, int rank, packet_kind kind, const packet_header *place) {
  net_group_send(self, rank, (packet_header){.frame.kind = kind, .words = {place->words[WORD_REGION]}}, NULL,
                 SEND_COPY);
}

bool regions_ask_key(net_group *self, int rank, const packet_header *place) {
  remote_region *region = find_region(self, place);
  if (region && !region->keys) region->keys = calloc((size_t)self->size, sizeof *region->keys);
  peer_key *held = find_key(self, rank, place);
  if (!held || held->asked) return false;
  tell_about(self, rank, PACKET_KEY_WANTED, place);
  return held->asked = true;
}

const rma_key *regions_key(const net_group *self, int rank, const packet_header *place) {
  const peer_key *held = find_key(self, rank, place);
  return held ? held->key : NULL;
}

void regions_give_up_key(net_group *self, int rank, const packet_header *place) {
  if (place->frame.kind == PACKET_PUT) tell_about(self, rank, PACKET_KEY_GIVEN_UP, place);
  peer_key *held = find_key(self, rank, place);
  if (!held) return;
  free(held->key);
  held->key = NULL;
}

cot_status regions_receive(net_group *self, int rank, const packet_header *header, const char *data) {
  packet_kind kind = header->frame.kind;
  mapping *pinned = NULL;
  cot_status status = kind == PACKET_GET ? answer_get(self, rank, header, &pinned) : COT_OK;
  if (kind == PACKET_SIGNAL) take_signal(self, header, &pinned);
  if (kind == PACKET_KEY_WANTED) give_key(self, rank, header, &pinned);
  if (kind == PACKET_KEY) take_key(self, rank, header, data);
  if (kind == PACKET_KEY_GIVEN_UP) rma_close_window(&self->context, header->words[WORD_REGION]);
  char *place = kind == PACKET_PUT ? find_place(self, header, header->frame.bytes, &pinned) : NULL;
  if (place) memcpy(place, data, header->frame.bytes);
  mapping_release(pinned);
  return status;
}

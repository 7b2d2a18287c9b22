#include "backends/ucx/lane.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
  RING_PIECES = 4,
  LEAST_PIECE_BYTES = 2 << 10,
  RINGS_BYTES = 2 << 20,  // what a rank's rings may hold in all, unless their pieces would be too small
};

// Positions count bytes. A record never wraps: it runs on into spare room behind the ring.
//
// All accesses are sequentially consistent. A store of a position releases the records before it to the
// peer's load, and of a sleeper's flag and a waker's position, one side sees the other's.
struct lane_ring {
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t end;
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t start;
  atomic_bool room_wanted;
  alignas(CACHE_LINE_PAIR) char records[];
};

typedef struct {
  frame_header header;
  uint32_t frame_bytes, bytes;
  char data[];
} record;

static size_t record_bytes(size_t data_bytes) { return round_up(sizeof(record) + data_bytes, CACHE_LINE); }

static size_t piece_bytes(int ranks) {
  size_t bytes = COT_EAGER_BYTES;
  while (bytes > LEAST_PIECE_BYTES && bytes * RING_PIECES * (size_t)(ranks - 1) > RINGS_BYTES) bytes /= 2;
  return bytes;
}

// A part starts with its owner's flag, which is followed by a ring from each other rank.
static size_t ring_offset(int ranks, int index) {
  size_t piece = piece_bytes(ranks);
  size_t stride = round_up(sizeof(lane_ring) + RING_PIECES * piece + record_bytes(piece), CACHE_LINE_PAIR);
  return CACHE_LINE_PAIR + (size_t)index * stride;
}

size_t lane_part_bytes(int ranks) { return ring_offset(ranks, ranks - 1); }

lane lane_open(char *const *parts, int ranks, int own, int peer) {
  return (lane){.out = (lane_ring *)(parts[peer] + ring_offset(ranks, own - (own > peer))),
                .in = (lane_ring *)(parts[own] + ring_offset(ranks, peer - (peer > own))),
                .peer_asleep = (atomic_bool *)parts[peer],
                .piece_bytes = piece_bytes(ranks)};
}

void lane_close(lane *self) { free(self->assembly); }

static record *record_at(const lane *self, lane_ring *ring, uint64_t position) {
  return (record *)(ring->records + (position & (RING_PIECES * self->piece_bytes - 1)));
}

static bool fits(const lane *self, uint64_t freed, size_t data_bytes) {
  return atomic_load(&self->out->end) - freed + record_bytes(data_bytes) <= RING_PIECES * self->piece_bytes;
}

static bool find_room(lane *self, size_t data_bytes) {
  if (!fits(self, self->freed, data_bytes)) self->freed = atomic_load(&self->out->start);
  if (fits(self, self->freed, data_bytes)) return true;
  self->starved = true;
  atomic_store(&self->out->room_wanted, true);
  self->freed = atomic_load(&self->out->start);
  return fits(self, self->freed, data_bytes);
}

bool lane_has_room(lane *self) { return find_room(self, self->piece_bytes); }

bool lane_relieved(const lane *self) {
  return self->starved && fits(self, atomic_load(&self->out->start), self->piece_bytes);
}

bool lane_write(lane *self, const frame_header *header, const void *data, size_t bytes) {
  do {
    size_t part = min_size(bytes - self->written, self->piece_bytes);
    if (!find_room(self, part)) return false;
    uint64_t end = atomic_load(&self->out->end);
    record *next = record_at(self, self->out, end);
    *next = (record){*header, (uint32_t)bytes, (uint32_t)part};
    if (part) memcpy(next->data, (const char *)data + self->written, part);
    atomic_store(&self->out->end, end + record_bytes(part));
    self->written += part;
    self->owes_waking = true;
  } while (self->written < bytes);
  self->written = 0;
  return true;
}

const frame_header *lane_peek(const lane *self) {
  uint64_t start = atomic_load(&self->in->start);
  return start == atomic_load(&self->in->end) ? NULL : &record_at(self, self->in, start)->header;
}

static bool assemble(lane *self, const record *next, lane_receiver *receiver, void *context) {
  if (!self->assembly) self->assembly = malloc(sizeof(frame) + next->frame_bytes);
  if (!self->assembly) return false;
  memcpy(self->assembly->data + self->read, next->data, next->bytes);
  self->read += next->bytes;
  if (self->read < next->frame_bytes) return true;
  receiver(context, &next->header, self->assembly->data, self->read);
  free(self->assembly);
  self->assembly = NULL;
  self->read = 0;
  return true;
}

bool lane_read(lane *self, lane_receiver *receiver, void *context) {
  uint64_t start = atomic_load(&self->in->start);
  const record *next = record_at(self, self->in, start);
  if (next->bytes == next->frame_bytes) {
    receiver(context, &next->header, next->data, next->bytes);
  } else if (!assemble(self, next, receiver, context)) {
    return false;
  }
  start += record_bytes(next->bytes);
  atomic_store(&self->in->start, start);
  // The writer asks once, so it is woken only when a whole piece fits.
  if (atomic_load(&self->in->room_wanted) &&
      atomic_load(&self->in->end) - start <= RING_PIECES / 2 * self->piece_bytes)
    self->owes_waking |= atomic_exchange(&self->in->room_wanted, false);
  return true;
}

void lane_fall_asleep(char *own_part) { atomic_store((atomic_bool *)own_part, true); }

bool lane_must_wake(lane *self) {
  bool owed = self->owes_waking;
  self->owes_waking = false;
  return owed && atomic_load(self->peer_asleep) && atomic_exchange(self->peer_asleep, false);
}

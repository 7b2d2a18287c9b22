// A one-way pipe between two ranks: a ring of one-line records,
// and a ring of bytes for what does not fit in them.
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "transport/transport.h"

enum { CHANNEL_RECORDS = 128, RECORD_PAYLOAD_BYTES = 32 };

// Bounce buffers go back and forth between two ranks. Whoever has read one keeps it for its next frame to
// that peer, and so writes into lines that its cache already owns. They are numbered from 1, and
// BOUNCE_FOREIGN marks those that lie in the channel from the peer.
enum {
  NO_BOUNCE = 0,
  MOST_BOUNCES = 4,
  BOUNCE_FOREIGN = 0x80,
  BOUNCE_FROM_BYTES = 512,
  BOUNCE_BYTES = 32 << 10
};

static inline size_t channel_bounces(size_t ring_bytes) {
  return min_size(ring_bytes / 4 / BOUNCE_BYTES, MOST_BOUNCES);
}

// A large ring is faster, but N ranks may come to have N * N of them.
static inline size_t channel_ring_bytes(int size) {
  return size <= 8 ? 512 << 10 : size <= 32 ? 256 << 10 : 64 << 10;
}

// A message goes in pieces, so that its sender's copy and its receiver's overlap. Smaller ones gain nothing.
static inline size_t channel_piece_bytes(size_t message_bytes) {
  return message_bytes <= 64 << 10 ? 16 << 10 : message_bytes <= 256 << 10 ? 32 << 10 : 64 << 10;
}

typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t number;  // from 1; written last
  frame_header header;                          // its route is the bounce buffer that has the data, if any
  char payload[RECORD_PAYLOAD_BYTES];
} channel_record;

_Static_assert(sizeof(channel_record) == CACHE_LINE, "a short message is one cache line");

typedef struct {
  // What the receiver has finished with.
  // It tells only now and then, and the sender asks only when out of room.
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t freed_records;
  _Atomic uint64_t freed_bytes;
  _Atomic uint64_t granted;  // see transport_ops
  alignas(CACHE_LINE_PAIR) channel_record records[CHANNEL_RECORDS];
  char data[];  // the ring, and then the bounce buffers
} channel;

static inline size_t channel_bytes(size_t ring_bytes) {
  return sizeof(channel) + ring_bytes + channel_bounces(ring_bytes) * BOUNCE_BYTES;
}

// One side's view of a channel.
typedef struct {
  channel *shared;
  size_t ring_bytes;                    // a power of two
  uint64_t records, bytes;              // written or read so far
  uint64_t freed_records, freed_bytes;  // as last heard or told
} channel_end;

static inline channel_record *channel_current(const channel_end *end) {
  return &end->shared->records[end->records % CHANNEL_RECORDS];
}

// Where the piece of the current record lies.
static inline char *channel_piece(const channel_end *end, size_t bytes) {
  return bytes <= RECORD_PAYLOAD_BYTES ? channel_current(end)->payload
                                       : end->shared->data + (end->bytes & (end->ring_bytes - 1));
}

static inline void channel_skip(channel_end *end, const frame_header *header) {
  end->records++;
  if (header->bytes > RECORD_PAYLOAD_BYTES && header->route == NO_BOUNCE)
    end->bytes += round_up(header->bytes, CACHE_LINE);
}

static inline bool channel_fits(const channel_end *end, size_t bytes) {
  return end->records - end->freed_records < CHANNEL_RECORDS &&
         end->bytes + bytes - end->freed_bytes <= end->ring_bytes;
}

// Whether the sender may fill the current record. `*bytes` is cut to a quarter of the ring, and at its end.
static inline bool channel_reserve(channel_end *end, size_t *bytes) {
  *bytes =
      min_size(min_size(*bytes, end->ring_bytes / 4), end->ring_bytes - (end->bytes & (end->ring_bytes - 1)));
  if (LIKELY(channel_fits(end, *bytes))) return true;
  // These pair with the releases in channel_consume.
  end->freed_records = atomic_load_explicit(&end->shared->freed_records, memory_order_acquire);
  end->freed_bytes = atomic_load_explicit(&end->shared->freed_bytes, memory_order_acquire);
  return channel_fits(end, *bytes);
}

static inline void channel_publish(channel_end *end, frame_header header) {
  channel_record *written = channel_current(end);
  written->header = header;
  // Pairs with the acquire in channel_peek.
  atomic_store_explicit(&written->number, end->records + 1, memory_order_release);
  channel_skip(end, &header);
}

// The receiver's next record, or NULL.
static inline const channel_record *channel_peek(const channel_end *end) {
  const channel_record *next = channel_current(end);
  return atomic_load_explicit(&next->number, memory_order_acquire) == end->records + 1 ? next : NULL;
}

// For a receiver that waits. Data that does not fit its record then arrives along with that, not after it.
static inline void channel_prefetch(const channel_end *end) {
  __builtin_prefetch(end->shared->data + (end->bytes & (end->ring_bytes - 1)));
}

// Returns whether the sender has been told of new room. A sender that is out of room has more than a quarter
// of a ring outstanding, so it is always told by the time that all has been read.
static inline bool channel_consume(channel_end *end) {
  channel_skip(end, &channel_current(end)->header);
  if (end->records - end->freed_records < CHANNEL_RECORDS / 4 &&
      end->bytes - end->freed_bytes < end->ring_bytes / 4)
    return false;
  // These pair with the acquires in channel_reserve.
  atomic_store_explicit(&end->shared->freed_records, end->freed_records = end->records, memory_order_release);
  atomic_store_explicit(&end->shared->freed_bytes, end->freed_bytes = end->bytes, memory_order_release);
  return true;
}

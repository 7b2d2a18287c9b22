// A one-way pipe between two ranks: a ring of one-line records,
// and a ring of bytes for what does not fit in them.
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "backends/transfer.h"
#include "base/compiler.h"

enum { CHANNEL_RECORDS = 128, RECORD_PAYLOAD_BYTES = 32 };

// Parcels are blocks that go back and forth between two ranks. Whoever has read one keeps it for its next
// piece to that peer, and so writes into lines that it owns, as in staging.h. They are numbered from 1, and
// PARCEL_FOREIGN marks those in the channel from the peer.
enum {
  NO_PARCEL = 0,
  MOST_PARCELS = 4,
  PARCEL_FOREIGN = 0x80,
  PARCEL_FROM_BYTES = 512,
  PARCEL_BYTES = 32 << 10
};

static inline size_t channel_parcels(size_t ring_bytes) {
  return min_size(ring_bytes / 4 / PARCEL_BYTES, MOST_PARCELS);
}

typedef enum {
  RECORD_EAGER,   // opens a message, and carries its first piece
  RECORD_OFFER,   // announces a message too long to be sent before its receive is posted
  RECORD_ACCEPT,  // travels the other way, and asks for the message with that ticket
  RECORD_PIECE,   // continues the open message, or else opens the oldest accepted one
} record_kind;

typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t number;  // from 1; written last
  uint64_t count;
  int32_t tag;
  uint32_t ticket;
  uint32_t piece_bytes;
  uint8_t kind;
  uint8_t dtype;
  uint8_t parcel;  // where the piece is, if not in the record or the ring
  alignas(8) char payload[RECORD_PAYLOAD_BYTES];
} record;

_Static_assert(sizeof(record) == CACHE_LINE, "a short message is one cache line");

typedef struct {
  // What the receiver has finished with.
  // It tells only now and then, and the sender asks only when out of room.
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t freed_records;
  _Atomic uint64_t freed_bytes;
  alignas(CACHE_LINE_PAIR) record records[CHANNEL_RECORDS];
  char data[];  // the ring, and then the parcels
} channel;

static inline size_t channel_bytes(size_t ring_bytes) {
  return sizeof(channel) + ring_bytes + channel_parcels(ring_bytes) * PARCEL_BYTES;
}

// One side's view of a channel.
typedef struct {
  channel *shared;
  size_t ring_bytes;                    // a power of two
  uint64_t records, bytes;              // written or read so far
  uint64_t freed_records, freed_bytes;  // as last heard or told
} channel_end;

static inline record *channel_record(const channel_end *end) {
  return &end->shared->records[end->records % CHANNEL_RECORDS];
}

// Where the piece of the current record lies.
static inline char *channel_piece(const channel_end *end, size_t bytes) {
  return bytes <= RECORD_PAYLOAD_BYTES ? channel_record(end)->payload
                                       : end->shared->data + (end->bytes & (end->ring_bytes - 1));
}

static inline void channel_skip(channel_end *end, size_t piece_bytes, int parcel) {
  end->records++;
  if (piece_bytes > RECORD_PAYLOAD_BYTES && parcel == NO_PARCEL)
    end->bytes += round_up(piece_bytes, CACHE_LINE);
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

static inline void channel_publish(channel_end *end, record_kind kind, size_t piece_bytes, int parcel) {
  record *written = channel_record(end);
  written->kind = (uint8_t)kind;
  written->parcel = (uint8_t)parcel;
  written->piece_bytes = (uint32_t)piece_bytes;
  // Pairs with the acquire in channel_peek.
  atomic_store_explicit(&written->number, end->records + 1, memory_order_release);
  channel_skip(end, piece_bytes, parcel);
}

// The receiver's next record, or NULL.
static inline const record *channel_peek(const channel_end *end) {
  const record *next = channel_record(end);
  return atomic_load_explicit(&next->number, memory_order_acquire) == end->records + 1 ? next : NULL;
}

// Returns whether the sender has been told of new room. A sender that is out of room has more than a quarter
// of a ring outstanding, so it is always told by the time that all has been read.
static inline bool channel_consume(channel_end *end) {
  channel_skip(end, channel_record(end)->piece_bytes, channel_record(end)->parcel);
  if (end->records - end->freed_records < CHANNEL_RECORDS / 4 &&
      end->bytes - end->freed_bytes < end->ring_bytes / 4)
    return false;
  // These pair with the acquires in channel_reserve.
  atomic_store_explicit(&end->shared->freed_records, end->freed_records = end->records, memory_order_release);
  atomic_store_explicit(&end->shared->freed_bytes, end->freed_bytes = end->bytes, memory_order_release);
  return true;
}

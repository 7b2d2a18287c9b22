// What a rank says in one step. It fits one cache line, and a tiny call needs nothing else.
#pragma once

#include "backends/shm/tuning.h"

// What ranks must learn about each other as a whole. Tallies can be merged in any order.
typedef struct {
  uint64_t
      balance;    // summed; permutes and ragged calls put hashes here, of what is sent less what is expected
  uint64_t most;  // the largest counts; it has 48 bits
  uint8_t flags;  // or-ed
} slot_tally;

typedef struct {
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t step;
  call_signature call;
  uint64_t balance;
  union {
    char payload[SLOT_PAYLOAD_BYTES];  // in teams, only PACKED_BYTES of it
    struct {
      union {
        uint64_t answer;
        mapping_key input;  // see direct.c
      };
      uint64_t most : 48;
      uint64_t flags : 8;
      uint64_t input_kind : 8;
    };
  };
} slot;

_Static_assert(offsetof(slot, payload) + SLOT_PAYLOAD_BYTES == CACHE_LINE, "a slot fills one cache line");
_Static_assert(sizeof(mapping_key) == PACKED_BYTES, "a payload in teams leaves the tally alone");

static inline slot_tally slot_read_tally(const slot *from) {
  return (slot_tally){from->balance, from->most, from->flags};
}

static inline void slot_set_tally(slot *to, slot_tally value) {
  to->balance = value.balance;
  to->most = value.most;
  to->flags = value.flags;
}

static inline slot_tally tally_merge(slot_tally a, slot_tally b) {
  return (slot_tally){a.balance + b.balance, max_size(a.most, b.most), a.flags | b.flags};
}

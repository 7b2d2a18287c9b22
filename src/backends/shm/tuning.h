// Every size at which the shared-memory backend changes its ways.
#pragma once

#include "bootstrap/group.h"

// What is left of a slot's first cache line. A second line would cost more than staging does.
enum { SLOT_PAYLOAD_BYTES = 24 };

// In teams, blocks up to this size are packed; larger ones fill enough of the lines that they lie in.
enum { PACKED_BYTES = 16 };

// All ranks derive the same values.
typedef struct {
  int team_size;              // or 0, if every rank reads every slot
  size_t slot_bytes;          // inputs up to this size travel in the slot
  size_t row_bytes;           // staging for one rank and turn
  size_t chunk_bytes;         // moved in one step, when all peers read the same block
  size_t section_bytes;       // moved in one step to each peer, when each has a block of its own
  size_t long_from;           // between two ranks, blocks this large go ...
  size_t long_chunk_bytes;    // ... in chunks of this size
  size_t prefetch_bytes;      // of each peer's block, before a short reduction
  size_t direct_from;         // larger inputs are read in place, where they can be
  size_t direct_chunk_bytes;  // read in place between looks at the group's health
  size_t slice_from;          // reductions this large are shared out among the ranks ...
  size_t slice_narrow_from;   // ... and from this size, those of floats that must be widened, ...
  size_t slice_narrow_below;  // ... until memory takes longer than arithmetic
  size_t stream_from;         // a rank that touches this much writes its result past the caches
  size_t plan_from;           // calls whose input or output is this large are planned (planned.h) ...
  bool measures;              // ... and choose their method by timing, ...
  size_t try_streaming_from;  // ... among them streaming, for a rank that touches this much
  size_t bytes_a_thread;      // the least of a call that is worth waking a thread for
} tuning;

size_t tuning_row_bytes(int size);

int tuning_team_size(int size);

tuning tuning_for(const host_group *group, bool crowded, int team_size);

// How many CPUs this rank has to itself: its affinity and its quota, each divided among the ranks that have
// it in common. At least 1.
int tuning_cpu_share(const host_group *group);

// Whether a rank that reads and writes this much in all should always write its result past the caches.
static inline bool tuning_streams(const tuning *tuned, size_t touched) {
  return touched >= tuned->stream_from;
}

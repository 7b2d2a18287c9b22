// Frames between two ranks of one host: a ring of records in shared memory for each direction. Each word has
// one writer, so a rank that dies at any point leaves its neighbours' other lanes in order.
#pragma once

#include <stdatomic.h>

#include "backends/ucx/frame.h"

typedef struct lane_ring lane_ring;

typedef struct {
  lane_ring *out, *in;  // NULL if the peer is elsewhere
  atomic_bool *peer_asleep;
  size_t piece_bytes;    // the most data in one record; longer frames take several
  uint64_t freed;        // how far the peer had read, when last looked at
  size_t written, read;  // of the frames that are under way
  frame *assembly;
  bool starved;      // it has found no room
  bool owes_waking;  // it has done something that the peer may be waiting for
} lane;

// Each of a host's ranks brings this much zeroed memory, its part, which all can address.
size_t lane_part_bytes(int ranks);
lane lane_open(char *const *parts, int ranks, int own, int peer);
void lane_close(lane *self);

// Whether a piece would be written at once.
bool lane_has_room(lane *self);

// Returns whether the frame is written in full. If not, the next call must bring the same frame.
bool lane_write(lane *self, const frame_header *header, const void *data, size_t bytes);

// Whether there is room again, after there was none.
bool lane_relieved(const lane *self);

// The header of the next record, or NULL.
const frame_header *lane_peek(const lane *self);

// Takes that record, and passes on its frame if that is now whole. Returns false if there is no memory.
typedef void lane_receiver(void *context, const frame_header *header, const char *data, size_t bytes);
bool lane_read(lane *self, lane_receiver *receiver, void *context);

// Asks to be woken, once, by the owner of a lane that gets a record or room.
// The caller then looks at all its lanes again.
void lane_fall_asleep(char *own_part);

// Whether it falls to the caller to wake the peer now.
bool lane_must_wake(lane *self);

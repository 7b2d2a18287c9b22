// Frames between ranks, in order: as UCX active messages, or in a lane to a neighbour on the same host. A
// link is connected when it is first used.
//
// UCX never sees a caller's buffer, only a frame's copy of it. So a call can end at once, whatever its peer
// or the network is doing, and the link stays fit for a shrink. The wire's owner serialises all calls.
#pragma once

#include "backends/ucx/frame.h"
#include "base/status.h"

typedef struct wire wire;

// `data` is borrowed, and has no alignment. It may send.
typedef void wire_receiver(void *context, const frame_header *header, const char *data, size_t bytes);

// `interface` is the only one to use for TCP, or is empty to let UCX choose.
cot_status wire_open(const char *interface, int size, int own, wire_receiver *receiver, void *context,
                     wire **out);
void wire_close(wire *self);

const void *wire_address(const wire *self, size_t *bytes);

// Takes over the addresses of all links, even after a failure. They lie as far apart as the longest is long.
// Nothing is sent before this.
cot_status wire_learn(wire *self, char *addresses, size_t stride);

// From now on, frames to those links go through shared memory. They include this rank's own, and each has a
// part of lane_part_bytes, which is borrowed.
cot_status wire_add_lanes(wire *self, const int *links, char *const *parts, int count);

// Never fails or waits: trouble shows as the loss of the link. Returns the frame's number on that link.
uint64_t wire_send(wire *self, int to, const frame_header *header, const void *data, size_t bytes);

// Whether frames up to that number have left this process.
bool wire_sent(const wire *self, int link, uint64_t number);

// How much bulk data the next frame should have: a multiple of every element's size, or 0 if it should wait.
size_t wire_room(wire *self, int link);

// Whether frames have gone either way.
bool wire_used(const wire *self, int link);

// Whether some frame has yet to leave or, after the first of these, to arrive. A kernel drops what it still
// holds if a frame comes to a socket that has been closed.
void wire_ask_for_receipts(wire *self);
bool wire_draining(const wire *self);

// Why the link is lost, or NULL. What had come before the loss has been received by then.
const char *wire_lost(const wire *self, int link);

// Returns whether anything happened.
bool wire_progress(wire *self);

// The descriptor to sleep on, or -1 if there is work to do first.
int wire_arm(wire *self);

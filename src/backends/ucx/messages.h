// Sends and receives on the network. A short message is sent at once, and kept by its receiver if no receive
// is posted. A long one is offered, and sent in pieces when accepted.
#pragma once

#include "backends/backend.h"
#include "backends/ucx/hub.h"

typedef struct {
  transfer *first, *last;
} transfer_list;

enum { MESSAGE_WAITING, MESSAGE_SENDING, MESSAGE_LEAVING, MESSAGE_DONE };

typedef struct {
  transfer_batch *batches;   // unfinished
  transfer_batch *finished;  // with events yet to be completed
  transfer_list posted, accepted;
  transfer_list offered, sending;
  frame_queue unexpected;
  uint32_t tickets;
  uint64_t moved;
  double watched_at;
} message_state;

// With the lock.
cot_status messages_receive(party *self, const frame_header *header, const char *data, size_t bytes);
cot_status messages_turn(party *self, bool watching, bool *happened);
cot_status messages_watch(party *self);  // for lost peers and passed deadlines
cot_status messages_check_peer(party *self, const transfer *request);

// With the lock. Fails all that is unfinished, once the party has failed or is closing.
void messages_abandon(party *self);

// Drops the lock while it completes the finished events, after which the party may be gone.
void messages_complete(party *self);

// Without the lock; as in the backend's table.
void messages_start(party *self, transfer_batch *batch);
cot_status messages_transfer(party *self, transfer *request);
void messages_advance(party *self, transfer_batch *batch, double seconds);

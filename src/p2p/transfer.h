// The descriptors of sends and receives.
#pragma once

#include <coterie/transfer.h>

#include "base/event.h"
#include "base/queue.h"

typedef struct transfer_batch transfer_batch;

typedef enum {
  STAGE_NEW,
  STAGE_POSTED,   // a receive or a probe that no message has matched
  STAGE_OFFERED,  // a send that its receiver has been told of, and has yet to ask for
  STAGE_MOVING,
  STAGE_LEAVING,  // a send that is written, but still borrowed by the transport
  STAGE_DONE,
} transfer_stage;

typedef struct {
  char *buffer;
  size_t count;  // for a receive with `received`, this and `bytes` are limits until it is matched
  size_t bytes;
  cot_dtype dtype;
  cot_direction direction;
  int peer;  // COT_ANY_RANK until such a receive is matched; COT_NO_RANK to do nothing
  int tag;   // negative ones are the library's own
  int *sender;
  size_t *received;
  bool probes;    // a receive that takes no message, but gets its peer, dtype and count
  bool external;  // see transfer_is_external; it must be the same at both ends

  // The engine's, from start to completion.
  transfer_stage stage;
  uint32_t ticket;
  size_t moved;
  uint64_t mark;  // a posted receive's place in the order of posting; a send's last frame
  transfer_batch *batch;
  queue_node node;
} transfer;

// Whether the engine only matches it, and never touches its buffer. It is then done once the two ends know
// each other and its `ticket`, and its data is theirs to move.
static inline bool transfer_is_external(const transfer *request, int own_rank) {
  return request->external && request->bytes > COT_EAGER_BYTES && request->peer != own_rank;
}

// Transfers that start together and complete together. The engine's fields start as zeros.
struct transfer_batch {
  transfer *transfers;
  size_t count;
  cot_event *event;        // the engine completes it; NULL if the caller blocks instead
  _Atomic double timeout;  // 0 for the communicator's
  // Optional: a batch that this one is part of. It then has that one's timeout, and is watched when that is.
  const transfer_batch *whole;
  atomic_bool watched;  // its timeout runs though no thread may be waiting
  atomic_bool done;

  // The engine's, from start to completion.
  bool started, failed, cancelled, on_watch, warned;
  queue_node node, watch_node;
  size_t unfinished, first_unfinished;
  uint64_t steps;
  uint64_t progress;  // this and the next two are its clock
  double looked_at, stalled_seconds;
};

// Links: messages from one device to another by put and signal alone, as under NVSHMEM.
//
// The receiver keeps a ring of slots in symmetric memory, each with a signal that says which message it
// holds. The sender keeps a signal for each slot that says which one has been taken out. The two find each
// other's ends in a table of addresses, which the devices exchange once.
//
// On a GPU all of this is queued on a stream, and a link may be direct: it has no ring, the receiver's signal
// says that its buffer is free, and the sender puts the message there. Beyond the GPU's reach NVSHMEM puts
// only from symmetric memory, so an argument is staged there first.
#pragma once

#include <coterie/transfer.h>

#include "base/digest.h"
#include "program/executor.h"

// One row of the table.
typedef struct {
  int64_t direction;  // a cot_direction, as the end's device sees it
  int64_t peer;
  int64_t channel;  // negative for a permute, which has a link of its own for each operand
  size_t operand;
  size_t offset;
  size_t first_target, target_count;  // in the receiver's list; only a direct link has any
} link_end;

// A buffer of the receiver's. A direct link's messages go to its targets in turn.
struct link_target {
  size_t offset;   // in the symmetric storage
  uint64_t shape;  // a digest of its type and size
};

struct device_link {
  link_end own;
  size_t peer_offset;
  const link_target *targets;  // NULL unless it is direct
  size_t target_count;
  const node *user;  // one of the sends, receives or permutes that use it
  bool uniform;      // a message cannot have another type or size than its receive
  bool staged;       // the sender has a ring too, from which it puts
  size_t slots;
  size_t slot_bytes;
  uint64_t key;       // the same at both ends
  uint64_t messages;  // numbered so far
};

static inline uint64_t link_shape_digest(const cot_shape *shape) {
  return digest_add(digest_add(0, shape->dtype), shape->bytes);
}

static inline size_t link_signal_bytes(const device_link *link) {
  return round_up(link->slots * sizeof(uint64_t), CACHE_LINE);
}

// Makes the links of all the executor's thunks with pairs. A collective on the world.
cot_status links_set_up(cot_executor *executor);

// A receive starts with the first. The second waits for room, and the third for the message.
cot_status links_expect(cot_executor *executor, const device_link *in, uint64_t message);
cot_status links_put(cot_executor *executor, const device_link *out, uint64_t message, const void *src,
                     const cot_shape *shape);
cot_status links_take(cot_executor *executor, const device_link *in, uint64_t message, void *dst,
                      const cot_shape *shape);

static inline uint64_t links_balance(const device_link *link) { return link ? link->key : 0; }

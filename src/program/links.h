// Links: messages from one device to another by put and signal alone, as under NVSHMEM.
//
// The receiver keeps a ring of slots in symmetric memory, each with a signal that says which message it
// holds. The sender keeps a signal for each slot that says which one has been taken out. The two find each
// other's ends in a table of addresses, which the devices exchange once.
#pragma once

#include <coterie/transfer.h>

#include "program/executor.h"

// One row of the table.
typedef struct {
  int64_t direction;  // a cot_direction, as the end's device sees it
  int64_t peer;
  int64_t channel;  // negative for a permute, which has a link of its own
  size_t offset;
} link_end;

struct device_link {
  link_end own;
  size_t peer_offset;
  size_t slots;
  size_t slot_bytes;
  uint64_t key;       // the same at both ends
  uint64_t messages;  // numbered so far
};

// Makes the links of all the executor's thunks with pairs. A collective on the world.
cot_status links_set_up(cot_executor *executor);

// The first waits for a free slot, and the second for the message.
cot_status links_put(cot_executor *executor, const device_link *out, uint64_t message, const void *src,
                     const cot_shape *shape);
cot_status links_take(cot_executor *executor, const device_link *in, uint64_t message, void *dst,
                      const cot_shape *shape);

static inline uint64_t links_balance(const device_link *link) { return link ? link->key : 0; }

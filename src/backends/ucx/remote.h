// Put, get and signals on the network. The target's hub does the copying, so its caller need not take part.
#pragma once

#include "backends/backend.h"
#include "backends/ucx/hub.h"
#include "base/mapping.h"

// This rank's part of one cot_alloc, which peers name by the number of that call.
typedef struct remote_region {
  struct remote_region *next;
  uint64_t number;
  char *base;
  size_t bytes;
  mapping *pinned;  // so that a late put cannot fault
} remote_region;

typedef struct remote_errand remote_errand;

typedef struct {
  remote_region *regions;
  remote_errand *errands;
  uint64_t tickets;
} remote_state;

// With the lock.
cot_status remote_receive(party *self, const frame_header *header, const char *data, size_t bytes);
void remote_free(party *self);

// The rest are without the lock. This one opens memory from the local endpoint's alloc to all ranks.
cot_status remote_expose(party *self, uint64_t number, void *memory, size_t bytes);

// The addresses have been checked. A failure sticks.
cot_status remote_run(party *self, const remote_access *access);

// Waits until all that this rank has put, signalled or loosely sent has arrived.
cot_status remote_flush(party *self, double timeout);

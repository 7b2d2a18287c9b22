// Copying into shared memory that a peer will read, where the lines cannot simply change hands (see
// staging.h).
//
// Whether ordinary or non-temporal stores are faster depends on how far away the last reader's cache is, by a
// factor of two either way, and the scheduler may change that at any time. So each copier times both now and
// then.
#pragma once

#include "kernels/kernels.h"

enum { OUTBOUND_TIMED_FROM = 4096 };

// Zero-initialised, it starts with ordinary stores.
typedef struct {
  uint32_t copies;
  bool streaming;
  float cost[2];  // nanoseconds a byte, for ordinary and for non-temporal stores
} copy_habit;

void outbound_copy(copy_habit *habit, const kernel_table *kernels, char *dst, const char *src, size_t bytes);

// Watching launched work: the libraries' kernels wait for a dead peer for ever, so the host must notice.
#pragma once

#include "backends/gpu/endpoint.h"

enum { GPU_ALL_RANKS = -3 };

// The state of one wait for a library or for the GPU.
typedef struct {
  gpu_endpoint *gpu;
  int needed;          // a rank, COT_ANY_RANK, GPU_ALL_RANKS, or COT_NO_RANK
  int64_t lost_since;  // starts as 0
} gpu_waiter;

// A poll_check, given a waiter.
cot_status gpu_check_waiter(void *waiter);

// That check, and `timeout` or for 0 the communicator's. They borrow `waiter`.
static inline poll_limits gpu_limits(gpu_waiter *waiter, double timeout) {
  return (poll_limits){gpu_check_waiter, waiter, timeout, &waiter->gpu->base.timeout};
}

// Work that has just been launched.
typedef struct {
  gpu_endpoint *gpu;
  int needed;
  double timeout;  // 0 for the communicator's
  mark *end;
  // If the work is a wait that has to be given up, storing `release` at `signal` ends it.
  uint64_t *signal;
  uint64_t release;
} gpu_flight;

// The stream, if work for this endpoint can be launched on it; otherwise NULL.
static inline cot_stream *gpu_own_stream(const gpu_endpoint *gpu, cot_stream *stream) {
  return cot_stream_device(stream) == gpu->device ? stream : NULL;
}

// Sees the flight to its end, here or else as part of `stream`. `launch` says how its launch went. Takes over
// `end`, which may be NULL after a failure. Any failure sticks.
cot_status gpu_see_through(gpu_flight flight, cot_status launch, cot_stream *stream);

// gpu_fail, which also has the library stop its kernels in the background. The caller is a user of the
// endpoint.
COLD cot_status gpu_stop(gpu_endpoint *gpu, cot_status status);

// These wait for the collectives that have been launched, and for all that has been on `stream`, unless NULL.
cot_status gpu_settle(gpu_endpoint *gpu);
cot_status gpu_settle_stream(cot_stream *stream);

// The state of one rank of the NCCL backend.
#pragma once

#include "backends/gpu/regions.h"
#include "backends/nccl/replays.h"
#include "backends/nccl/session.h"

// The communicators that a split has made for the endpoint with that key. Either may be NULL.
typedef struct {
  nccl_handle messages, owner;
  secret key;
} nccl_offspring;

typedef struct nccl_endpoint {
  gpu_endpoint gpu;
  nccl_session messages, owner, collectives;  // see life.c; a single rank has none
  void *message_queue;
  void *token;      // a byte on the GPU, for barriers
  bool reduces_f8;  // on all ranks
  bool has_windows;
  region *windows;  // the newest
  replay_pages replays;

  pthread_mutex_t offspring_lock;
  nccl_offspring offspring;  // until its endpoint takes it

  bool shares;         // the endpoints that are split from this one use its owner's resources
  bool always_shares;  // the environment makes every split of NCCL's do so
  uint64_t family;     // the same for all that share them

  // The watchdog's.
  struct nccl_endpoint *next;
  uint64_t turns_seen;
  double call_stalled_seconds, replay_stalled_seconds;
  gpu_waiter waiter;
} nccl_endpoint;

static inline nccl_endpoint *nccl_of(gpu_endpoint *gpu) { return (nccl_endpoint *)gpu; }

// The NCCL backend: its state, which the files of this folder share.
#pragma once

#include "backends/nccl/session.h"

extern const backend nccl_backend;

typedef struct {
  gpu_endpoint gpu;
  pthread_mutex_t lock;  // NCCL allows one thread in a communicator, and none while it is aborted
  nccl_session session;
  bool reduces_f8;  // on all ranks
  bool has_windows;
} nccl_endpoint;

static inline nccl_endpoint *nccl_of(gpu_endpoint *gpu) { return (nccl_endpoint *)gpu; }

// Takes the lock, unless the communicator has failed.
cot_status nccl_lock(nccl_endpoint *self);

// collectives.c
cot_status nccl_admit(endpoint *self, const collective *call);
cot_status nccl_launch(gpu_endpoint *gpu, const collective *call, const gpu_accord *accord, cu_stream queue);

// memory.c
cot_status nccl_alloc(endpoint *self, const collective *call, void **out);
bool nccl_free(void *memory);

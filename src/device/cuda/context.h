// A GPU, and making its context current.
#pragma once

#include "device/cuda/api.h"
#include "device/device.h"

typedef struct {
  cot_device base;
  char name[16];
  int ordinal;
  cu_context context;  // the primary one
  int compute_major;
  bool has_multicast;                     // it is on an NVSwitch
  struct copy_pipeline *spare_pipelines;  // under the lock of `base`
} cuda_device;

static inline cuda_device *cuda_of(cot_device *device) { return (cuda_device *)device; }

// These bracket calls into CUDA, NCCL or NVSHMEM. They nest, and give the thread its own context back. In
// between, nothing that this thread does can break another's capture of a graph. cuda_leave returns `status`.
cot_status cuda_enter(cot_device *device);
cot_status cuda_leave(cot_status status);

// A cheaper cuda_enter, for calls that never break a capture: those that only put work on a stream.
cot_status cuda_enter_to_launch(cot_device *device);

// The CUDA device, as its own files and the GPU backends see it.
#pragma once

#include <coterie/info.h>
#include <pthread.h>

#include "device/cuda/api.h"
#include "device/device.h"

typedef struct copy_lane copy_lane;

typedef struct {
  cot_device base;
  char name[16];
  cu_context context;  // the primary one
  int compute_major;

  pthread_mutex_t lock;  // guards the spares
  cu_event spare_events[256];
  size_t spare_event_count;
  copy_lane *spare_lanes;
} cuda_device;

extern const device_ops cuda_ops;
extern const queue_ops cuda_queue_ops;

static inline cuda_device *cuda_of(cot_device *device) { return (cuda_device *)device; }

// Reports the driver and its GPUs, or why there are none.
void cuda_describe(cot_fact_callback *callback, void *context);

// These bracket calls into CUDA, NCCL or NVSHMEM. They nest, and give the thread its own context back.
// cuda_leave returns `status`.
cot_status cuda_enter(cot_device *device);
cot_status cuda_leave(cot_status status);

// The next three are for use between those.

// Whether kernels can address that memory. It is pageable host memory otherwise.
bool cuda_reaches(const void *address);

// Launches a copy between any two addresses, or with a NULL `src` the writing of zeros. Does nothing for no
// bytes, or if the two are the same.
cot_status cuda_launch_copy(cu_stream queue, void *dst, const void *src, size_t bytes);

// Waits for all that `queue` has been given, which must not depend on another rank.
cot_status cuda_drain(cot_device *device, cu_stream queue);

// The device_ops of the same names.
cot_status cuda_allocate(cot_device *device, cot_memory_space space, size_t bytes, void **out);
void cuda_free(cot_device *device, cot_memory_space space, void *address);
cot_status cuda_move(cot_device *device, void *dst, const void *src, size_t bytes);

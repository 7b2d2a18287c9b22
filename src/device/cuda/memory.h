// Device and pinned memory.
#pragma once

#include "base/extent.h"
#include "device/cuda/context.h"

// The device_ops of the same names.
cot_status cuda_allocate(cot_device *device, cot_memory_space space, size_t bytes, void **out);
void cuda_free(cot_device *device, cot_memory_space space, void *address);
bool cuda_reaches(cot_device *device, const void *address);

typedef struct {
  bool pageable;
  extent allocation;  // the one that it lies in, if that is the GPU's own memory; otherwise empty
} cuda_buffer_place;

// For use after cuda_enter: checks that the argument `name` is not in another GPU's memory, and says whether
// it is pageable host memory. A kernel that touched either would bring the whole context down.
cot_status cuda_check_buffer(cot_device *device, const char *name, const void *address,
                             cuda_buffer_place *out);

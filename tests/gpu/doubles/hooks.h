// What tests can do to the doubles. The double of libcuda exports these.
//
// The environment chooses the machine: DOUBLE_GPUS (up to 16), DOUBLE_NVSWITCH (0 or 1), DOUBLE_NCCL_VERSION
// (such as 22907) and DOUBLE_NVSHMEM_MINOR. The versions are otherwise those of the headers. With
// DOUBLE_NVSHMEM_APART=1 no PE can map another's heap.
#pragma once

#include <stddef.h>

// The status with which a double ends a process that breaks one of its library's rules.
enum { DOUBLE_BROKEN_RULE = 70 };

// Makes the next call of the function of that name, in any of the doubles, go wrong with `code`. The doubles
// also know some names that are no function's; see where they call double_injected.
void double_inject(const char *name, int code);

typedef enum {
  DOUBLE_DRIVER_CALLS,  // by this thread; the rest count for the process
  DOUBLE_NCCL_THREADS,
  DOUBLE_NCCL_IDS_USED,
  DOUBLE_NCCL_SPLITS,
  DOUBLE_NCCL_SHRINKS,
  DOUBLE_NCCL_SHARERS,   // communicators that share their parent's resources
  DOUBLE_NCCL_MAX_CTAS,  // added up over the communicators that set it
  DOUBLE_WINDOW_KERNELS,
  DOUBLE_HEAP_BYTES,  // of the GPU's memory, taken by NVSHMEM
  DOUBLE_PUT_BYTES,
  DOUBLE_COPIED_BYTES,
  DOUBLE_COUNTERS
} double_counter;

size_t double_count(double_counter which);

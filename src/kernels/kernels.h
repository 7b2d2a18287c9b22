// Reduce and copy kernels: one table for each instruction set, chosen at run time. All tables give the same
// bits.
#pragma once

#include "base/dtype.h"
#include "base/status.h"

// Folds `count` elements of `source_count` (1 or more) sources into `dst`, in order from sources[0], in one
// pass. `dst` may be exactly one of the sources. Pointers need only their element's alignment. `streaming`
// asks for non-temporal stores, which are fenced before the kernel returns.
typedef void reduce_kernel(void *dst, const void *const *sources, int source_count, size_t count,
                           bool streaming);

// memcpy with non-temporal stores, fenced before it returns.
typedef void copy_kernel(void *dst, const void *src, size_t bytes);

typedef struct {
  const char *name;                                     // as COTERIE_ISA spells it
  reduce_kernel *reduce[DTYPE_COUNT][REDUCTION_COUNT];  // set exactly where dtype_reduces holds
  copy_kernel *copy_streaming;
} kernel_table;

// The best table that this processor runs and COTERIE_ISA allows. Appends why to `reason`, unless that is
// NULL.
cot_status kernels_select(const kernel_table **out, text *reason);

// Runs `kernel` with round-to-nearest, subnormals kept and traps off, whatever modes the caller's thread has
// set.
void kernels_reduce(reduce_kernel *kernel, void *dst, const void *const *sources, int source_count,
                    size_t count, bool streaming);

// Choosing the table of reduce and copy kernels at run time, and calling them in the right floating-point
// modes.
#pragma once

#include "base/float_modes.h"
#include "base/status.h"
#include "kernels/tables.h"

// The best table that this processor runs and COTERIE_ISA allows.
// Appends why to `reason`, unless that is NULL.
cot_status kernels_select(const kernel_table **out, text *reason);

// Runs the table's `convert` in the default floating-point modes.
static inline void kernels_convert(const kernel_table *kernels, cot_dtype to, void *dst, cot_dtype from,
                                   const void *src, size_t count, int divisor) {
  float_modes callers = float_modes_reset();
  kernels->convert(to, dst, from, src, count, divisor);
  float_modes_restore(callers);
}

// The slow path of kernels_reduce.
COLD void kernels_reduce_switching_modes(reduce_kernel *kernel, void *dst, const void *const *sources,
                                         int source_count, size_t count, bool streaming);

// Runs `kernel` with round-to-nearest, subnormals kept and traps off,
// whatever modes the caller's thread has set.
static inline void kernels_reduce(reduce_kernel *kernel, void *dst, const void *const *sources,
                                  int source_count, size_t count, bool streaming) {
  if (LIKELY(float_modes_are_default(float_modes_get()))) {
    kernel(dst, sources, source_count, count, streaming);
  } else {
    kernels_reduce_switching_modes(kernel, dst, sources, source_count, count, streaming);
  }
}

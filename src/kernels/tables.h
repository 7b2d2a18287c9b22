// Reduce and copy kernels: one table for each instruction set. All tables give the same bits, and every NaN
// that they write has all its bits set.
#pragma once

#include "base/dtype.h"

// Folds `count` elements of `source_count` (1 or more) sources into `dst`, in order from sources[0], in one
// pass. `dst` may be exactly one of the sources. Pointers need only their element's alignment. `streaming`
// asks for non-temporal stores, which are fenced before the kernel returns.
typedef void reduce_kernel(void *dst, const void *const *sources, int source_count, size_t count,
                           bool streaming);

// Copies between buffers that do not overlap.
typedef void copy_kernel(void *dst, const void *src, size_t bytes);

// For a reduction that is made in stages: widens f16 or bf16 to f32, or turns f32 into any of the three. It
// divides each element on the way, and rounds as COT_AVG does.
typedef void convert_kernel(cot_dtype to, void *dst, cot_dtype from, const void *src, size_t count,
                            int divisor);

// Consumes a staged chunk and, line by line, puts the next in its place. The waits for both then overlap,
// which two passes, however short, do not achieve.
enum { REFILL_UNIT_BYTES = 256 };
typedef struct {
  char *dst;               // gets a copy of `staged`, or the reduction of `sources`; may be the other source
  const char *sources[2];  // one of them is `staged`
  char *staged;
  const char *next;
  size_t bytes;    // a multiple of the unit
  bool streaming;  // then `dst` starts a cache line
} refill_job;
typedef void refill_kernel(const refill_job *job);

typedef struct {
  const char *name;                                     // as COTERIE_ISA spells it
  reduce_kernel *reduce[DTYPE_COUNT][REDUCTION_COUNT];  // set exactly where dtype_reduces holds
  // Not simply memcpy, which uses `rep movsb` for our sizes: on AMD that is ten times slower at some
  // alignments.
  copy_kernel *copy;
  copy_kernel *copy_streaming;  // with non-temporal stores, fenced before it returns
  convert_kernel *convert;
  // These may be NULL. Reductions need the default floating-point modes.
  refill_kernel *refill_copy;
  refill_kernel *refill_reduce[DTYPE_COUNT][REDUCTION_COUNT];
} kernel_table;

// Only kernels_select knows which of these this processor runs.
extern const kernel_table kernels_scalar;

#if defined(__x86_64__)
extern const kernel_table kernels_avx2, kernels_avx512;
#elif defined(__aarch64__)
extern const kernel_table kernels_neon;
#endif

// What the kernels need to know of a dtype at compile time, when dtype_table,
// in another file, is out of sight.
#pragma once

#include "base/compiler.h"
#include "base/dtype.h"

// SPECIALISED marks the body that each kernel gets its own copy of, and UNROLLED a short loop whose values
// must stay in registers. Instrumenting all that code is slow,
// so a sanitizer build has the kernels share one small body.
#ifndef COTERIE_UNSPECIALISED_KERNELS
#define SPECIALISED ALWAYS_INLINE
#define UNROLLED _Pragma("GCC unroll 4")
#else
#if __has_attribute(noclone)
#define SPECIALISED static __attribute__((noinline, noclone))
#else
#define SPECIALISED static __attribute__((noinline))
#endif
#define UNROLLED _Pragma("GCC unroll 1")
#endif

ALWAYS_INLINE size_t element_size(cot_dtype dtype) {
  switch (dtype) {
    case COT_S16:
    case COT_U16:
    case COT_F16:
    case COT_BF16:
      return 2;
    case COT_S32:
    case COT_U32:
    case COT_F32:
      return 4;
    case COT_S64:
    case COT_U64:
    case COT_F64:
    case COT_C64:
      return 8;
    case COT_C128:
      return 16;
    default:
      return 1;
  }
}

ALWAYS_INLINE bool element_is_signed(cot_dtype dtype) { return dtype >= COT_S8 && dtype <= COT_S64; }

// Pred counts as one.
ALWAYS_INLINE bool element_is_integer(cot_dtype dtype) { return dtype <= COT_U64; }

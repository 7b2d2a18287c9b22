// What the kernels need to know of a dtype at compile time, when dtype_table, in another file, is out of
// sight.
#pragma once

#include "base/compiler.h"
#include "base/dtype.h"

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

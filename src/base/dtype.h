// The one table of element types.
#pragma once

#include <coterie/dtype.h>

enum { DTYPE_COUNT = COT_F8E5M2FNUZ + 1, REDUCTION_COUNT = COT_XOR + 1 };

typedef enum { DTYPE_PRED, DTYPE_SIGNED, DTYPE_UNSIGNED, DTYPE_FLOAT, DTYPE_COMPLEX } dtype_family;

typedef struct {
  const char *name;
  uint8_t size;
  uint8_t alignment;
  uint8_t reductions;  // bit r is set if cot_reduction r is defined
  dtype_family family;
} dtype_traits;

extern const dtype_traits dtype_table[DTYPE_COUNT];

static inline bool dtype_valid(cot_dtype dtype) { return (unsigned)dtype < DTYPE_COUNT; }

static inline bool dtype_reduces(cot_dtype dtype, cot_reduction reduction) {
  return dtype_valid(dtype) && (unsigned)reduction < REDUCTION_COUNT &&
         (dtype_table[dtype].reductions >> reduction & 1);
}

// How many elements there are in `bytes`. Sizes are powers of two, which spares a division.
static inline size_t dtype_count(cot_dtype dtype, size_t bytes) {
  return bytes >> __builtin_ctz(dtype_table[dtype].size);
}

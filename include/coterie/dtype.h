// Element types and reductions. Nothing here blocks, and any thread may call it.
#ifndef COTERIE_DTYPE_H
#define COTERIE_DTYPE_H

#include <coterie/status.h>

typedef enum {
  COT_PRED = 0,  // one byte; reductions read any other value than 0 as true, and write 0 or 1
  COT_S8 = 1,
  COT_S16 = 2,
  COT_S32 = 3,
  COT_S64 = 4,
  COT_U8 = 5,
  COT_U16 = 6,
  COT_U32 = 7,
  COT_U64 = 8,
  COT_F16 = 9,
  COT_BF16 = 10,
  COT_F32 = 11,
  COT_F64 = 12,
  COT_C64 = 13,
  COT_C128 = 14,
  COT_F8E4M3FN = 15,
  COT_F8E5M2 = 16,
  COT_F8E4M3FNUZ = 17,  // moved, but not reduced
  COT_F8E5M2FNUZ = 18,  // moved, but not reduced
} cot_dtype;

typedef enum {
  COT_SUM = 0,   // on pred: or
  COT_PROD = 1,  // on pred: and
  COT_MIN = 2,   // not on complex types
  COT_MAX = 3,   // not on complex types
  COT_AVG = 4,   // floating and complex types only
  COT_AND = 5,   // this and the next two: integers and pred only
  COT_OR = 6,
  COT_XOR = 7,
} cot_reduction;

// Bytes in one element, or 0 if `dtype` is no dtype.
COT_API size_t cot_dtype_size(cot_dtype dtype);

// The name as XLA spells it ("bf16"), or the reduction's ("sum"), in static storage; NULL if there is none.
COT_API const char *cot_dtype_name(cot_dtype dtype);
COT_API const char *cot_reduction_name(cot_reduction reduction);

// The inverses of the two above. `name` is borrowed for the call.
COT_API cot_status cot_dtype_from_name(const char *name, cot_dtype *out);
COT_API cot_status cot_reduction_from_name(const char *name, cot_reduction *out);

// COT_OK if `reduction` is defined on `dtype`; otherwise cot_last_error says why not.
COT_API cot_status cot_reduction_check(cot_dtype dtype, cot_reduction reduction);

#endif

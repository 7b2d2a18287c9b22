#include "base/dtype.h"

#include <string.h>

#include "base/status.h"

enum {
  ARITHMETIC = 1 << COT_SUM | 1 << COT_PROD,
  ORDERED = 1 << COT_MIN | 1 << COT_MAX,
  ON_INTEGERS = ARITHMETIC | ORDERED | 1 << COT_AND | 1 << COT_OR | 1 << COT_XOR,
  ON_FLOATS = ARITHMETIC | ORDERED | 1 << COT_AVG,
  ON_COMPLEX = ARITHMETIC | 1 << COT_AVG,
};

const dtype_traits dtype_table[DTYPE_COUNT] = {
    [COT_PRED] = {"pred", 1, 1, ON_INTEGERS, DTYPE_PRED},
    [COT_S8] = {"s8", 1, 1, ON_INTEGERS, DTYPE_SIGNED},
    [COT_S16] = {"s16", 2, 2, ON_INTEGERS, DTYPE_SIGNED},
    [COT_S32] = {"s32", 4, 4, ON_INTEGERS, DTYPE_SIGNED},
    [COT_S64] = {"s64", 8, 8, ON_INTEGERS, DTYPE_SIGNED},
    [COT_U8] = {"u8", 1, 1, ON_INTEGERS, DTYPE_UNSIGNED},
    [COT_U16] = {"u16", 2, 2, ON_INTEGERS, DTYPE_UNSIGNED},
    [COT_U32] = {"u32", 4, 4, ON_INTEGERS, DTYPE_UNSIGNED},
    [COT_U64] = {"u64", 8, 8, ON_INTEGERS, DTYPE_UNSIGNED},
    [COT_F16] = {"f16", 2, 2, ON_FLOATS, DTYPE_FLOAT},
    [COT_BF16] = {"bf16", 2, 2, ON_FLOATS, DTYPE_FLOAT},
    [COT_F32] = {"f32", 4, 4, ON_FLOATS, DTYPE_FLOAT},
    [COT_F64] = {"f64", 8, 8, ON_FLOATS, DTYPE_FLOAT},
    [COT_C64] = {"c64", 8, 4, ON_COMPLEX, DTYPE_COMPLEX},
    [COT_C128] = {"c128", 16, 8, ON_COMPLEX, DTYPE_COMPLEX},
    [COT_F8E4M3FN] = {"f8e4m3fn", 1, 1, ON_FLOATS, DTYPE_FLOAT},
    [COT_F8E5M2] = {"f8e5m2", 1, 1, ON_FLOATS, DTYPE_FLOAT},
    [COT_F8E4M3FNUZ] = {"f8e4m3fnuz", 1, 1, 0, DTYPE_FLOAT},
    [COT_F8E5M2FNUZ] = {"f8e5m2fnuz", 1, 1, 0, DTYPE_FLOAT},
};

static const char *const reduction_names[REDUCTION_COUNT] = {
    [COT_SUM] = "sum", [COT_PROD] = "prod", [COT_MIN] = "min", [COT_MAX] = "max",
    [COT_AVG] = "avg", [COT_AND] = "and",   [COT_OR] = "or",   [COT_XOR] = "xor",
};

size_t cot_dtype_size(cot_dtype dtype) { return dtype_valid(dtype) ? dtype_table[dtype].size : 0; }

const char *cot_dtype_name(cot_dtype dtype) { return dtype_valid(dtype) ? dtype_table[dtype].name : NULL; }

const char *cot_reduction_name(cot_reduction reduction) {
  return (unsigned)reduction < REDUCTION_COUNT ? reduction_names[reduction] : NULL;
}

cot_status cot_dtype_from_name(const char *name, cot_dtype *out) {
  if (!name || !out) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", name ? "out" : "name");
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (strcmp(name, dtype_table[dtype].name) != 0) continue;
    *out = (cot_dtype)dtype;
    return COT_OK;
  }
  return FAIL(COT_INVALID_ARGUMENT, "\"%s\" is not a dtype", name);
}

cot_status cot_reduction_from_name(const char *name, cot_reduction *out) {
  if (!name || !out) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", name ? "out" : "name");
  for (int reduction = 0; reduction < REDUCTION_COUNT; reduction++) {
    if (strcmp(name, reduction_names[reduction]) != 0) continue;
    *out = (cot_reduction)reduction;
    return COT_OK;
  }
  return FAIL(COT_INVALID_ARGUMENT, "\"%s\" is not a reduction", name);
}

cot_status cot_reduction_check(cot_dtype dtype, cot_reduction reduction) {
  if (dtype_reduces(dtype, reduction)) return COT_OK;
  if (!dtype_valid(dtype)) return FAIL(COT_INVALID_ARGUMENT, "dtype %d is not a cot_dtype", (int)dtype);
  if (!cot_reduction_name(reduction)) {
    return FAIL(COT_INVALID_ARGUMENT, "reduction %d is not a cot_reduction", (int)reduction);
  }
  const dtype_traits *traits = &dtype_table[dtype];
  if (traits->reductions == 0)
    return FAIL(COT_UNSUPPORTED, "dtype %s can be moved but not reduced", traits->name);
  return FAIL(COT_INVALID_ARGUMENT, "reduction %s is not defined on dtype %s", reduction_names[reduction],
              traits->name);
}

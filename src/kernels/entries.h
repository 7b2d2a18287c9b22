// The entries of a kernel table, as REDUCE_KERNELS. The file that includes this has defined `reduce` and, for
// two sources and ordinary stores, `reduce_pair`. Each entry calls them with a constant dtype and reduction,
// so that the compiler keeps only that case.
#pragma once

#include "kernels/kernels.h"

#define KERNEL(name, dtype, reduction)                                                                \
  __attribute__((noinline)) static void name(void *dst, const void *const *sources, int source_count, \
                                             size_t count, bool streaming) {                          \
    reduce(dtype, reduction, dst, sources, source_count, count, streaming);                           \
  }

// For the commonest reductions, which earn code of their own for two sources.
#define HOT_KERNEL(name, dtype, reduction)                                                            \
  KERNEL(name##_general, dtype, reduction)                                                            \
  __attribute__((noinline)) static void name(void *dst, const void *const *sources, int source_count, \
                                             size_t count, bool streaming) {                          \
    if (source_count == 2 && !streaming) {                                                            \
      reduce_pair(dtype, reduction, dst, sources, count);                                             \
    } else {                                                                                          \
      name##_general(dst, sources, source_count, count, streaming);                                   \
    }                                                                                                 \
  }

// For elements that reduce like `parts` elements of another kernel.
#define KERNEL_BY_PARTS(name, kernel, parts)                                                                \
  static void name(void *dst, const void *const *sources, int source_count, size_t count, bool streaming) { \
    kernel(dst, sources, source_count, (parts)*count, streaming);                                           \
  }

// Sign matters only to min and max.
#define INTEGER_KERNELS(bits)                 \
  KERNEL(sum_u##bits, COT_U##bits, COT_SUM)   \
  KERNEL(prod_u##bits, COT_U##bits, COT_PROD) \
  KERNEL(min_u##bits, COT_U##bits, COT_MIN)   \
  KERNEL(max_u##bits, COT_U##bits, COT_MAX)   \
  KERNEL(min_s##bits, COT_S##bits, COT_MIN)   \
  KERNEL(max_s##bits, COT_S##bits, COT_MAX)

#define BITWISE_KERNELS(bits)                      \
  KERNEL_BY_PARTS(and_u##bits, and_u8, (bits) / 8) \
  KERNEL_BY_PARTS(or_u##bits, or_u8, (bits) / 8)   \
  KERNEL_BY_PARTS(xor_u##bits, xor_u8, (bits) / 8)

#define FLOAT_KERNELS(name, dtype, SUM_KERNEL) \
  SUM_KERNEL(sum_##name, dtype, COT_SUM)       \
  KERNEL(prod_##name, dtype, COT_PROD)         \
  KERNEL(min_##name, dtype, COT_MIN)           \
  KERNEL(max_##name, dtype, COT_MAX)           \
  SUM_KERNEL(avg_##name, dtype, COT_AVG)

#define COMPLEX_KERNELS(name, dtype, part)   \
  KERNEL_BY_PARTS(sum_##name, sum_##part, 2) \
  KERNEL_BY_PARTS(avg_##name, avg_##part, 2) \
  KERNEL(prod_##name, dtype, COT_PROD)

KERNEL(and_pred, COT_PRED, COT_AND)
KERNEL(or_pred, COT_PRED, COT_OR)
KERNEL(xor_pred, COT_PRED, COT_XOR)
KERNEL(and_u8, COT_U8, COT_AND)
KERNEL(or_u8, COT_U8, COT_OR)
KERNEL(xor_u8, COT_U8, COT_XOR)
BITWISE_KERNELS(16)
BITWISE_KERNELS(32)
BITWISE_KERNELS(64)
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(f16, COT_F16, HOT_KERNEL)
FLOAT_KERNELS(bf16, COT_BF16, HOT_KERNEL)
FLOAT_KERNELS(f32, COT_F32, HOT_KERNEL)
FLOAT_KERNELS(f64, COT_F64, KERNEL)
FLOAT_KERNELS(f8e4m3fn, COT_F8E4M3FN, KERNEL)
FLOAT_KERNELS(f8e5m2, COT_F8E5M2, KERNEL)
COMPLEX_KERNELS(c64, COT_C64, f32)
COMPLEX_KERNELS(c128, COT_C128, f64)

// clang-format off
#define PRED_ROW                                                                          \
  {[COT_SUM] = or_pred, [COT_PROD] = and_pred, [COT_MIN] = and_pred, [COT_MAX] = or_pred, \
   [COT_AND] = and_pred, [COT_OR] = or_pred, [COT_XOR] = xor_pred}

#define INTEGER_ROW(sign, bits)                                                          \
  {[COT_SUM] = sum_u##bits, [COT_PROD] = prod_u##bits, [COT_MIN] = min_##sign##bits,     \
   [COT_MAX] = max_##sign##bits, [COT_AND] = and_u##bits, [COT_OR] = or_u##bits,         \
   [COT_XOR] = xor_u##bits}

#define FLOAT_ROW(name)                                                                              \
  {[COT_SUM] = sum_##name, [COT_PROD] = prod_##name, [COT_MIN] = min_##name, [COT_MAX] = max_##name, \
   [COT_AVG] = avg_##name}

#define COMPLEX_ROW(name) {[COT_SUM] = sum_##name, [COT_PROD] = prod_##name, [COT_AVG] = avg_##name}

#define REDUCE_KERNELS                                                      \
  {[COT_PRED] = PRED_ROW,                                                   \
   [COT_S8] = INTEGER_ROW(s, 8),         [COT_U8] = INTEGER_ROW(u, 8),      \
   [COT_S16] = INTEGER_ROW(s, 16),       [COT_U16] = INTEGER_ROW(u, 16),    \
   [COT_S32] = INTEGER_ROW(s, 32),       [COT_U32] = INTEGER_ROW(u, 32),    \
   [COT_S64] = INTEGER_ROW(s, 64),       [COT_U64] = INTEGER_ROW(u, 64),    \
   [COT_F16] = FLOAT_ROW(f16),           [COT_BF16] = FLOAT_ROW(bf16),      \
   [COT_F32] = FLOAT_ROW(f32),           [COT_F64] = FLOAT_ROW(f64),        \
   [COT_F8E4M3FN] = FLOAT_ROW(f8e4m3fn), [COT_F8E5M2] = FLOAT_ROW(f8e5m2),  \
   [COT_C64] = COMPLEX_ROW(c64),         [COT_C128] = COMPLEX_ROW(c128)}
// clang-format on

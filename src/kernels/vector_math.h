// Arithmetic on one vector of elements, for any dtype and any width. The file that includes this has defined
// VECTOR_BYTES and enabled its instruction set.
#pragma once

#include "kernels/element.h"

typedef uint8_t vector_u8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vector_u32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vector_s8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vector_s16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vector_s32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vector_s64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vector_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vector_f64 __attribute__((vector_size(VECTOR_BYTES)));

// Bits of any meaning. A cast between vector types keeps the bits.
typedef vector_u32 vector;

// Each instruction set defines these four.
ALWAYS_INLINE vector f32_from_f16(vector f16s, bool upper_half);
ALWAYS_INLINE vector f16_from_f32(vector lower_half, vector upper_half);  // to nearest even
ALWAYS_INLINE vector blend_16(vector even_lanes, vector odd_lanes);
ALWAYS_INLINE vector swap_64(vector pairs);

static const uint32_t F32_SIGN = 0x80000000;
static const uint64_t F64_SIGN = 0x8000000000000000;

ALWAYS_INLINE vector choose(vector mask, vector if_set, vector if_clear) {
  return (mask & if_set) | (~mask & if_clear);
}

// Which NaN an instruction yields depends on the processor and on the order of its operands, which the
// compiler picks anew for each loop. So every NaN is written with all bits set.
ALWAYS_INLINE vector settle_f32_nans(vector bits) {
  return bits | (vector)((vector_f32)bits != (vector_f32)bits);  // NOLINT(misc-redundant-expression)
}
ALWAYS_INLINE vector settle_f64_nans(vector bits) {
  return bits | (vector)((vector_f64)bits != (vector_f64)bits);  // NOLINT(misc-redundant-expression)
}
ALWAYS_INLINE vector mask_16_bit_nans(vector bits, int16_t infinity) {
  return (vector)(((vector_s16)bits & 0x7fff) > infinity);
}

// One vector of elements in the type that they accumulate in: 16-bit floats fill two parts with f32, and
// 8-bit floats four.
typedef struct {
  vector part[4];
} accumulator;

ALWAYS_INLINE size_t parts_of(cot_dtype dtype) {
  return element_is_integer(dtype) || element_size(dtype) >= 4 ? 1 : 4 / element_size(dtype);
}

// Makes an f16 of the f8 in the upper byte of each lane. For e4m3fn that is 256 times too small.
ALWAYS_INLINE vector f16_from_f8(cot_dtype dtype, vector_u16 lanes) {
  if (dtype == COT_F8E5M2) return (vector)(lanes & 0xff00);
  vector_u16 magnitude = lanes & 0x7f00;
  return (vector)((lanes & 0x8000) | magnitude >> 1 | (vector_u16)(magnitude == 0x7f00));
}

ALWAYS_INLINE vector f32_from_f8(cot_dtype dtype, vector_u16 lanes, bool upper_half) {
  vector wide = f32_from_f16(f16_from_f8(dtype, lanes), upper_half);
  return dtype == COT_F8E5M2 ? wide : (vector)((vector_f32)wide * 256.0F);
}

ALWAYS_INLINE accumulator widen(cot_dtype dtype, vector bits) {
  vector_u16 lanes = (vector_u16)bits;
  switch (dtype) {
    case COT_PRED:
      return (accumulator){{(vector)((vector_u8)bits != 0)}};
    case COT_BF16:
      return (accumulator){{bits << 16, bits & 0xffff0000}};
    case COT_F16:
      return (accumulator){{f32_from_f16(bits, false), f32_from_f16(bits, true)}};
    case COT_F8E4M3FN:
    case COT_F8E5M2:
      return (accumulator){{f32_from_f8(dtype, lanes << 8, false), f32_from_f8(dtype, lanes << 8, true),
                            f32_from_f8(dtype, lanes, false), f32_from_f8(dtype, lanes, true)}};
    default:
      return (accumulator){{bits}};
  }
}

// Packs first, so that one round of 16-bit instructions serves both vectors. The kept half suffices to tell a
// NaN, which either began as a bf16 or is quiet.
ALWAYS_INLINE vector bf16_from_f32(vector even_lanes, vector odd_lanes) {
  vector_u16 kept = (vector_u16)blend_16(even_lanes >> 16, odd_lanes);
  vector_u16 dropped = (vector_u16)blend_16(even_lanes, odd_lanes << 16);
  vector_s16 round_up = (vector_s16)((dropped | (kept & 1)) ^ 0x8000) > 0;
  return (vector)(kept - (vector_u16)round_up) | mask_16_bit_nans((vector)kept, 0x7f80);
}

// Rounds to the f8's precision, by adding and subtracting a power of two whose last place is the f8's. The
// result is scaled like that of f16_from_f8, and fits an f16 exactly unless it overflows.
ALWAYS_INLINE vector round_to_f8(cot_dtype dtype, vector bits) {
  bool e5m2 = dtype == COT_F8E5M2;
  vector_f32 zero = {0};
  vector_f32 smallest_normal = zero + (e5m2 ? 0x1p-14F : 0x1p-6F);
  vector_f32 magnitude = (vector_f32)(bits & ~F32_SIGN);
  vector power = choose((vector)(magnitude < smallest_normal), (vector)smallest_normal, bits & 0x7f800000);
  power &= (vector)(magnitude < 0x1p16F);  // beyond this both types overflow, and the anchor might too
  vector_f32 anchor = (vector_f32)power * (e5m2 ? 0x1p21F : 0x1p20F);
  vector_f32 rounded = magnitude + anchor - anchor;
  if (e5m2) return settle_f32_nans((vector)rounded | (bits & F32_SIGN));
  return (vector)(rounded * 0x1p-8F) | (bits & F32_SIGN) | ~(vector)(rounded <= 448.0F);
}

// Leaves each f8 in the upper byte of a lane, over a byte of no meaning.
ALWAYS_INLINE vector_u16 f8_from_f32(cot_dtype dtype, vector lower_half, vector upper_half) {
  vector_u16 f16s = (vector_u16)f16_from_f32(round_to_f8(dtype, lower_half), round_to_f8(dtype, upper_half));
  return dtype == COT_F8E5M2 ? f16s : (f16s & 0x8000) | f16s << 1;
}

ALWAYS_INLINE vector narrow(cot_dtype dtype, accumulator total) {
  switch (dtype) {
    case COT_PRED:
      return total.part[0] & 0x01010101;
    case COT_BF16:
      return bf16_from_f32(total.part[0], total.part[1]);
    case COT_F16: {
      vector f16s = f16_from_f32(total.part[0], total.part[1]);
      return f16s | mask_16_bit_nans(f16s, 0x7c00);
    }
    case COT_F8E4M3FN:
    case COT_F8E5M2:
      return (vector)(f8_from_f32(dtype, total.part[0], total.part[1]) >> 8 |
                      (f8_from_f32(dtype, total.part[2], total.part[3]) & 0xff00));
    case COT_F32:
    case COT_C64:
      return settle_f32_nans(total.part[0]);
    case COT_F64:
    case COT_C128:
      return settle_f64_nans(total.part[0]);
    default:
      return total.part[0];
  }
}

// The type of an accumulator's lanes, as far as arithmetic cares.
ALWAYS_INLINE cot_dtype lane_type(cot_dtype dtype) { return parts_of(dtype) > 1 ? COT_F32 : dtype; }

ALWAYS_INLINE vector add(cot_dtype lane, vector a, vector b) {
  switch (lane) {
    case COT_U8:
      return (vector)((vector_u8)a + (vector_u8)b);
    case COT_U16:
      return (vector)((vector_u16)a + (vector_u16)b);
    case COT_U32:
      return a + b;
    case COT_U64:
      return (vector)((vector_u64)a + (vector_u64)b);
    case COT_F32:
      return (vector)((vector_f32)a + (vector_f32)b);
    default:
      return (vector)((vector_f64)a + (vector_f64)b);
  }
}

// (a + bi)(c + di) is (a, b)(c, c) + (-b, a)(d, d).
ALWAYS_INLINE vector multiply_c64(vector_u64 ab, vector_u64 cd) {
  vector_u64 turned = (ab << 32 | ab >> 32) ^ F32_SIGN;
  vector_u64 cc = cd << 32 | (cd & UINT32_MAX);
  vector_u64 dd = cd >> 32 | (cd & ~(uint64_t)UINT32_MAX);
  return (vector)((vector_f32)ab * (vector_f32)cc + (vector_f32)turned * (vector_f32)dd);
}

ALWAYS_INLINE vector multiply_c128(vector ab, vector cd) {
  vector_u64 real_lanes = {0};
  for (int lane = 0; lane < VECTOR_BYTES / 8; lane += 2) real_lanes[lane] = UINT64_MAX;
  vector_u64 turned = (vector_u64)swap_64(ab) ^ (real_lanes & F64_SIGN);
  vector cc = choose((vector)real_lanes, cd, swap_64(cd));
  vector dd = choose((vector)real_lanes, swap_64(cd), cd);
  return (vector)((vector_f64)ab * (vector_f64)cc + (vector_f64)turned * (vector_f64)dd);
}

ALWAYS_INLINE vector multiply(cot_dtype lane, vector a, vector b) {
  switch (lane) {
    case COT_U8:
      return (vector)((vector_u8)a * (vector_u8)b);
    case COT_U16:
      return (vector)((vector_u16)a * (vector_u16)b);
    case COT_U32:
      return a * b;
    case COT_U64:
      return (vector)((vector_u64)a * (vector_u64)b);
    case COT_F32:
      return (vector)((vector_f32)a * (vector_f32)b);
    case COT_F64:
      return (vector)((vector_f64)a * (vector_f64)b);
    case COT_C64:
      return multiply_c64((vector_u64)a, (vector_u64)b);
    default:
      return multiply_c128(a, b);
  }
}

ALWAYS_INLINE vector mask_less(cot_dtype lane, vector a, vector b) {
  switch (lane) {
    case COT_U8:
      return (vector)((vector_u8)a < (vector_u8)b);
    case COT_U16:
      return (vector)((vector_u16)a < (vector_u16)b);
    case COT_U32:
      return (vector)(a < b);
    case COT_U64:
      return (vector)((vector_u64)a < (vector_u64)b);
    case COT_S8:
      return (vector)((vector_s8)a < (vector_s8)b);
    case COT_S16:
      return (vector)((vector_s16)a < (vector_s16)b);
    case COT_S32:
      return (vector)((vector_s32)a < (vector_s32)b);
    case COT_S64:
      return (vector)((vector_s64)a < (vector_s64)b);
    case COT_F32:
      return (vector)((vector_f32)a < (vector_f32)b);
    default:
      return (vector)((vector_f64)a < (vector_f64)b);
  }
}

// Floats of which neither beats the other are or-ed together: that keeps a NaN a NaN, and of two zeros it
// picks -0, or +0 if the signs are flipped meanwhile.
ALWAYS_INLINE vector extreme(cot_dtype lane, bool largest, vector a, vector b) {
  vector a_loses = largest ? mask_less(lane, a, b) : mask_less(lane, b, a);
  if (element_is_integer(lane)) return choose(a_loses, b, a);
  vector b_loses = largest ? mask_less(lane, b, a) : mask_less(lane, a, b);
  vector flip = {0};
  if (largest) flip = lane == COT_F32 ? flip | F32_SIGN : (vector)((vector_u64)flip | F64_SIGN);
  return (((a ^ flip) & ~a_loses) | ((b ^ flip) & ~b_loses)) ^ flip;
}

ALWAYS_INLINE vector combine_lanes(cot_dtype lane, cot_reduction reduction, vector a, vector b) {
  switch (reduction) {
    case COT_PROD:
      return multiply(lane, a, b);
    case COT_MIN:
    case COT_MAX:
      return extreme(lane, reduction == COT_MAX, a, b);
    case COT_AND:
      return a & b;
    case COT_OR:
      return a | b;
    case COT_XOR:
      return a ^ b;
    default:
      return add(lane, a, b);
  }
}

ALWAYS_INLINE accumulator combine(cot_dtype dtype, cot_reduction reduction, accumulator total,
                                  accumulator next) {
  size_t parts = parts_of(dtype);
  UNROLLED
  for (size_t i = 0; i < parts; i++)
    total.part[i] = combine_lanes(lane_type(dtype), reduction, total.part[i], next.part[i]);
  return total;
}

// Only a power of two has an exact reciprocal.
ALWAYS_INLINE vector divide(cot_dtype lane, vector bits, int divisor) {
  if ((divisor & (divisor - 1)) == 0) {
    return lane == COT_F32 ? (vector)((vector_f32)bits * (1 / (float)divisor))
                           : (vector)((vector_f64)bits * (1 / (double)divisor));
  }
  return lane == COT_F32 ? (vector)((vector_f32)bits / (float)divisor)
                         : (vector)((vector_f64)bits / (double)divisor);
}

ALWAYS_INLINE accumulator finish(cot_dtype dtype, cot_reduction reduction, accumulator total,
                                 int source_count) {
  size_t parts = reduction == COT_AVG ? parts_of(dtype) : 0;
  UNROLLED
  for (size_t i = 0; i < parts; i++) total.part[i] = divide(lane_type(dtype), total.part[i], source_count);
  return total;
}

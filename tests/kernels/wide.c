// A table of 64-byte vectors made of AVX2 instructions, so that the code which the AVX-512 table shares runs
// at its width on processors without AVX-512. Only the functions below differ from that table's.
#include <immintrin.h>

#include "kernels/kernels.h"
#include "kernels/target.h"

TARGET_BEGIN("avx2,f16c")

#define VECTOR_BYTES 64
#include "kernels/vector_loops.h"

typedef union {
  vector whole;
  __m256 half[2];
  __m128i quarter[4];
} split_vector;

ALWAYS_INLINE vector load_f16_as_f32(const void *src) {
  const __m128i *quarters = src;
  return (split_vector){
      .half = {_mm256_cvtph_ps(_mm_loadu_si128(quarters)), _mm256_cvtph_ps(_mm_loadu_si128(quarters + 1))}}
      .whole;
}

ALWAYS_INLINE void store_f32_as_f16(void *dst, vector f32s) {
  split_vector split = {f32s};
  for (int i = 0; i < 2; i++)
    _mm_storeu_si128((__m128i *)dst + i, _mm256_cvtps_ph(split.half[i], _MM_FROUND_TO_NEAREST_INT));
}

ALWAYS_INLINE vector f32_from_f16(vector f16s, bool upper_half) {
  split_vector split = {f16s};
  return load_f16_as_f32(&split.half[upper_half]);
}

ALWAYS_INLINE vector f16_from_f32(vector lower_half, vector upper_half) {
  split_vector split;
  store_f32_as_f16(&split.half[0], lower_half);
  store_f32_as_f16(&split.half[1], upper_half);
  return split.whole;
}

ALWAYS_INLINE vector blend_16(vector even_lanes, vector odd_lanes) {
  return (even_lanes & 0xffff) | (odd_lanes & 0xffff0000);
}

ALWAYS_INLINE vector swap_64(vector pairs) {
  vector_u64 in = (vector_u64)pairs;
  return (vector)(vector_u64){in[1], in[0], in[3], in[2], in[5], in[4], in[7], in[6]};
}

ALWAYS_INLINE vector load_16_bytes(const void *src) {
  return (split_vector){.quarter = {_mm_loadu_si128(src)}}.whole;
}

ALWAYS_INLINE void store_16_bytes(void *dst, vector bits) {
  _mm_storeu_si128(dst, (split_vector){bits}.quarter[0]);
}

ALWAYS_INLINE void store_streaming(void *dst, vector bits) {
  if ((uintptr_t)dst % VECTOR_BYTES != 0) __builtin_trap();  // as the real instruction would
  store(dst, bits);
}

ALWAYS_INLINE void fence_streaming(void) {}

TARGET_END

const kernel_table kernels_wide = {"wide", VECTOR_KERNELS};

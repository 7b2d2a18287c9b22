// conversions [--all]: checks the conversions inside the file TABLE_SOURCE, since sums of narrow
// values cannot reach every f32. It widens every narrow value, and narrows every f32 that is on or next to a
// rounding boundary or, with --all, every f32.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include TABLE_SOURCE  // NOLINT(bugprone-suspicious-include)

enum { BATCH = 64 };

// Elements of 8 or 16 bits.
typedef union {
  uint8_t bytes[2 * BATCH];
  uint16_t words[BATCH];
} batch;

#ifdef VECTOR_BYTES
// Where an element lies in its vector's accumulator.
ALWAYS_INLINE char *lane_of(cot_dtype dtype, accumulator *total, size_t element) {
  size_t half = VECTOR_BYTES / element_size(dtype) / 2;
  return (char *)total + sizeof(float) * (dtype == COT_F16 ? element : element % 2 * half + element / 2);
}

ALWAYS_INLINE void widen_batch(cot_dtype dtype, const batch *in, float *out) {
  size_t per_vector = VECTOR_BYTES / element_size(dtype);
  for (size_t at = 0; at < BATCH; at += per_vector) {
    accumulator total = load_widened(dtype, (const char *)in + at * element_size(dtype));
    for (size_t i = 0; i < per_vector; i++) memcpy(&out[at + i], lane_of(dtype, &total, i), sizeof(float));
  }
}

ALWAYS_INLINE void narrow_batch(cot_dtype dtype, const float *in, batch *out) {
  size_t per_vector = VECTOR_BYTES / element_size(dtype);
  for (size_t at = 0; at < BATCH; at += per_vector) {
    accumulator total = {{{0}}};
    for (size_t i = 0; i < per_vector; i++) memcpy(lane_of(dtype, &total, i), &in[at + i], sizeof(float));
    store_narrowed(dtype, (char *)out + at * element_size(dtype), total, false);
  }
}
#else
ALWAYS_INLINE void widen_batch(cot_dtype dtype, const batch *in, float *out) {
  for (size_t i = 0; i < BATCH; i++) out[i] = (float)load_float(dtype, in, i);
}

ALWAYS_INLINE void narrow_batch(cot_dtype dtype, const float *in, batch *out) {
  for (size_t i = 0; i < BATCH; i++) store_float(dtype, out, i, in[i]);
}
#endif

typedef struct {
  cot_dtype dtype;
  const char *name;
  int fraction_bits, bias;
  unsigned sign, overflow;  // the sign bit, and the magnitude after the largest finite one
} narrow_type;

// What `magnitude` would be worth if the exponent had no upper limit.
static double worth(narrow_type type, unsigned magnitude) {
  int exponent = (int)(magnitude >> type.fraction_bits);
  double fraction = ldexp(magnitude % (1U << type.fraction_bits), -type.fraction_bits);
  return exponent ? ldexp(1 + fraction, exponent - type.bias) : ldexp(fraction, 1 - type.bias);
}

ALWAYS_INLINE bool stands_for_nan(narrow_type type, unsigned magnitude) {
  return magnitude > type.overflow || (magnitude == type.overflow && type.dtype == COT_F8E4M3FN);
}

ALWAYS_INLINE bool widens_every_value(narrow_type type) {
  for (unsigned first = 0; first < 2 * type.sign; first += BATCH) {
    batch in;
    float out[BATCH];
    for (unsigned i = 0; i < BATCH; i++) {
      if (element_size(type.dtype) == 1) in.bytes[i] = (uint8_t)(first + i);
      if (element_size(type.dtype) == 2) in.words[i] = (uint16_t)(first + i);
    }
    widen_batch(type.dtype, &in, out);
    for (unsigned i = 0; i < BATCH; i++) {
      unsigned magnitude = (first + i) % type.sign;
      double expected = magnitude == type.overflow ? INFINITY : worth(type, magnitude);
      bool right = fabsf(out[i]) == expected && !signbit(out[i]) == (first < type.sign);
      if (stands_for_nan(type, magnitude) ? isnan(out[i]) : right) continue;
      printf("%s %#x widens to %a\n", type.name, first + i, out[i]);
      return false;
    }
  }
  return true;
}

// The nearest magnitude to each of a rising sequence of values.
typedef struct {
  unsigned magnitude;
  double boundary;  // halfway to the next
} sweep;

ALWAYS_INLINE unsigned sweep_to(narrow_type type, sweep *s, float value) {
  while (s->magnitude < type.overflow &&
         (value > s->boundary || (value == s->boundary && s->magnitude % 2))) {
    s->magnitude++;
    s->boundary = (worth(type, s->magnitude) + worth(type, s->magnitude + 1)) / 2;
  }
  return s->magnitude;
}

// Every boundary of every type is an f32 whose last 12 bits are zero.
ALWAYS_INLINE uint32_t next_f32(uint32_t bits, bool all) {
  return all || (bits & 0xfff) != 1 ? bits + 1 : bits | 0xfff;
}

ALWAYS_INLINE bool narrows_to_nearest(narrow_type type, bool negative, bool all) {
  sweep nearest = {0, worth(type, 1) / 2};
  for (uint32_t bits = 0; bits <= INT32_MAX;) {
    float in[BATCH];
    batch out;
    for (int i = 0; i < BATCH; i++, bits = next_f32(bits, all)) {
      // Arithmetic makes only quiet NaNs.
      uint32_t signed_bits = (bits > 0x7f800000 ? bits | 0x400000 : bits) | (uint32_t)negative << 31;
      memcpy(&in[i], &signed_bits, sizeof(float));
    }
    narrow_batch(type.dtype, in, &out);
    for (int i = 0; i < BATCH; i++) {
      unsigned magnitude = sweep_to(type, &nearest, fabsf(in[i]));
      unsigned expected = isnan(in[i]) || stands_for_nan(type, magnitude) ? 2 * type.sign - 1
                                                                          : negative * type.sign | magnitude;
      unsigned got = element_size(type.dtype) == 1 ? out.bytes[i] : out.words[i];
      if (got == expected) continue;
      printf("%a narrows to %s %#x, not %#x\n", in[i], type.name, got, expected);
      return false;
    }
  }
  return true;
}

ALWAYS_INLINE bool converts(narrow_type type, bool all) {
  if (!widens_every_value(type) || !narrows_to_nearest(type, false, all) ||
      !narrows_to_nearest(type, true, all))
    return false;
  printf("passed %s\n", type.name);
  return true;
}

int main(int argc, char **argv) {
  bool all = argc > 1 && strcmp(argv[1], "--all") == 0;
  return !(converts((narrow_type){COT_F16, "f16", 10, 15, 0x8000, 0x7c00}, all) &&
           converts((narrow_type){COT_BF16, "bf16", 7, 127, 0x8000, 0x7f80}, all) &&
           converts((narrow_type){COT_F8E5M2, "f8e5m2", 2, 15, 0x80, 0x7c}, all) &&
           converts((narrow_type){COT_F8E4M3FN, "f8e4m3fn", 3, 7, 0x80, 0x7f}, all));
}

#include "support/reference.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"

typedef enum {
  NAN_IEEE,           // the top exponent holds infinity and the NaNs
  NAN_ALL_ONES,       // no infinity; only the top magnitude is NaN
  NAN_NEGATIVE_ZERO,  // no infinity and no -0
} nan_encoding;

typedef struct {
  int exponent_bits, fraction_bits;
  nan_encoding nan;
} float_format;

static const float_format formats[DTYPE_COUNT] = {
    [COT_F16] = {5, 10, NAN_IEEE},
    [COT_BF16] = {8, 7, NAN_IEEE},
    [COT_F32] = {8, 23, NAN_IEEE},
    [COT_F64] = {11, 52, NAN_IEEE},
    [COT_F8E4M3FN] = {4, 3, NAN_ALL_ONES},
    [COT_F8E5M2] = {5, 2, NAN_IEEE},
    [COT_F8E4M3FNUZ] = {4, 3, NAN_NEGATIVE_ZERO},
    [COT_F8E5M2FNUZ] = {5, 2, NAN_NEGATIVE_ZERO},
};

static uint64_t ones(int bits) { return (UINT64_C(1) << bits) - 1; }
static int bias_of(const float_format *format) { return (int)ones(format->exponent_bits - 1); }
static uint64_t sign_of(const float_format *format) {
  return UINT64_C(1) << (format->exponent_bits + format->fraction_bits);
}

// The magnitude after the largest finite one.
static uint64_t overflow_of(const float_format *format) {
  return format->nan == NAN_IEEE ? ones(format->exponent_bits) << format->fraction_bits : sign_of(format) - 1;
}

static bool is_nan(const float_format *format, uint64_t bits) {
  uint64_t magnitude = bits & ~sign_of(format);
  if (format->nan == NAN_NEGATIVE_ZERO) return bits == sign_of(format);
  return format->nan == NAN_IEEE ? magnitude > overflow_of(format) : magnitude == overflow_of(format);
}

// A complex array is an array of twice as many of these.
static cot_dtype part_of(cot_dtype dtype) {
  return dtype == COT_C64 ? COT_F32 : dtype == COT_C128 ? COT_F64 : dtype;
}
static size_t parts_in(cot_dtype dtype) { return part_of(dtype) == dtype ? 1 : 2; }

static uint64_t get_bits(cot_dtype dtype, const void *array, size_t index) {
  switch (dtype_table[dtype].size) {
    case 1:
      return ((const uint8_t *)array)[index];
    case 2: {
      uint16_t bits;
      memcpy(&bits, (const char *)array + 2 * index, 2);
      return bits;
    }
    case 4: {
      uint32_t bits;
      memcpy(&bits, (const char *)array + 4 * index, 4);
      return bits;
    }
    default: {
      uint64_t bits;
      memcpy(&bits, (const char *)array + 8 * index, 8);
      return bits;
    }
  }
}

static void put_bits(cot_dtype dtype, void *array, size_t index, uint64_t bits) {
  switch (dtype_table[dtype].size) {
    case 1:
      ((uint8_t *)array)[index] = (uint8_t)bits;
      break;
    case 2:
      memcpy((char *)array + 2 * index, &bits, 2);
      break;
    case 4:
      memcpy((char *)array + 4 * index, &bits, 4);
      break;
    default:
      memcpy((char *)array + 8 * index, &bits, 8);
  }
}

static double power_of_two(int exponent) {
  double value;
  put_bits(COT_F64, &value, 0, (uint64_t)(exponent + 1023) << 52);
  return value;
}

static double get_float(cot_dtype dtype, const void *array, size_t index) {
  if (dtype == COT_F64) return ((const double *)array)[index];
  if (dtype == COT_F32) return ((const float *)array)[index];
  const float_format *format = &formats[dtype];
  uint64_t bits = get_bits(dtype, array, index);
  if (is_nan(format, bits)) return NAN;
  uint64_t magnitude = bits & ~sign_of(format);
  int exponent = (int)(magnitude >> format->fraction_bits);
  uint64_t significand = magnitude & ones(format->fraction_bits);
  if (exponent > 0) significand += UINT64_C(1) << format->fraction_bits;
  double last_place = power_of_two((exponent > 0 ? exponent : 1) - bias_of(format) - format->fraction_bits);
  double value = magnitude == overflow_of(format) ? INFINITY : (double)significand * last_place;
  return bits & sign_of(format) ? -value : value;
}

// Counts how many last places the value is worth, and lets rint round that to even.
static uint64_t nearest_magnitude(const float_format *format, double value) {
  if (isinf(value)) return overflow_of(format);
  int lowest = 1 - bias_of(format);
  int exponent = value < power_of_two(lowest) ? lowest : ilogb(value);
  uint64_t places = (uint64_t)rint(value * power_of_two(format->fraction_bits - exponent));
  uint64_t magnitude = ((uint64_t)(exponent - lowest) << format->fraction_bits) + places;
  return magnitude < overflow_of(format) ? magnitude : overflow_of(format);
}

static void put_float(cot_dtype dtype, void *array, size_t index, double value) {
  const float_format *format = &formats[dtype];
  if (dtype == COT_F64) {
    ((double *)array)[index] = value;
  } else if (dtype == COT_F32) {
    ((float *)array)[index] = (float)value;
  } else if (isnan(value)) {
    put_bits(dtype, array, index, sign_of(format) - 1);
  } else {
    put_bits(dtype, array, index,
             (signbit(value) ? sign_of(format) : 0) | nearest_magnitude(format, fabs(value)));
  }
}

// One operation's result in the accumulator's precision. A double has over twice the digits of a float, so
// rounding to it first changes nothing. Volatile keeps the operation from being fused with the next.
static double rounded(cot_dtype dtype, double value) {
  volatile double result = dtype == COT_F64 ? value : (float)value;
  return result;
}

static bool is_below(double a, double b) { return a < b || (a == b && signbit(a) && !signbit(b)); }

static void reduce_float(cot_dtype dtype, cot_reduction reduction, void *dst, const void *const *sources,
                         int source_count, size_t index) {
  double total = get_float(dtype, sources[0], index);
  for (int source = 1; source < source_count; source++) {
    double next = get_float(dtype, sources[source], index);
    if (reduction == COT_SUM || reduction == COT_AVG) total = rounded(dtype, total + next);
    if (reduction == COT_PROD) total = rounded(dtype, total * next);
    if (reduction == COT_MIN && (isnan(next) || is_below(next, total))) total = next;
    if (reduction == COT_MAX && (isnan(next) || is_below(total, next))) total = next;
  }
  if (reduction == COT_AVG) total = rounded(dtype, total / source_count);
  put_float(dtype, dst, index, total);
}

static void multiply_complex(cot_dtype part, void *dst, const void *const *sources, int source_count,
                             size_t index) {
  double a = get_float(part, sources[0], 2 * index);
  double b = get_float(part, sources[0], 2 * index + 1);
  for (int source = 1; source < source_count; source++) {
    double c = get_float(part, sources[source], 2 * index);
    double d = get_float(part, sources[source], 2 * index + 1);
    double real = rounded(part, rounded(part, a * c) - rounded(part, b * d));
    b = rounded(part, rounded(part, a * d) + rounded(part, b * c));
    a = real;
  }
  put_float(part, dst, 2 * index, a);
  put_float(part, dst, 2 * index + 1, b);
}

static uint64_t get_integer(cot_dtype dtype, const void *array, size_t index) {
  uint64_t bits = get_bits(dtype, array, index);
  switch (dtype) {
    case COT_PRED:
      return bits != 0;
    case COT_S8:
      return (uint64_t)(int8_t)bits;
    case COT_S16:
      return (uint64_t)(int16_t)bits;
    case COT_S32:
      return (uint64_t)(int32_t)bits;
    default:
      return bits;
  }
}

static void reduce_integer(cot_dtype dtype, cot_reduction reduction, void *dst, const void *const *sources,
                           int source_count, size_t index) {
  uint64_t total = get_integer(dtype, sources[0], index);
  for (int source = 1; source < source_count; source++) {
    uint64_t next = get_integer(dtype, sources[source], index);
    bool lower = dtype_table[dtype].family == DTYPE_SIGNED ? (int64_t)next < (int64_t)total : next < total;
    if (reduction == COT_SUM) total += next;
    if (reduction == COT_PROD) total *= next;
    if (reduction == COT_MIN && lower) total = next;
    if (reduction == COT_MAX && !lower) total = next;
    if (reduction == COT_AND) total &= next;
    if (reduction == COT_OR) total |= next;
    if (reduction == COT_XOR) total ^= next;
  }
  put_bits(dtype, dst, index, dtype == COT_PRED ? total != 0 : total);
}

void reference_reduce(cot_dtype dtype, cot_reduction reduction, void *dst, const void *const *sources,
                      int source_count, size_t count) {
  dtype_family family = dtype_table[dtype].family;
  cot_dtype part = part_of(dtype);
  if (family == DTYPE_COMPLEX && reduction == COT_PROD) {
    for (size_t i = 0; i < count; i++) multiply_complex(part, dst, sources, source_count, i);
  } else if (family == DTYPE_COMPLEX || family == DTYPE_FLOAT) {
    for (size_t i = 0; i < count * parts_in(dtype); i++)
      reduce_float(part, reduction, dst, sources, source_count, i);
  } else {
    for (size_t i = 0; i < count; i++) reduce_integer(dtype, reduction, dst, sources, source_count, i);
  }
}

static uint64_t random_float(const float_format *format, uint64_t random) {
  uint64_t sign = random >> 63 ? sign_of(format) : 0;
  uint64_t fraction = random & ones(format->fraction_bits);
  unsigned kind = random >> 52 & 0x7ff;
  if (kind < 8) return sign;
  if (kind < 16) return sign | fraction;
  if (kind == 16 && (random >> 48 & 7) == 0)
    return sign | overflow_of(format) | (random >> 51 & 1 ? fraction : 0);
  // The exponents lie around that of 1, which keeps most products finite.
  int reach = format->exponent_bits > 4 ? 6 : 3;
  int exponent = bias_of(format) - reach + (int)(kind % (2 * (unsigned)reach));
  // A narrow type's rounding hides the order of a sum, unless large terms swallow small ones and then cancel.
  if (format->fraction_bits <= 10 && format->exponent_bits > 4 && kind >= 0x700) {
    exponent = bias_of(format) + (kind & 1 ? 12 : -12);
    if (kind & 1) fraction = 0;
  }
  return sign | (uint64_t)exponent << format->fraction_bits | fraction;
}

// Spreads every bit of `value` over the whole word.
static uint64_t scramble(uint64_t value) {
  for (int round = 0; round < 2; round++) value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
  return value ^ value >> 32;
}

void reference_fill(cot_dtype dtype, void *out, size_t count, uint64_t seed) {
  cot_dtype part = part_of(dtype);
  bool floating = dtype_table[part].family == DTYPE_FLOAT;
  // Scrambled, so that nearby seeds do not give shifted copies of one sequence.
  uint64_t start = scramble(~seed);
  for (size_t i = 0; i < count * parts_in(dtype); i++) {
    uint64_t bits = scramble(start + i);
    if (floating) bits = random_float(&formats[part], bits);
    if (dtype == COT_PRED && bits >> 63) bits = 0;
    put_bits(part, out, i, bits);
  }
}

void reference_fill_exact(cot_dtype dtype, cot_reduction reduction, void *out, size_t count, uint64_t seed,
                          int source, int sources) {
  reference_fill(dtype, out, count, seed);
  cot_dtype part = part_of(dtype);
  if (dtype_table[part].family != DTYPE_FLOAT || reduction == COT_MIN || reduction == COT_MAX) return;
  const float_format *format = &formats[part];
  uint64_t twice = UINT64_C(1) << format->fraction_bits;
  // A sum has at most 8 terms of 1 or -1, which even f8e5m2 adds exactly. Complex factors are 1 + 2i or its
  // negative, whose powers have no part that is zero, with a sign that would depend on the order.
  size_t stride = reduction == COT_PROD ? 1 : ((size_t)sources + 7) / 8;
  for (size_t i = 0; i < count * parts_in(dtype); i++) {
    uint64_t random = scramble(seed + (reduction == COT_PROD ? i / parts_in(dtype) : i));
    uint64_t bits = (random & 1 ? sign_of(format) : 0) | (uint64_t)bias_of(format) * twice;
    if (reduction == COT_PROD && i % parts_in(dtype)) bits += twice;
    put_bits(part, out, i, (i + (size_t)source) % stride ? 0 : bits);
  }
}

size_t reference_first_difference(cot_dtype dtype, const void *a, const void *b, size_t count) {
  if (count == 0 || memcmp(a, b, count * dtype_table[dtype].size) == 0) return count;
  cot_dtype part = part_of(dtype);
  bool floating = dtype_table[part].family == DTYPE_FLOAT;
  for (size_t i = 0; i < count * parts_in(dtype); i++) {
    uint64_t left = get_bits(part, a, i);
    uint64_t right = get_bits(part, b, i);
    if (left == right || (floating && is_nan(&formats[part], left) && is_nan(&formats[part], right)))
      continue;
    return i / parts_in(dtype);
  }
  return count;
}

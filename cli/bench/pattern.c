// A block repeats one short tile, so that writing and checking run at the speed of memcpy and memcmp.
#include "bench/pattern.h"

#include <math.h>
#include <string.h>

enum {
  TILE = 127,  // a prime, so that a misplaced chunk shows
  WIDEST_ELEMENT = 16,
  FREE_RANKS = 64,  // the inputs of any more cancel in pairs, which keeps a sum within f8's range
};

typedef struct {
  int exponent_bits;  // 0 for the integers and pred
  int fraction_bits;
  int parts;
} float_format;

static float_format format_of(cot_dtype dtype) {
  static const float_format formats[] = {
      [COT_F16] = {5, 10, 1}, [COT_BF16] = {8, 7, 1},   [COT_F32] = {8, 23, 1},     [COT_F64] = {11, 52, 1},
      [COT_C64] = {8, 23, 2}, [COT_C128] = {11, 52, 2}, [COT_F8E4M3FN] = {4, 3, 1}, [COT_F8E5M2] = {5, 2, 1},
  };
  return (size_t)dtype < sizeof formats / sizeof *formats ? formats[dtype] : (float_format){0};
}

// Rounds to nearest even. The values here are too small to overflow.
static uint64_t encode(double value, float_format format) {
  int least = 2 - (1 << (format.exponent_bits - 1));
  int exponent = value != 0 && ilogb(value) > least ? ilogb(value) : least;
  uint64_t significand = (uint64_t)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
  uint64_t sign = (uint64_t)(signbit(value) != 0) << (format.exponent_bits + format.fraction_bits);
  return sign | (((uint64_t)(exponent - least) << format.fraction_bits) + significand);
}

static uint64_t scramble(uint64_t seed, uint64_t more) {
  uint64_t mixed = (seed + more + 1) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  return mixed ^ mixed >> 32;
}

// The functions from here to make_tile each give one element: the reduction over the ranks from `first` to
// `last`, which for one rank is its input.
typedef struct {
  const call *call;
  uint64_t seed;
  int first;
  int last;
} element;

static uint64_t integer_input(const element *e, int rank) {
  uint64_t noise = scramble(e->seed, rank);
  if (e->call->dtype == COT_PRED) return noise & 1;
  return e->call->reduction == COT_PROD ? noise | 1 : noise;  // or long products would all be 0
}

static uint64_t combine_integers(uint64_t a, uint64_t b, cot_dtype dtype, cot_reduction reduction) {
  // Shifted to the top, with the sign flipped, narrow and signed values compare as uint64_t.
  int shift = 64 - 8 * (int)cot_dtype_size(dtype);
  uint64_t flip = (uint64_t)(dtype >= COT_S8 && dtype <= COT_S64) << 63;
  bool less = (a << shift ^ flip) < (b << shift ^ flip);
  switch (reduction) {
    case COT_SUM:
      return dtype == COT_PRED ? a | b : a + b;
    case COT_PROD:
      return a * b;
    case COT_MIN:
      return less ? a : b;
    case COT_MAX:
      return less ? b : a;
    case COT_AND:
      return a & b;
    case COT_OR:
      return a | b;
    default:
      return a ^ b;
  }
}

static void integer_element(const element *e, unsigned char *out) {
  uint64_t value = integer_input(e, e->first);
  for (int rank = e->first + 1; rank <= e->last; rank++) {
    value = combine_integers(value, integer_input(e, rank), e->call->dtype, e->call->reduction);
  }
  memcpy(out, &value, cot_dtype_size(e->call->dtype));
}

typedef struct {
  double real;
  double imaginary;
} number;

// Whole numbers that f8 holds exactly, chosen so that no result overflows it: sums of small ones around 0,
// and products of units and one larger factor.
static number float_input(const element *e, int rank, bool complex) {
  static const double small[] = {-4, -3, -2, -1, 1, 2, 3, 4};
  bool cancels = rank >= FREE_RANKS && rank % 2;  // the rank before it, since `small` is symmetric
  uint64_t noise = cancels ? ~scramble(e->seed, rank - 1) : scramble(e->seed, rank);
  number any = {small[noise & 7], complex ? small[noise >> 3 & 7] : 0};
  if (e->call->reduction != COT_PROD || e->seed % e->call->size == (uint64_t)rank) return any;
  double unit = noise & 1 ? 1 : -1;
  return complex && noise & 2 ? (number){0, unit} : (number){unit, 0};
}

static number combine_floats(number a, number b, cot_reduction reduction, bool complex) {
  if (reduction == COT_MIN) return a.real < b.real ? a : b;
  if (reduction == COT_MAX) return a.real < b.real ? b : a;
  if (reduction != COT_PROD) return (number){a.real + b.real, a.imaginary + b.imaginary};
  if (!complex) return (number){a.real * b.real, 0};
  return (number){a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

static void float_element(const element *e, float_format format, unsigned char *out) {
  bool complex = format.parts == 2;
  number value = float_input(e, e->first, complex);
  for (int rank = e->first + 1; rank <= e->last; rank++) {
    value = combine_floats(value, float_input(e, rank, complex), e->call->reduction, complex);
  }
  size_t width = cot_dtype_size(e->call->dtype) / format.parts;
  for (int part = 0; part < format.parts; part++) {
    double exact = part == 0 ? value.real : value.imaginary;
    if (e->call->reduction == COT_AVG) exact /= e->last - e->first + 1;
    uint64_t bits =
        encode(width < sizeof(double) ? (float)exact : exact, format);  // through f32, as promised
    memcpy(out + part * width, &bits, width);
  }
}

static void any_element(const element *e, unsigned char *out) {
  uint64_t noise[2] = {integer_input(e, e->first), scramble(~e->seed, e->first)};
  memcpy(out, noise, cot_dtype_size(e->call->dtype));
}

// Returns the tile's size in bytes.
static size_t make_tile(const operation *op, const call *c, uint64_t round, origin from,
                        unsigned char *tile) {
  element e = {.call = c, .first = from.rank, .last = from.rank};
  if (from.rank == EVERY_RANK) e = (element){.call = c, .first = 0, .last = c->size - 1};
  float_format format = format_of(c->dtype);
  size_t width = cot_dtype_size(c->dtype);
  size_t count = from.count < TILE ? from.count : TILE;
  uint64_t block_seed = scramble(scramble(0, round), from.block);
  for (size_t i = 0; i < count; i++) {
    e.seed = scramble(block_seed, i);
    if (!op->reduces) {
      any_element(&e, tile + i * width);
    } else if (format.exponent_bits) {
      float_element(&e, format, tile + i * width);
    } else {
      integer_element(&e, tile + i * width);
    }
  }
  return count * width;
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

void pattern_write(const operation *op, const call *c, uint64_t round) {
  unsigned char tile[TILE * WIDEST_ELEMENT];
  size_t bytes = c->count * cot_dtype_size(c->dtype);
  for (int block = 0; block < extent_blocks(op->src, c->size); block++) {
    unsigned char *src = (unsigned char *)c->src + block * bytes;
    size_t step = make_tile(op, c, round, (origin){c->rank, block, c->count}, tile);
    for (size_t at = 0; at < bytes; at += step) memcpy(src + at, tile, smaller(step, bytes - at));
  }
}

bool pattern_check(const operation *op, const call *c, uint64_t round, size_t *wrong) {
  unsigned char tile[TILE * WIDEST_ELEMENT];
  size_t width = cot_dtype_size(c->dtype);
  for (int block = 0; block < extent_blocks(op->dst, c->size); block++) {
    origin from = op->origin(c, block);
    if (from.rank == COT_NO_RANK) continue;
    const unsigned char *dst = (unsigned char *)c->dst + block * c->count * width;
    size_t bytes = from.count * width;
    size_t step = make_tile(op, c, round, from, tile);
    for (size_t at = 0; at < bytes; at += step) {
      if (memcmp(dst + at, tile, smaller(step, bytes - at)) == 0) continue;
      size_t same = 0;
      while (dst[at + same] == tile[same]) same++;
      *wrong = block * c->count + (at + same) / width;
      return false;
    }
  }
  return true;
}

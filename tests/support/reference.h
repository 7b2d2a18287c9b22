// What a reduction must give, worked out slowly and with none of the kernels' code. It needs no cmocka, and
// assumes the default floating-point modes.
#pragma once

#include <coterie/dtype.h>
#include <stddef.h>
#include <stdint.h>

// `dst` may be exactly one of the sources.
void reference_reduce(cot_dtype, cot_reduction, void *dst, const void *const *sources, int source_count,
                      size_t count);

// Seeded values of any dtype. Floats are of mixed magnitude, so that the order of a reduction shows in its
// bits, with a few zeros and subnormals and very few infinities and NaNs.
void reference_fill(cot_dtype, void *out, size_t count, uint64_t seed);

// Seeded values for one of `sources` operands, up to 20 of them, whose reduction is the same in any order.
void reference_fill_exact(cot_dtype, cot_reduction, void *out, size_t count, uint64_t seed, int source,
                          int sources);

// The index of the first element whose bits differ, or `count`. Any NaN equals any NaN.
size_t reference_first_difference(cot_dtype, const void *a, const void *b, size_t count);

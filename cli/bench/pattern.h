// Inputs, and the outputs that they must give, in any dtype and without the library's help.
#pragma once

#include "bench/operations.h"

// Writes all blocks of the call's input. Each `round` has other values.
void pattern_write(const operation *op, const call *c, uint64_t round);

// Whether the call's output is right, bit for bit. If not, `*wrong` is the first element that is not.
bool pattern_check(const operation *op, const call *c, uint64_t round, size_t *wrong);

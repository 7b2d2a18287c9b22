// Reading a public struct that opens with its own size.
#pragma once

#include "base/status.h"

// Copies what the caller's version of the struct has into `out`, and zeroes the rest. `given` may be NULL. A
// longer struct is accepted if the fields that this version does not know are zero. A `struct_size` of zero
// stands for `first_size`, the size that the struct was first released with, which must never change.
cot_status options_read(const void *given, const char *type_name, size_t first_size, void *out,
                        size_t out_size);

// The size of `type` up to the end of `field`.
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(__typeof__(((type *)0)->field)))

// Setting up several local ranks from one thread.
// Each blocks until the others have joined, so each gets a thread.
#pragma once

#include <stdatomic.h>

#include "base/status.h"

// Makes the communicator numbered `index`. `doomed` is set once another of them has failed.
typedef cot_status rank_maker(const void *context, size_t index, const atomic_bool *doomed, cot_comm **out);

// Checks `count`, and clears that many entries of `out`.
cot_status many_begin(size_t count, cot_comm **out);

// All succeed, or the first failure is returned and `out` holds only NULLs.
cot_status many_make(rank_maker *make, const void *context, size_t count, cot_comm **out);

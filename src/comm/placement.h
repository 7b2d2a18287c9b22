// Finding out where the ranks are, and choosing the backend that suits that.
#pragma once

#include "backends/backend.h"

// Blocks until all ranks have joined. `named` may be NULL on the host, for the best backend.
cot_status placement_join(const backend *named, const join_params *params, endpoint **out);

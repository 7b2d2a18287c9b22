// One-sided access in the shared-memory backend.
#pragma once

#include "backends/backend.h"

cot_status one_sided_run(endpoint *self, const remote_access *access);
cot_status one_sided_locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                            void **out);

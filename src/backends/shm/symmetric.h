// Symmetric memory: one range of the group's shared file, holding a header and then an equal part for each
// rank.
#pragma once

#include "backends/shm/shm.h"

// A failure of the group is returned. If instead some rank cannot have the memory, all get the same
// `refusal`.
cot_status symmetric_alloc(shm_endpoint *shm, const collective *call, void **out, failure *refusal);

cot_status symmetric_locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                            void **out);

bool symmetric_free(void *memory);

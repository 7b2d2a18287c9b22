// A range of an array that the ranks of each host divide evenly among themselves, where hosts hold
// consecutive ranks. Hosts of different sizes cut it in different places.
#pragma once

#include "backends/tiered/tiered.h"

typedef struct {
  size_t at, count;
} element_range;

element_range range_overlap(element_range a, element_range b);

element_range slice_of(const tiered_endpoint *self, int rank, element_range whole);

// Plans the move of what `theirs` has in common with `own`, which lies at `buffer`.
void slices_plan_overlap(tiered_endpoint *self, cot_direction direction, int peer, element_range theirs,
                         element_range own, char *buffer, cot_dtype dtype);

// Plans the move of this rank's slice, which lies at `buffer`, to or from the slices of another host.
void slices_plan(tiered_endpoint *self, cot_direction direction, int host, element_range whole, char *buffer,
                 cot_dtype dtype);

// Runs a ragged all-to-all among the ranks of this host, by the lists of tiered_list.
cot_status slices_exchange(tiered_endpoint *self, const collective *call, const char *src, char *dst);

// Fills that range of the call's `dst` from the slices of this host's ranks. This rank's is at `own`, which
// is its place in `dst` unless the slices are all alike.
cot_status slices_gather(tiered_endpoint *self, const collective *call, element_range whole, const char *own);

// The symmetric memory that the GPU backends have handed out in this process.
#pragma once

#include "backends/gpu/gpu.h"

typedef struct region {
  struct region *next;
  const backend *backend;
  const void *scope;
  uint64_t serial;  // the same on all ranks, and different for each region of a scope
  char *base;
  size_t bytes;
} region;

// The caller keeps `added` until it has been removed.
void regions_add(region *added);

// Removes the backend's region that starts at `base`; NULL if there is none.
region *regions_remove(const backend *owner, const void *base);

// A number over 1 that names the same place on every rank,
// or 0 unless all the bytes lie in one region of the endpoint's scope.
uint64_t regions_place(const gpu_endpoint *gpu, const void *memory, size_t bytes);

// Has all ranks learn whether each got its memory. Returns the control plane's failure. `refusal`, which says
// how it went for this rank, is made a failure if it was one for any.
cot_status regions_vote(gpu_endpoint *gpu, const collective *call, failure *refusal);

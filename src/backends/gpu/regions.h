// The symmetric memory that the GPU backends have handed out in this process.
#pragma once

#include "backends/gpu/endpoint.h"

typedef struct region {
  struct region *next;
  const void *kind;   // an address of the backend's own
  const void *scope;  // NULL if no communicator knows it
  uint64_t serial;    // the same on all ranks, and different for each region of a scope
  cot_device *device;
  char *base;
  size_t bytes;

  // For memory that the ranks must give back together.
  struct region *older;
  atomic_bool freed;  // by this rank's caller
} region;

// The caller keeps `added` until it has been removed.
void regions_add(region *added);

// Removes the region of that kind that starts at `base`; NULL if there is none.
region *regions_remove(const void *kind, const void *base);

// Takes the regions out of a scope that is ending, since a later one may have its address.
void regions_close_scope(const void *scope);

// Whether all the bytes lie in one region on that device.
bool regions_hold(const cot_device *device, const void *memory, size_t bytes);

// A number over 1 that names the same place on every rank,
// or 0 unless all the bytes lie in one region of the endpoint's scope.
uint64_t regions_place(const gpu_endpoint *gpu, const void *memory, size_t bytes);

// Has all ranks learn whether each got its memory. Returns the control plane's failure. `refusal`, which says
// how it went for this rank, is made a failure if it was one for any.
cot_status regions_vote(gpu_endpoint *gpu, const collective *call, failure *refusal);

// Moves the regions that all ranks have freed from the list `*newest`, which is the same on all, to
// `*garbage`.
cot_status regions_find_garbage(gpu_endpoint *gpu, const collective *call, region **newest, region **garbage);

// Counts what one rank's collectives do to shared memory, as if each rank had a core and a cache of any size.
#pragma once

#include "backends/shm/shm.h"

typedef struct {
  size_t lines;  // cache lines read that another rank has written since this one last had them; once a step
  size_t bytes;  // read or written in staging and in symmetric memory
} traffic;

// Before the ranks start, which must be processes.
void meter_prepare(void);

// From now on the endpoint, which only sums f32, and the allocation that holds `symmetric` are metered.
void meter_attach(shm_endpoint *shm, const void *symmetric);

// For what the caller itself writes.
void meter_write(const void *start, size_t bytes);

// What has been counted since the last time.
traffic meter_take(void);

// `--device` and `--backend`: where a command's ranks run.
#pragma once

#include <coterie/coterie.h>

// Zeroed, it is the host with its best backend.
typedef struct {
  const char *device;
  const char *backend;
} placement;

// Exits if either name is unknown. A backend for GPUs alone implies `--device cuda`.
void placement_check(placement *place);

// The GPU of that rank, in turn, or NULL for the host. Exits if there is none.
cot_device *placement_gpu(const placement *place, int rank);

// Copies host memory into `buffer`, or out of it, and waits.
cot_status placement_copy(cot_buffer *buffer, void *host, bool to_host);

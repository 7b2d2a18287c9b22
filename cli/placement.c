#include "placement.h"

#include <stdlib.h>
#include <string.h>

#include "commands.h"

void placement_check(placement *place) {
  if (place->device && strcmp(place->device, "host") != 0 && strcmp(place->device, "cuda") != 0)
    command_misuse("--device: '%s' is neither host nor cuda", place->device);
  uint64_t abilities;
  if (cot_backend_abilities(place->backend, &abilities) != COT_OK)
    exit(command_error("%s", cot_last_error()));
  if (!place->device && !(abilities & COT_ABILITY_HOST_MEMORY)) place->device = "cuda";
  placement_gpu(place, 0);
}

cot_device *placement_gpu(const placement *place, int rank) {
  if (!place->device || strcmp(place->device, "cuda") != 0) return NULL;
  int count;
  cot_device *gpu = NULL;
  if (cot_device_cuda_count(&count) != COT_OK || cot_device_cuda(rank % count, &gpu) != COT_OK)
    exit(command_error("--device cuda: %s", cot_last_error()));
  return gpu;
}

cot_status placement_copy(cot_buffer *buffer, void *host, bool to_host) {
  size_t bytes = cot_buffer_bytes(buffer);
  cot_event *copied;
  cot_status status = to_host ? cot_buffer_read(buffer, 0, host, bytes, NULL, &copied)
                              : cot_buffer_write(buffer, 0, host, bytes, NULL, &copied);
  if (status == COT_OK) status = cot_event_wait(copied);
  cot_event_release(copied);
  return status;
}

#include "backends/backend.h"

#include <string.h>

#include "backends/nccl/nccl.h"
#include "backends/nvshmem/nvshmem.h"
#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"

const backend *const backend_list[] = {&shm_backend,  &tiered_backend,  &ucx_backend,
                                       &nccl_backend, &nvshmem_backend, NULL};

static cot_status backend_find(const char *name, const backend **out) {
  text known = {0};
  for (const backend *const *each = backend_list; *each; each++) {
    *out = *each;
    if (!name || !*name || strcmp(name, (*each)->name) == 0) return COT_OK;
    text_append(&known, " %s", (*each)->name);
  }
  return FAIL(COT_UNSUPPORTED, "there is no backend \"%.64s\"; this library has:%s", name, known.chars);
}

static cot_status probe(const backend *chosen, uint64_t *abilities) {
  uint64_t found = chosen->abilities;
  if (chosen->probe && chosen->probe(&found) != COT_OK)
    return FAIL(COT_UNSUPPORTED, "the %s backend cannot be used: %s", chosen->name, cot_last_error());
  *abilities = found;
  return COT_OK;
}

cot_status backend_choose(const char *name, const cot_device *device, const backend **out) {
  bool on_gpu = device->ops == &cuda_ops;
  if (!on_gpu && device != cot_device_host())
    return FAIL(COT_UNSUPPORTED, "no backend runs on the device %s", device->name);
  TRY(backend_find(on_gpu && !(name && *name) ? nccl_backend.name : name, out));
  uint64_t abilities;
  TRY(probe(*out, &abilities));
  if (abilities & (on_gpu ? COT_ABILITY_DEVICE_MEMORY : COT_ABILITY_HOST_MEMORY)) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "the %s backend does not run on the device %s", (*out)->name, device->name);
}

const char *cot_backend_name(size_t index) {
  return index < LENGTH_OF(backend_list) - 1 ? backend_list[index]->name : NULL;
}

cot_status cot_backend_abilities(const char *name, uint64_t *out) {
  TRY(CLEAR_OUTPUT(out));
  const backend *found = NULL;
  TRY(backend_find(name, &found));
  return probe(found, out);
}

#include "backends/gpu/regions.h"

#include "base/digest.h"
#include "base/process.h"

static _Atomic(region *) regions;  // changed under process_lock

void regions_add(region *added) {
  process_lock();
  added->next = regions;
  regions = added;
  process_unlock();
}

region *regions_remove(const backend *owner, const void *base) {
  if (!regions) return NULL;
  process_lock();
  region *before = NULL;
  region *found = regions;
  for (; found && (found->backend != owner || found->base != base); found = found->next) before = found;
  if (found && before) before->next = found->next;
  if (found && !before) regions = found->next;
  process_unlock();
  return found;
}

uint64_t regions_place(const gpu_endpoint *gpu, const void *memory, size_t bytes) {
  if (!regions) return 0;
  uint64_t place = 0;
  process_lock();
  for (const region *each = regions; each && !place; each = each->next) {
    size_t offset = (uintptr_t)memory - (uintptr_t)each->base;
    if (each->scope == gpu->scope && offset <= each->bytes && bytes <= each->bytes - offset)
      place = digest_add(digest_add(0, each->serial), offset) | UINT64_C(1) << 63;
  }
  process_unlock();
  return place;
}

cot_status regions_vote(gpu_endpoint *gpu, const collective *call, failure *refusal) {
  uint64_t objection = refusal->status == COT_OK ? 0 : (uint64_t)refusal->status << 32 | (uint64_t)gpu->rank;
  TRY(gpu_consult_max(gpu, &call->signature, &objection, 1));
  if (objection && refusal->status == COT_OK) {
    failure_capture(refusal, FAIL((cot_status)(objection >> 32), "rank %d could not allocate %zu bytes",
                                  (int)(uint32_t)objection, call->bytes));
  }
  return COT_OK;
}

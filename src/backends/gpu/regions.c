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

region *regions_remove(const void *kind, const void *base) {
  if (!regions) return NULL;
  process_lock();
  region *before = NULL;
  region *found = regions;
  for (; found && (found->kind != kind || found->base != base); found = found->next) before = found;
  if (found && before) before->next = found->next;
  if (found && !before) regions = found->next;
  process_unlock();
  return found;
}

void regions_close_scope(const void *scope) {
  process_lock();
  for (region *each = regions; each; each = each->next) {
    if (each->scope == scope) each->scope = NULL;
  }
  process_unlock();
}

// Under process_lock.
static const region *find(const void *memory, size_t bytes) {
  const region *each = regions;
  for (; each; each = each->next) {
    size_t offset = (uintptr_t)memory - (uintptr_t)each->base;
    if (offset <= each->bytes && bytes <= each->bytes - offset) break;
  }
  return each;
}

bool regions_hold(const cot_device *device, const void *memory, size_t bytes) {
  if (!regions) return false;
  process_lock();
  const region *found = find(memory, bytes);
  bool held = found && found->device == device;
  process_unlock();
  return held;
}

uint64_t regions_place(const gpu_endpoint *gpu, const void *memory, size_t bytes) {
  if (!regions) return 0;
  uint64_t place = 0;
  process_lock();
  const region *found = find(memory, bytes);
  if (found && found->scope == gpu->scope)
    place = digest_add(digest_add(0, found->serial), (uintptr_t)memory - (uintptr_t)found->base) | UINT64_C(1)
                                                                                                       << 63;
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

cot_status regions_find_garbage(gpu_endpoint *gpu, const collective *call, region **newest,
                                region **garbage) {
  for (region **link = newest; *link;) {
    uint64_t held[64];
    size_t count = 0;
    for (region *each = *link; each && count < LENGTH_OF(held); each = each->older)
      held[count++] = !atomic_load(&each->freed);
    TRY(gpu_consult_max(gpu, &call->signature, held, count));
    for (size_t i = 0; i < count && *link; i++) {
      region *each = *link;
      if (held[i]) {
        link = &each->older;
        continue;
      }
      *link = each->older;
      each->older = *garbage;
      *garbage = each;
    }
  }
  return COT_OK;
}

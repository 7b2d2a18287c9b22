// NCCL places each window by a local allocator, and its kernels assume that all ranks' lie alike. So the
// ranks deregister theirs together, in the next allocation after all have freed it.
#include "backends/nccl/memory.h"

#include <stdlib.h>

#include "base/process.h"
#include "base/reference.h"
#include "device/chore.h"

enum { WINDOW_ALIGNMENT = 4096 };

// Tells this backend's regions from those of others.
static const char kind;

typedef struct {
  region region;
  atomic_size_t references;  // the caller's, and the window's
  nccl_window window;        // NCCL may write it until it is aborted
  unsigned generation;
} allocation;

static void discard(void *context) {
  allocation *self = context;
  if (self->region.base && cuda_enter(self->region.device) == COT_OK) {
    nccl.ncclMemFree(self->region.base);
    IGNORE(cuda_leave(COT_OK));
  }
  free(self);
}

static void drop(allocation *self) {
  if (self && reference_drop(&self->references)) chore_start(discard, self);
}

// The caller drops `*out` after a failure too.
static cot_status obtain(cot_device *device, size_t bytes, allocation **out) {
  allocation *self = *out = malloc(sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory to keep track of an allocation");
  *self = (allocation){.region = {.kind = &kind, .device = device, .bytes = bytes},
                       .references = 1,
                       .generation = process_generation};
  void *base = NULL;
  if (bytes > PTRDIFF_MAX || nccl.ncclMemAlloc(&base, round_up(bytes, WINDOW_ALIGNMENT)) != NCCL_OK)
    return FAIL(COT_OUT_OF_MEMORY, "NCCL cannot allocate %zu bytes on %s", bytes, device->name);
  self->region.base = base;
  return cuda_move(device, base, NULL, bytes);
}

static cot_status hand_out(allocation *made, const failure *outcome, void **out) {
  if (made && outcome->status == COT_OK) {
    regions_add(&made->region);
    *out = made->region.base;
  } else {
    drop(made);
  }
  return failure_raise(outcome);
}

// A window that cannot be deregistered goes back on the list, since NCCL may be using it until it is aborted.
static cot_status collect_garbage(nccl_endpoint *owner, const collective *call) {
  region *garbage = NULL;
  nccl_session *session = &owner->collectives;
  cot_status status = regions_find_garbage(&owner->gpu, call, &owner->windows, &garbage);
  for (region *older; garbage; garbage = older) {
    older = garbage->older;
    if (status == COT_OK) status = session_enter(session, &owner->gpu);
    if (status == COT_OK) {
      nccl_result result = nccl.ncclCommWindowDeregister(session->handle, ((allocation *)garbage)->window);
      status = session_leave(session, nccl_check(result, "deregister a window"));
    }
    if (status == COT_OK) {
      drop((allocation *)garbage);
    } else {
      garbage->older = owner->windows;
      owner->windows = garbage;
    }
  }
  return status;
}

static cot_status register_window(nccl_endpoint *owner, allocation *self, uint64_t serial) {
  nccl_session *session = &owner->collectives;
  reference_add(&self->references);
  self->region.scope = owner->gpu.scope;
  self->region.serial = serial;
  self->region.older = owner->windows;
  owner->windows = &self->region;
  TRY(session_enter(session, &owner->gpu));
  nccl_result result = nccl.ncclCommWindowRegister(session->handle, self->region.base,
                                                   round_up(self->region.bytes, WINDOW_ALIGNMENT),
                                                   &self->window, NCCL_SYMMETRIC_WINDOW);
  return session_leave(session,
                       session_finish(session, &owner->gpu, GPU_ALL_RANKS, result, "register a window"));
}

static cot_status allocate(nccl_endpoint *owner, const collective *call, allocation **made,
                           failure *refusal) {
  gpu_endpoint *gpu = &owner->gpu;
  TRY(gpu_settle(gpu));
  TRY(collect_garbage(owner, call));
  if (call->bytes) failure_capture(refusal, obtain(gpu->device, call->bytes, made));
  TRY(regions_vote(gpu, call, refusal));
  if (!*made || refusal->status != COT_OK || !owner->has_windows) return COT_OK;
  return register_window(owner, *made, call->signature.number);
}

cot_status nccl_alloc(endpoint *self, const collective *call, void **out) {
  gpu_endpoint *gpu = gpu_of(self);
  allocation *made = NULL;
  failure refusal = {0};
  cot_status status = cuda_enter(gpu->device);
  if (status == COT_OK) status = cuda_leave(allocate(nccl_of(gpu), call, &made, &refusal));
  if (status == COT_OK) status = gpu_conclude(gpu, &call->signature, NULL, 0);
  if (status != COT_OK) failure_capture(&refusal, gpu_stop(gpu, status));
  return hand_out(made, &refusal, out);
}

cot_status nccl_alloc_local(cot_device *device, size_t bytes, void **out) {
  allocation *made = NULL;
  failure outcome = {0};
  TRY(nccl_load());
  TRY(cuda_enter(device));
  failure_capture(&outcome, cuda_leave(bytes ? obtain(device, bytes, &made) : COT_OK));
  return hand_out(made, &outcome, out);
}

bool nccl_free(void *memory) {
  allocation *found = (allocation *)regions_remove(&kind, memory);
  if (!found || found->generation != process_generation) return found;
  atomic_store(&found->region.freed, true);
  drop(found);
  return true;
}

void nccl_forget_windows(nccl_endpoint *self) {
  regions_close_scope(self->gpu.scope);
  for (region *each = self->windows, *older; each; each = older) {
    older = each->older;
    drop((allocation *)each);
  }
}

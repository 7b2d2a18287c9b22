// The symmetric heap. Freeing is a barrier of all PEs, but cot_free is local. So memory goes back at the next
// allocation, once every PE has let go of it.
#include <stdlib.h>

#include "backends/gpu/regions.h"
#include "backends/nvshmem/limits.h"
#include "backends/nvshmem/nvshmem.h"

// The same on all PEs. Only who has claimed the world touches these.
static struct {
  region *newest;
  uint64_t serial;
} heap;

typedef struct {
  region *garbage;
  size_t bytes;
  void *base;
} heap_change;

static cot_status change_heap(void *arguments) {
  heap_change *change = arguments;
  for (region *each = change->garbage, *older; each; each = older) {
    older = each->older;
    shmem.nvshmem_free(each->base);
    free(each);
  }
  change->base = shmem.nvshmem_align(SHMEM_PAGE, change->bytes);
  if (change->base) shmem_note_allocation(change->base, change->bytes, SHMEM_PAGE);
  return COT_OK;
}

static cot_status check_room(const gpu_endpoint *gpu, const heap_change *change) {
  // What fits where another has been needs no more of the GPU's memory.
  for (const region *each = change->garbage; each; each = each->older) {
    if (each->bytes > SHMEM_PAGE && each->bytes - SHMEM_PAGE >= change->bytes) return COT_OK;
  }
  TRY(cuda_enter(gpu->device));
  return cuda_leave(shmem_check_room(change->bytes, SHMEM_PAGE, world.sharers));
}

// Takes over `*fresh` if the heap grows.
static cot_status allocate(gpu_endpoint *gpu, const collective *call, region **fresh, failure *refusal,
                           void **out) {
  static heap_change change;  // garbage stays in it if the allocation is refused
  change.bytes = call->bytes;
  TRY(regions_find_garbage(gpu, call, &heap.newest, &change.garbage));
  failure_capture(refusal, check_room(gpu, &change));
  TRY(regions_vote(gpu, call, refusal));
  if (refusal->status != COT_OK) return COT_OK;
  TRY(shmem_run_as_chore(gpu, change_heap, &change, "NVSHMEM is still allocating"));
  change.garbage = NULL;
  region *made = change.base ? *fresh : NULL;
  if (made) {
    *fresh = NULL;
    *made = (region){NULL,        &heap,       &world,      ++heap.serial, gpu->device,
                     change.base, call->bytes, heap.newest, .freed = true};
    heap.newest = made;
  }
  failure_capture(refusal,
                  made ? cuda_move(gpu->device, change.base, NULL, call->bytes)
                       : FAIL(COT_OUT_OF_MEMORY, "NVSHMEM's heap has no room for %zu bytes", call->bytes));
  // Also keeps peers from writing here before the zeros are.
  TRY(regions_vote(gpu, call, refusal));
  if (!made || refusal->status != COT_OK) return COT_OK;
  atomic_store(&made->freed, false);
  regions_add(made);
  *out = change.base;
  return COT_OK;
}

static cot_status check_request(const gpu_endpoint *gpu) {
  if (gpu->size == world.size) return shmem_claim();
  return FAIL(COT_UNSUPPORTED, "NVSHMEM allocates for all of its %d PEs, but this communicator has %d",
              world.size, gpu->size);
}

cot_status shmem_alloc(endpoint *self, const collective *call, void **out) {
  gpu_endpoint *gpu = gpu_of(self);
  TRY(gpu_settle(gpu));
  failure refusal = {0};
  if (call->bytes) failure_capture(&refusal, check_request(gpu));
  bool claimed = call->bytes && refusal.status == COT_OK;
  region *fresh = claimed ? malloc(sizeof *fresh) : NULL;
  if (claimed && !fresh)
    failure_capture(&refusal, FAIL(COT_OUT_OF_MEMORY, "no memory to keep track of an allocation"));
  // This also shows that the sizes are equal, which NVSHMEM takes on trust.
  cot_status status = regions_vote(gpu, call, &refusal);
  if (status == COT_OK && refusal.status == COT_OK && fresh)
    status = allocate(gpu, call, &fresh, &refusal, out);
  if (claimed) shmem_let_go();
  if (status == COT_OK) status = gpu_conclude(gpu, &call->signature, NULL, 0);
  free(fresh);
  if (status == COT_OK) return failure_raise(&refusal);
  shmem_free(*out);
  *out = NULL;
  return gpu_fail(gpu, status);
}

bool shmem_free(void *memory) {
  region *found = regions_remove(&heap, memory);
  if (found) atomic_store(&found->freed, true);
  return found;
}

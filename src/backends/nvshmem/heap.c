// The symmetric heap. Freeing is a barrier of all PEs, but cot_free is local. So memory goes back at the next
// allocation, once every PE has let go of it.
#include <stdlib.h>

#include "backends/gpu/regions.h"
#include "backends/nvshmem/nvshmem.h"

typedef struct block {
  region region;
  struct block *older;
  atomic_bool freed;
} block;

// The same on all PEs. Only who has claimed the world touches these.
static struct {
  block *newest;
  size_t count;
  uint64_t serial;
} heap;

typedef struct {
  block *garbage;
  size_t bytes;
  void *base;
} heap_change;

static cot_status change_heap(void *arguments) {
  heap_change *change = arguments;
  for (block *each = change->garbage, *older; each; each = older) {
    older = each->older;
    shmem.nvshmem_free(each->region.base);
    free(each);
  }
  change->base = shmem.nvshmem_align(SHMEM_PAGE, change->bytes);
  return COT_OK;
}

static cot_status find_garbage(gpu_endpoint *gpu, const collective *call, uint64_t *held, block **garbage) {
  size_t count = 0;
  for (block *each = heap.newest; each; each = each->older) held[count++] = !atomic_load(&each->freed);
  TRY(gpu_consult_max(gpu, &call->signature, held, count));
  block **link = &heap.newest;
  for (size_t i = 0; i < count; i++) {
    block *each = *link;
    if (held[i]) {
      link = &each->older;
      continue;
    }
    *link = each->older;
    each->older = *garbage;
    *garbage = each;
    heap.count--;
  }
  return COT_OK;
}

// Takes over `*fresh` if the heap grows.
static cot_status allocate(gpu_endpoint *gpu, const collective *call, block **fresh, uint64_t *held,
                           failure *refusal, void **out) {
  static heap_change change;
  change = (heap_change){.bytes = call->bytes};
  TRY(find_garbage(gpu, call, held, &change.garbage));
  TRY(shmem_run_errand(gpu, change_heap, &change, "NVSHMEM is still allocating"));
  block *made = change.base ? *fresh : NULL;
  if (made) {
    *fresh = NULL;
    *made = (block){.region = {NULL, &nvshmem_backend, &world, ++heap.serial, change.base, call->bytes},
                    .older = heap.newest,
                    .freed = true};
    heap.newest = made;
    heap.count++;
  }
  failure_capture(refusal,
                  made ? cuda_move(gpu->device, change.base, NULL, call->bytes)
                       : FAIL(COT_OUT_OF_MEMORY, "NVSHMEM's heap has no room for %zu bytes", call->bytes));
  // Also keeps peers from writing here before the zeros are.
  TRY(regions_vote(gpu, call, refusal));
  if (!made || refusal->status != COT_OK) return COT_OK;
  atomic_store(&made->freed, false);
  regions_add(&made->region);
  *out = change.base;
  return COT_OK;
}

static cot_status check_request(const gpu_endpoint *gpu, size_t bytes) {
  if (gpu->size != world.size) {
    return FAIL(COT_UNSUPPORTED, "NVSHMEM allocates for all of its %d PEs, but this communicator has %d",
                world.size, gpu->size);
  }
  if (bytes > PTRDIFF_MAX / 2)
    return FAIL(COT_OUT_OF_MEMORY, "NVSHMEM's heap has no room for %zu bytes", bytes);
  return shmem_claim();
}

cot_status shmem_alloc(endpoint *self, const collective *call, void **out) {
  gpu_endpoint *gpu = gpu_of(self);
  TRY(gpu_settle(gpu));
  failure refusal = {0};
  if (call->bytes) failure_capture(&refusal, check_request(gpu, call->bytes));
  bool claimed = call->bytes && refusal.status == COT_OK;
  block *fresh = claimed ? malloc(sizeof *fresh) : NULL;
  uint64_t *held = claimed ? calloc(heap.count + 1, sizeof *held) : NULL;
  if (claimed && (!fresh || !held))
    failure_capture(&refusal, FAIL(COT_OUT_OF_MEMORY, "no memory to keep track of an allocation"));
  // This also shows that the sizes are equal, which NVSHMEM takes on trust.
  cot_status status = regions_vote(gpu, call, &refusal);
  if (status == COT_OK && refusal.status == COT_OK && fresh && held)
    status = allocate(gpu, call, &fresh, held, &refusal, out);
  if (claimed) shmem_let_go();
  free(fresh);
  free(held);
  return status == COT_OK ? failure_raise(&refusal) : gpu_fail(gpu, status);
}

bool shmem_free(void *memory) {
  block *found = (block *)regions_remove(&nvshmem_backend, memory);
  if (found) atomic_store(&found->freed, true);
  return found;
}

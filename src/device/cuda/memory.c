// Freeing memory may wait for every kernel of the GPU, so it is a chore.
#include "device/cuda/memory.h"

#include <stdlib.h>

#include "base/wait.h"
#include "device/chore.h"

typedef struct garbage {
  struct garbage *next;
  cot_device *device;
  cot_memory_space space;
  void *address;
} garbage;

static _Atomic(garbage *) heap_of_garbage;
static atomic_size_t uncollected;  // whoever raises this from 0 starts the collector
static bell collected;

static void free_now(const garbage *item) {
  if (cuda_enter(item->device) != COT_OK) return;
  if (item->space == COT_SPACE_PINNED) {
    cuda.cuMemFreeHost(item->address);
  } else {
    cuda.cuMemFree_v2((cu_address)item->address);
  }
  IGNORE(cuda_leave(COT_OK));
}

static void collect(void *context) {
  (void)context;
  size_t freed;
  do {
    freed = 0;
    for (garbage *item = atomic_exchange(&heap_of_garbage, NULL), *next; item; item = next, freed++) {
      next = item->next;
      free_now(item);
      free(item);
    }
  } while (atomic_fetch_sub(&uncollected, freed) != freed);
  bell_ring(&collected);
}

void cuda_free(cot_device *device, cot_memory_space space, void *address) {
  garbage fields = {atomic_load(&heap_of_garbage), device, space, address};
  garbage *item = malloc(sizeof *item);
  if (!item) {
    free_now(&fields);
    return;
  }
  *item = fields;
  bool first = atomic_fetch_add(&uncollected, 1) == 0;
  while (!atomic_compare_exchange_weak(&heap_of_garbage, &item->next, item)) continue;
  if (first) chore_start(collect, NULL);
}

static bell *garbage_left(void *context) {
  (void)context;
  return atomic_load(&uncollected) ? &collected : NULL;
}

static cu_result allocate_now(cot_memory_space space, size_t bytes, void **out) {
  if (space == COT_SPACE_PINNED) return cuda.cuMemHostAlloc(out, bytes, CU_PORTABLE);
  cu_address address = 0;
  cu_result result = cuda.cuMemAlloc_v2(&address, bytes);
  *out = (void *)address;
  return result;
}

cot_status cuda_allocate(cot_device *device, cot_memory_space space, size_t bytes, void **out) {
  TRY(cuda_enter(device));
  bool more_to_come = garbage_left(NULL);
  cu_result result = allocate_now(space, bytes, out);
  if (result == CU_OUT_OF_MEMORY && more_to_come) {
    IGNORE(
        wait_until(&(wait_kind){.pending = garbage_left, .idle = true}, NULL, (wait_limits){.timeout = 10}));
    result = allocate_now(space, bytes, out);
  }
  IGNORE(cuda_leave(COT_OK));
  if (result == CU_OK) return COT_OK;
  text what = {0};
  text_append(&what, "allocate %zu bytes %s %s", bytes, space == COT_SPACE_PINNED ? "pinned for" : "on",
              device->name);
  return cuda_check(result, what.chars);
}

typedef struct {
  unsigned type;  // 0 for pageable memory
  unsigned managed;
  int ordinal;
  cu_address start;
  size_t bytes;
} whereabouts;

static cu_result look_up(const void *address, whereabouts *out) {
  *out = (whereabouts){0};
  unsigned wanted[] = {CU_MEMORY_TYPE, CU_IS_MANAGED, CU_ORDINAL, CU_RANGE_START, CU_RANGE_SIZE};
  void *places[] = {&out->type, &out->managed, &out->ordinal, &out->start, &out->bytes};
  return cuda.cuPointerGetAttributes(LENGTH_OF(wanted), wanted, places, (cu_address)address);
}

bool cuda_reaches(cot_device *device, const void *address) {
  if (cuda_enter_to_launch(device) != COT_OK) return false;
  whereabouts found;
  bool known = look_up(address, &found) == CU_OK && found.type;
  IGNORE(cuda_leave(COT_OK));
  return known;
}

cot_status cuda_check_buffer(cot_device *device, const char *name, const void *address,
                             cuda_buffer_place *out) {
  whereabouts found;
  TRY(cuda_check(look_up(address, &found), "ask where a buffer lies"));
  *out = (cuda_buffer_place){.pageable = !found.type};
  if (found.type != CU_DEVICE_MEMORY || found.managed) return COT_OK;
  out->allocation = (extent){found.start, found.bytes};
  if (found.ordinal == cuda_of(device)->ordinal) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "%s is memory of cuda:%d, but the communicator is on %s", name,
              found.ordinal, device->name);
}

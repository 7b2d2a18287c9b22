#include "backends/shm/shelf.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 2 << 20 };

cot_status shelf_open(shelf *store) {
  if (!store->block) store->block = malloc(BLOCK_BYTES);
  return store->block ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory for messages");
}

void shelf_close(shelf *store) { free(store->block); }

static int power_for(size_t bytes) { return 64 - __builtin_clzll(max_size(bytes, CACHE_LINE) - 1); }

void *shelf_take(shelf *store, size_t bytes) {
  int power = power_for(bytes);
  void *memory = store->spares[power];
  if (memory) {
    store->spares[power] = *(void **)memory;
    return memory;
  }
  size_t room = (size_t)1 << power;
  if (!store->block || room > BLOCK_BYTES - store->used) return malloc(bytes);
  store->used += room;
  return store->block + store->used - room;
}

void shelf_give_back(shelf *store, void *memory, size_t bytes) {
  if ((uintptr_t)memory - (uintptr_t)store->block >= store->used) {
    free(memory);
    return;
  }
  *(void **)memory = store->spares[power_for(bytes)];
  store->spares[power_for(bytes)] = memory;
}

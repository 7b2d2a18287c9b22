#include "base/mapping.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/process.h"
#include "base/shared_file.h"

// Search trees, guarded by process_lock.
static void *by_key;
static void *symmetric_by_address;

// Lets programs that never call cot_alloc skip the lock.
static atomic_size_t symmetric_count;

// Ranges that overlap are equal.
static int compare_ranges(uint64_t a, size_t a_bytes, uint64_t b, size_t b_bytes) {
  return (a >= b + b_bytes) - (b >= a + a_bytes);
}

static int compare_keys(const void *left, const void *right) {
  const mapping *a = left;
  const mapping *b = right;
  if (a->key.file != b->key.file) return a->key.file > b->key.file ? 1 : -1;
  return compare_ranges(a->key.offset, a->bytes, b->key.offset, b->bytes);
}

static int compare_addresses(const void *left, const void *right) {
  const mapping *a = left;
  const mapping *b = right;
  return compare_ranges((uintptr_t)a->base, a->bytes, (uintptr_t)b->base, b->bytes);
}

static mapping *find(const mapping *like, void *const *tree, int (*compare)(const void *, const void *)) {
  mapping **node = tfind(like, tree, compare);
  return node ? *node : NULL;
}

static bool enlist(mapping *map) {
  if (!tsearch(map, &by_key, compare_keys)) return false;
  if (!map->symmetric) return true;
  if (!tsearch(map, &symmetric_by_address, compare_addresses)) {
    tdelete(map, &by_key, compare_keys);
    return false;
  }
  atomic_fetch_add(&symmetric_count, 1);
  return true;
}

static cot_status map_new(const mapping *wanted, int descriptor, mapping **out) {
  char *base = NULL;
  TRY(shared_file_map(descriptor, wanted->key.offset, wanted->bytes, &base));
  mapping *map = malloc(sizeof *map);
  if (map) {
    *map = *wanted;
    map->base = base;
    map->generation = process_generation;
    map->references = 0;
  }
  if (!map || !enlist(map)) {
    free(map);
    munmap(base, wanted->bytes);
    return FAIL(COT_OUT_OF_MEMORY, "no memory to record a shared mapping");
  }
  *out = map;
  return COT_OK;
}

cot_status mapping_open(mapping wanted, int descriptor, mapping **out) {
  process_lock();
  mapping *existing = find(&wanted, &by_key, compare_keys);
  *out = existing;
  cot_status status = existing ? COT_OK : map_new(&wanted, descriptor, out);
  if (status == COT_OK) (*out)->references++;
  process_unlock();
  if ((existing || status != COT_OK) && wanted.owned_descriptor >= 0) close(wanted.owned_descriptor);
  return status;
}

mapping *mapping_find(mapping_key key) {
  process_lock();
  mapping *map = find(&(mapping){.key = key, .bytes = 1}, &by_key, compare_keys);
  if (map) map->references++;
  process_unlock();
  return map;
}

mapping *mapping_containing(const void *start, size_t bytes) {
  if (atomic_load_explicit(&symmetric_count, memory_order_relaxed) == 0) return NULL;
  process_lock();
  mapping *map =
      find(&(mapping){.base = (char *)start, .bytes = 1}, &symmetric_by_address, compare_addresses);
  if (map && bytes > (size_t)(map->base + map->bytes - (const char *)start)) map = NULL;
  if (map) map->references++;
  process_unlock();
  return map;
}

void mapping_release(mapping *map) {
  if (!map) return;
  process_lock();
  bool last = --map->references == 0;
  if (last) tdelete(map, &by_key, compare_keys);
  if (last && map->symmetric) {
    tdelete(map, &symmetric_by_address, compare_addresses);
    atomic_fetch_sub(&symmetric_count, 1);
  }
  process_unlock();
  if (!last) return;
  munmap(map->base, map->bytes);
  if (map->owned_descriptor >= 0) close(map->owned_descriptor);
  free(map);
}

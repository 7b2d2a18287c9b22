// Ranges of shared files, each mapped once in a process, so that ranks that are threads see one address.
#pragma once

#include "base/status.h"

// Names a byte in every process that has it.
typedef struct {
  uint64_t file;  // the shared file's random id
  uint64_t offset;
} mapping_key;

typedef struct {
  mapping_key key;
  char *base;
  size_t bytes;
  int owned_descriptor;  // closed with the mapping, or -1
  unsigned generation;   // of the process that mapped it
  int references;        // guarded by process_lock
  bool symmetric;        // made by cot_alloc
} mapping;

// Returns a reference to the mapping of `wanted.key`, made from `descriptor` unless this process has it
// already. Only key, bytes, owned_descriptor and symmetric are read from `wanted`; an owned descriptor is
// taken over even after a failure.
cot_status mapping_open(mapping wanted, int descriptor, mapping **out);

static inline bool mapping_holds(const mapping *map, mapping_key key) {
  return map->key.file == key.file && key.offset - map->key.offset < map->bytes;
}

// These return a new reference to the mapping that holds those bytes, or NULL.
// The second finds only symmetric memory.
mapping *mapping_find(mapping_key key);
mapping *mapping_containing(const void *start, size_t bytes);

void mapping_release(mapping *map);

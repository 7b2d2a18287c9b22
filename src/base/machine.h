// The caches, cores and memory that this process may count on.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The size of the cache of that level (2 or 3), or a typical size where the system does not say.
size_t machine_cache_bytes(int level);

// How many cores' worth of time the control groups allow; INFINITY if they set no quota.
double machine_cpu_quota(void);

// What the host could give now, swap included; SIZE_MAX if unknown.
size_t machine_memory_available(void);

typedef struct {
  size_t bytes;    // SIZE_MAX if there is no limit
  uint64_t group;  // the same for all processes of the host that this limit binds
} memory_room;

// What the tightest of this process's control groups could still give.
memory_room machine_memory_room(void);

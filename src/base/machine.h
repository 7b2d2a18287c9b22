// The caches, cores and memory that this process may count on.
#pragma once

#include <stddef.h>

// The size of the cache of that level (2 or 3), or a typical size where the system does not say.
size_t machine_cache_bytes(int level);

// How many cores' worth of time the control groups allow; INFINITY if they set no quota.
double machine_cpu_quota(void);

// What the host could give now, swap included; SIZE_MAX if unknown.
size_t machine_memory_available(void);

// The control groups' limit on memory; SIZE_MAX if there is none.
size_t machine_memory_limit(void);

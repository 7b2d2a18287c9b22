// The caches, cores and memory that this process may count on.
#pragma once

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  size_t level2_bytes, level3_bytes;  // the smallest of each, or a typical size where the system does not say
  size_t all_level3_bytes;            // in all the last-level caches of those CPUs
  int level3_cpu;                     // the lowest CPU of the first of them
} cache_sizes;

#define MACHINE_CPU_FOLDER "/sys/devices/system/cpu"

// The caches of these CPUs, as `cpu_folder` describes them.
cache_sizes machine_caches(const char *cpu_folder, const cpu_set_t *cpus);

typedef struct {
  size_t millicpus;  // SIZE_MAX if there is no quota
  uint64_t group;    // the same for all processes of the host that this quota binds
} cpu_quota;

// How much processor time the control groups allow.
cpu_quota machine_shared_cpu_quota(void);

// The same in cores; INFINITY if there is no quota.
double machine_cpu_quota(void);

// What the host could give now, swap included; SIZE_MAX if unknown.
size_t machine_memory_available(void);

typedef struct {
  size_t bytes;    // SIZE_MAX if there is no limit
  uint64_t group;  // the same for all processes of the host that this limit binds
} memory_room;

// What the tightest of this process's control groups could still give.
memory_room machine_memory_room(void);

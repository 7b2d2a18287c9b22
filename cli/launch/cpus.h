// Sharing CPUs out among ranks.
#pragma once

#include <sched.h>
#include <stdbool.h>

typedef struct {
  int package;
  int core;  // the lowest-numbered CPU of the same physical core
  int number;
} cpu;

typedef struct {
  int count;
  cpu cpus[CPU_SETSIZE];  // by package, then core
} cpu_list;

// The CPUs that this thread may use; none if that cannot be told.
void cpus_find(cpu_list *out);

// The share of `rank`: whole physical cores while there are enough, and then single CPUs. False if there are
// fewer CPUs than ranks.
bool cpus_share(const cpu_list *list, int rank, int size, cpu_set_t *out);

// Confines this thread to that share, if there is one.
void cpus_pin(const cpu_list *list, int rank, int size);

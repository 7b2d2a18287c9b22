#include "launch/cpus.h"

#include <stdio.h>
#include <stdlib.h>

// The first number in one of a CPU's topology files.
static int read_topology(int number, const char *name, int otherwise) {
  char text[128];
  snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu%d/topology/%s", number, name);
  FILE *file = fopen(text, "re");
  if (!file) return otherwise;
  int value = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : otherwise;
  fclose(file);
  return value;
}

static int by_place(const void *left, const void *right) {
  const cpu *a = left;
  const cpu *b = right;
  if (a->package != b->package) return a->package - b->package;
  return a->core != b->core ? a->core - b->core : a->number - b->number;
}

void cpus_find(cpu_list *out) {
  cpu_set_t allowed;
  out->count = 0;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
  for (int number = 0; number < CPU_SETSIZE; number++) {
    if (!CPU_ISSET(number, &allowed)) continue;
    out->cpus[out->count++] = (cpu){.package = read_topology(number, "physical_package_id", 0),
                                    .core = read_topology(number, "thread_siblings_list", number),
                                    .number = number};
  }
  qsort(out->cpus, out->count, sizeof *out->cpus, by_place);
}

static bool opens_core(const cpu_list *list, int index) {
  return index == 0 || list->cpus[index].core != list->cpus[index - 1].core;
}

bool cpus_share(const cpu_list *list, int rank, int size, cpu_set_t *out) {
  CPU_ZERO(out);
  if (size > list->count) return false;
  int cores = 0;
  for (int i = 0; i < list->count; i++) cores += opens_core(list, i);
  bool whole_cores = size <= cores;
  int units = whole_cores ? cores : list->count;
  for (int i = 0, unit = -1; i < list->count; i++) {
    unit += !whole_cores || opens_core(list, i);
    if (unit >= rank * units / size && unit < (rank + 1) * units / size) CPU_SET(list->cpus[i].number, out);
  }
  return true;
}

void cpus_pin(const cpu_list *list, int rank, int size) {
  cpu_set_t share;
  if (cpus_share(list, rank, size, &share)) sched_setaffinity(0, sizeof share, &share);
}

#include "chaos/samples.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "support/job.h"

void *shared_zeros(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED);
  return memory;
}

void samples_add(samples *set, int64_t nanoseconds) {
  size_t at = atomic_fetch_add(&set->count, 1);
  if (at < MOST_SAMPLES) atomic_store(&set->nanoseconds[at], nanoseconds);
}

void samples_add_since(samples *set, int64_t start) { samples_add(set, clock_nanoseconds() - start); }

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

void samples_print_heading(void) {
  printf("%-52s %8s %8s %8s %8s\n", "Milliseconds", "samples", "median", "99%", "longest");
}

void samples_print(const samples *set, const char *label) {
  static double sorted[MOST_SAMPLES];
  size_t count = min_size(atomic_load(&set->count), MOST_SAMPLES);
  if (count == 0) return;
  for (size_t i = 0; i < count; i++) sorted[i] = (double)atomic_load(&set->nanoseconds[i]) * 1e-6;
  qsort(sorted, count, sizeof sorted[0], ascending);
  printf("%-52s %8zu %8.2f %8.2f %8.2f\n", label, count, sorted[count / 2], sorted[count * 99 / 100],
         sorted[count - 1]);
}

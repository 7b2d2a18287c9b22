#include "timing.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left;
  int64_t b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

double timing_median(int64_t *samples, size_t count) {
  qsort(samples, count, sizeof *samples, ascending);
  size_t dropped = count * 2 / 5;
  double sum = 0;
  for (size_t i = dropped; i < count - dropped; i++) sum += (double)samples[i];
  return sum / (double)(count - 2 * dropped);
}

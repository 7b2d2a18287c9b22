// The clock and the median of every measurement, here and in benchmarks/.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <time.h>

// Nanoseconds, on a clock that all processes of a host share.
static inline int64_t timing_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Sorts `samples`, of which there is at least one, and returns their median: the mean of the middle fifth.
// Some clocks move in steps of 10 ns, and so would the middle sample alone.
double timing_median(int64_t *samples, size_t count);

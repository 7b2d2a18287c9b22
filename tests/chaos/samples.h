// Times that several processes measure and one reports.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_SAMPLES = 1 << 18 };

// Lies in shared memory, and starts as zeros. Samples past the capacity are dropped.
typedef struct {
  atomic_size_t count;
  _Atomic int64_t nanoseconds[MOST_SAMPLES];
} samples;

// Zeroed memory that children forked later will share.
void *shared_zeros(size_t bytes);

void samples_add(samples *set, int64_t nanoseconds);

// Adds the time that has passed since `start`, from clock_nanoseconds.
void samples_add_since(samples *set, int64_t start);

void samples_print_heading(void);
void samples_print(const samples *set, const char *label);

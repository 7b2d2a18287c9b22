// A run of bytes, by address or by offset.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uintptr_t start;
  size_t bytes;
} extent;

static inline bool extents_overlap(extent a, extent b) {
  return a.bytes && b.bytes && a.start < b.start + b.bytes && b.start < a.start + a.bytes;
}

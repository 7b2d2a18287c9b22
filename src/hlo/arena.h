// Memory that is freed all at once, and lists that grow in it.
#pragma once

#include "base/status.h"

// Zero-initialised, it is empty.
typedef struct {
  struct arena_block *blocks;
  char *next;
  size_t room;
} arena;

// Zeroed memory for `count` items, aligned for pointers and 64-bit numbers.
// `out` is the address of a pointer.
cot_status arena_allocate(arena *memory, size_t count, size_t item_size, void *out);

// A copy with a NUL behind it.
cot_status arena_copy_string(arena *memory, const char *chars, size_t length, const char **out);

// Appends `item` to the list whose pointer is at `items`. The list starts as NULL and 0, and only this
// function changes it: its capacity is the count, rounded up to a power of two.
cot_status arena_append(arena *memory, void *items, size_t *count, const void *item, size_t item_size);

void arena_free(arena *memory);

// A hash table from bytes to pointers.
#pragma once

#include "base/status.h"

// Zero-initialised, it is empty.
typedef struct {
  struct table_slot *slots;
  size_t capacity;
  size_t count;
} table;

// NULL if the key is absent.
void *table_find(const table *map, const void *key, size_t length);

// The key is absent so far and outlasts the table, and `value` is not NULL.
cot_status table_add(table *map, const void *key, size_t length, void *value);

void table_free(table *map);

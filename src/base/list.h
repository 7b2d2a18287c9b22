// Lists that grow on the heap. Zero-initialised, one is empty; its owner frees `items`.
#pragma once

#include "base/status.h"

#define LIST(type)   \
  struct {           \
    type *items;     \
    size_t count;    \
    size_t capacity; \
  }

// `items` is the address of the list's pointer. After a failure the list is as it was.
cot_status list_grow(void *items, size_t *capacity, size_t item_size);

// Makes room for one more item.
#define LIST_RESERVE(list)                  \
  (LIKELY((list)->count < (list)->capacity) \
       ? COT_OK                             \
       : list_grow(&(list)->items, &(list)->capacity, sizeof *(list)->items))

// Adds an item for which there is room.
#define LIST_PUSH(list, item) ((void)((list)->items[(list)->count++] = (item)))

#define LIST_APPEND(list, item) \
  (LIST_RESERVE(list) == COT_OK ? (LIST_PUSH(list, item), COT_OK) : COT_OUT_OF_MEMORY)

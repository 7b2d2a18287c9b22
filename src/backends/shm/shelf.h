// Room for messages that have come before their receives. Up to a backlog of a megabyte or so it comes from
// one block and is used again, so that steady traffic allocates nothing however its timing varies.
#pragma once

#include "base/status.h"

// Zero-initialised, it is closed and empty.
typedef struct {
  char *block;
  size_t used;
  void *spares[64];  // for each power of two, a list through the first word of each
} shelf;

// Gets the block, whose pages cost nothing until they are used. Does nothing the second time.
cot_status shelf_open(shelf *store);
void shelf_close(shelf *store);

// As malloc and free. `bytes` is the same in both.
void *shelf_take(shelf *store, size_t bytes);
void shelf_give_back(shelf *store, void *memory, size_t bytes);

// The operations that `coterie bench` knows: how each is called, and what it must deliver.
#pragma once

#include <coterie/coterie.h>

enum { ROOT = 0, EVERY_RANK = -2 };

// One rank's arguments.
typedef struct {
  cot_comm *comm;
  int rank;
  int size;
  void *src;
  void *dst;
  size_t count;  // elements in a block
  cot_dtype dtype;
  cot_reduction reduction;
  size_t *send_counts;  // these three have an entry for each rank
  size_t *recv_counts;
  size_t *offsets;
  uint64_t *signal;  // for one-sided operations
  uint64_t round;    // counts the calls
} call;

// Where a block of the output comes from.
typedef struct {
  int rank;  // EVERY_RANK for their reduction; COT_NO_RANK if this rank gets nothing
  int block;
  size_t count;
} origin;

typedef enum { NO_BLOCK, ONE_BLOCK, BLOCK_PER_RANK } extent;

typedef struct {
  const char *name;
  extent src;
  extent dst;
  bool reduces;
  double (*bus_factor)(double ranks);  // bus bandwidth over algorithm bandwidth
  cot_status (*run)(const call *);
  origin (*origin)(const call *, int block);
} operation;

extern const operation operations[];
extern const size_t operation_count;

// Such an operation always runs on symmetric memory.
bool operation_is_one_sided(const operation *which);

int extent_blocks(extent which, int size);

// Sets `count`, and the lists that follow from it.
void call_set_count(call *c, size_t count);

// What race.c needs from a library. entrant_coterie.c and entrant_mpi.c each provide it, and exit on failure.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The last two are a round trip between two ranks: rank 1 gives its input once it has rank 0's.
typedef enum {
  ALL_REDUCE,
  ALL_GATHER,
  REDUCE_SCATTER,
  ALL_TO_ALL,
  PERMUTE,
  PING_PONG,
  PUT_SIGNAL,
  OPERATION_COUNT
} operation;

typedef struct {
  int rank;
  int size;
  int previous;  // the neighbours round the ring
  int next;
  const float *src;
  float *dst;
  size_t count;  // one rank's block, for the operations that have blocks
} call;

extern void (*const entrant_calls[OPERATION_COUNT])(const call *);

// Returns the library's name and version.
const char *entrant_start(int *rank, int *size);
void entrant_stop(void);

float *entrant_allocate(size_t bytes, bool symmetric);
void entrant_free(float *memory, bool symmetric);

// What the two files of the double of libnccl share.
#pragma once

#include <nccl.h>

#include "gpu/doubles/double.h"

enum { MOST_RANKS = 16, PIPE_BYTES = 1 << 18, MOST_WINDOWS = 16, SPLITS = 4 };

typedef enum { SEND, ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER } kind;

// What the two ends of a message must agree on.
typedef struct {
  size_t kind, count, type, op, root, src_window, dst_window;
} label;

typedef struct {
  atomic_size_t filled;  // 0 once the receiver has taken the piece
  label says;
  char piece[PIPE_BYTES];
} channel;

// What a rank tells the others in a split or a shrink. Each number says which one the fields after it are of.
typedef struct {
  atomic_int chosen;
  int color, key;
  atomic_int named;
  shared_name child;
} division;

typedef struct {
  _Atomic uint64_t gpus[MOST_RANKS];  // a digest of each rank's host and GPU
  atomic_int windows[MOST_RANKS];
  atomic_bool connected[MOST_RANKS][MOST_RANKS];
  division divisions[SPLITS + 1][MOST_RANKS];  // splits in turn, and then the shrink
  channel channels[MOST_RANKS][MOST_RANKS];
} meeting;

typedef struct {
  label says;
  int peer;
  const char *src;
  char *dst;
} operation;

typedef struct {
  ncclComm_t comm;
  CUstream stream;
  int count;
  operation operations[2 * MOST_RANKS];
} group;

struct ncclWindow_vidmem {
  const char *base;
  size_t bytes;
};

// Communicators that share resources have one of these between them.
typedef struct {
  atomic_bool raised;
  atomic_int references;
} abort_flag;

struct ncclComm {
  meeting *shared;
  int rank, size;
  CUcontext context;
  ncclConfig_t config;
  abort_flag *aborted;
  atomic_bool entered;
  atomic_int kernels_run;  // in the order of their launches, whatever their streams
  atomic_int kernels_launched, graphs;
  ncclResult_t state;
  ncclResult_t (*pending)(ncclComm_t comm);  // tries to finish the call that is in progress
  int polls;
  bool finalized;
  group launch;

  struct ncclWindow_vidmem windows[MOST_WINDOWS];
  int registrations;
  ncclWindow_t *window_out, window;

  int splits, round;  // the second is the number of the split in progress, or SHRINK
  bool excluded[MOST_RANKS];
  ncclComm_t child, *child_out;
};

int nccl_double_version(void);

// A call starts with the first. It ends with the second, or with the third, which waits if the communicator
// is a blocking one.
void comm_enter_ready(ncclComm_t comm);
ncclResult_t comm_leave(ncclComm_t comm, ncclResult_t result);
ncclResult_t comm_begin(ncclComm_t comm, ncclResult_t (*pending)(ncclComm_t comm));

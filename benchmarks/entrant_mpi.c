// MPI's default error handler ends the job, so no status needs checking.
#include <mpi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "entrant.h"

// For MPI, symmetric memory is a window that it allocates, open to all ranks for its whole life.
typedef struct {
  MPI_Win handle;
  void *memory;
} window;

static window flag, buffers[2];

static void open_window(window *opened, size_t bytes) {
  MPI_Win_allocate((MPI_Aint)bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &opened->memory, &opened->handle);
  memset(opened->memory, 0, bytes);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, opened->handle);
}

static void close_window(window *opened) {
  if (!opened->memory) return;
  MPI_Win_unlock_all(opened->handle);
  MPI_Win_free(&opened->handle);
  opened->memory = NULL;
}

static window *window_at(const void *memory) { return &buffers[buffers[0].memory != memory]; }

static void all_reduce(const call *c) {
  MPI_Allreduce(c->src, c->dst, (int)c->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(const call *c) {
  MPI_Allgather(c->src, (int)c->count, MPI_FLOAT, c->dst, (int)c->count, MPI_FLOAT, MPI_COMM_WORLD);
}

static void reduce_scatter(const call *c) {
  MPI_Reduce_scatter_block(c->src, c->dst, (int)c->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_to_all(const call *c) {
  MPI_Alltoall(c->src, (int)c->count, MPI_FLOAT, c->dst, (int)c->count, MPI_FLOAT, MPI_COMM_WORLD);
}

static void permute(const call *c) {
  MPI_Sendrecv(c->src, (int)c->count, MPI_FLOAT, c->next, 0, c->dst, (int)c->count, MPI_FLOAT, c->previous, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ping_pong(const call *c) {
  if (c->rank == 0) MPI_Send(c->src, (int)c->count, MPI_FLOAT, c->next, 0, MPI_COMM_WORLD);
  MPI_Recv(c->dst, (int)c->count, MPI_FLOAT, c->previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (c->rank != 0) MPI_Send(c->src, (int)c->count, MPI_FLOAT, c->next, 0, MPI_COMM_WORLD);
}

// Some libraries complete a put only while its target is inside MPI, hence the probe;
// it is rare, to spare the rest.
static void await_flag(int64_t trip, MPI_Win data) {
  for (int look = 1, found; *(volatile int64_t *)flag.memory != trip; look++) {
    if (look % 16 == 0) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Win_sync(flag.handle);
  }
  MPI_Win_sync(data);
}

static void put_signal(const call *c) {
  static int64_t trip;
  trip++;
  MPI_Win data = window_at(c->dst)->handle;
  if (c->rank != 0) await_flag(trip, data);
  MPI_Put(c->src, (int)c->count, MPI_FLOAT, c->next, 0, (int)c->count, MPI_FLOAT, data);
  MPI_Win_flush(c->next, data);
  MPI_Put(&trip, 1, MPI_INT64_T, c->next, 0, 1, MPI_INT64_T, flag.handle);
  MPI_Win_flush(c->next, flag.handle);
  if (c->rank == 0) await_flag(trip, data);
}

void (*const entrant_calls[OPERATION_COUNT])(const call *) = {
    [ALL_REDUCE] = all_reduce, [ALL_GATHER] = all_gather, [REDUCE_SCATTER] = reduce_scatter,
    [ALL_TO_ALL] = all_to_all, [PERMUTE] = permute,       [PING_PONG] = ping_pong,
    [PUT_SIGNAL] = put_signal,
};

const char *entrant_start(int *rank, int *size) {
  static char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  MPI_Get_library_version(version, &length);
  version[strcspn(version, ",\n")] = '\0';
  return version;
}

void entrant_stop(void) {
  close_window(&flag);
  MPI_Finalize();
}

float *entrant_allocate(size_t bytes, bool symmetric) {
  if (!symmetric) return malloc(bytes);
  if (!flag.memory) open_window(&flag, 4096);  // a page, so that the ranks' flags share no cache line
  window *vacant = window_at(NULL);
  open_window(vacant, (bytes + 4095) / 4096 * 4096);
  return vacant->memory;
}

void entrant_free(float *memory, bool symmetric) {
  if (!symmetric) free(memory);
  if (symmetric && memory) close_window(window_at(memory));
}

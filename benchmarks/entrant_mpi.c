// MPI's default error handler ends the job, so no status needs checking.
#include <err.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "entrant.h"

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

void (*const entrant_calls[OPERATION_COUNT])(const call *) = {
    [ALL_REDUCE] = all_reduce, [ALL_GATHER] = all_gather, [REDUCE_SCATTER] = reduce_scatter,
    [ALL_TO_ALL] = all_to_all, [PERMUTE] = permute,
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

void entrant_stop(void) { MPI_Finalize(); }

float *entrant_allocate(size_t bytes, bool symmetric) {
  if (symmetric) errx(EXIT_FAILURE, "MPI races on malloc buffers only");
  return malloc(bytes);
}

void entrant_free(float *memory, bool symmetric) {
  (void)symmetric;
  free(memory);
}

// `traffic RANKS malloc|symmetric BYTES...` runs each collective between real processes, and prints for each
// size: the operation, the size, the lines that the busiest rank reads, the mean of all ranks, and the most
// bytes moved. A size is the larger of input and output.
#include <stdio.h>
#include <stdlib.h>

#include "support/peek.h"
#include "traffic/meter.h"

// Staging changes hands in a cycle of four turns, and no line has been cached before the first.
enum { WARM_UPS = 1, CALLS = 4 };

static const operation operations[] = {OP_ALL_REDUCE, OP_ALL_GATHER, OP_REDUCE_SCATTER,
                                       OP_ALL_TO_ALL, OP_PERMUTE,    OP_BROADCAST};
static char **sizes;
static int rank_count;
static bool symmetric;

static cot_status call(const job_rank *self, operation op, const float *src, float *dst, size_t count) {
  size_t block = max_size(count / (size_t)self->size, 1);
  int next = (self->rank + 1) % self->size;
  switch (op) {
    case OP_ALL_REDUCE:
      return cot_all_reduce(self->comm, src, dst, count, COT_F32, COT_SUM, NULL);
    case OP_ALL_GATHER:
      return cot_all_gather(self->comm, src, dst, block, COT_F32, NULL);
    case OP_REDUCE_SCATTER:
      return cot_reduce_scatter(self->comm, src, dst, block, COT_F32, COT_SUM, NULL);
    case OP_ALL_TO_ALL:
      return cot_all_to_all(self->comm, src, dst, block, COT_F32, NULL);
    case OP_PERMUTE:
      return cot_permute(self->comm, src, dst, count, COT_F32, (self->rank + self->size - 1) % self->size,
                         &next, 1, NULL);
    default:
      return cot_broadcast(self->comm, src, dst, count, COT_F32, 0, NULL);
  }
}

static void report(job_rank *self, operation op, size_t bytes, traffic own) {
  traffic *all = (traffic *)self->board->notes;
  all[self->rank] = own;
  require_ok(cot_barrier(self->comm, NULL));
  if (self->rank != 0) return;
  traffic most = {0};
  double mean = 0;
  for (int rank = 0; rank < self->size; rank++) {
    most = (traffic){max_size(most.lines, all[rank].lines), max_size(most.bytes, all[rank].bytes)};
    mean += (double)all[rank].lines / self->size;
  }
  printf("%s %zu %zu %.1f %zu\n", operation_name(op), bytes, most.lines / CALLS, mean / CALLS,
         most.bytes / CALLS);
  fflush(stdout);
}

static void count_on_one_rank(job_rank *self) {
  size_t room = (size_t)self->size * sizeof(float);
  for (char **size = sizes; *size; size++) room = max_size(room, strtoull(*size, NULL, 10));
  float *shared = NULL;
  require_ok(cot_alloc(self->comm, symmetric ? room : 1, (void **)&shared));
  float *dst = calloc(2, room);
  require(dst);
  float *src = symmetric ? shared : dst + room / sizeof(float);
  meter_attach(peek_endpoint(self->comm), shared);
  for (char **size = sizes; *size; size++) {
    size_t bytes = strtoull(*size, NULL, 10);
    for (size_t i = 0; i < LENGTH_OF(operations); i++) {
      traffic total = {0};
      for (int round = -WARM_UPS; round < CALLS; round++) {
        meter_write(src, room);
        meter_take();
        require_ok(call(self, operations[i], src, dst, bytes / sizeof(float)));
        traffic one = meter_take();
        if (round >= 0) total = (traffic){total.lines + one.lines, total.bytes + one.bytes};
      }
      report(self, operations[i], bytes, total);
    }
  }
  free(dst);
}

static void count_traffic(void **state) {
  (void)state;
  meter_prepare();
  job_run((job){.size = rank_count, .backend = "shm"}, count_on_one_rank);
}

int main(int argc, char **argv) {
  rank_count = argc > 3 ? (int)strtol(argv[1], NULL, 10) : 0;
  if (rank_count < 2 || rank_count > JOB_MOST_RANKS) {
    fprintf(stderr, "usage: traffic RANKS malloc|symmetric BYTES..., with 2 to %d ranks\n", JOB_MOST_RANKS);
    return EXIT_FAILURE;
  }
  symmetric = strcmp(argv[2], "symmetric") == 0;
  sizes = argv + 3;
  const struct CMUnitTest tests[] = {cmocka_unit_test(count_traffic)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

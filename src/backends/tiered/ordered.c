// Reductions whose bits depend on their order. Across hosts as within one, each element is folded from rank
// 0's value on, by a rank that has all ranks' values or the fold of those before its own.
#include <string.h>

#include "backends/tiered/tiered.h"

enum {
  GATHERED_BYTES = 128 << 10,  // if all ranks' inputs are no more than this, each rank folds them all
  SLICE_BYTES = 256 << 10,
  SEGMENT_BYTES = 8 << 20,  // the most that all ranks' slices make
};

// A part of the call that only moves data.
static cot_status move_blocks(tiered_endpoint *self, collective *call, operation op, const char *src,
                              char *dst, size_t bytes) {
  collective part = tiered_part(call, op, src, dst, bytes);
  // From here on, a neighbour that is late is more likely to be held up by the network.
  call->stage = 2;
  return tiered_run_stages(self, &part);
}

// The operands lie `bytes` apart.
static void fold_operands(tiered_endpoint *self, const collective *call, char *dst, const char *operands,
                          size_t bytes) {
  const void *sources[MOST_RANKS];
  for (int rank = 0; rank < self->net.size; rank++) sources[rank] = operands + (size_t)rank * bytes;
  kernels_reduce(self->kernels->reduce[call->dtype][call->reduction], dst, sources, self->net.size,
                 dtype_count(call->dtype, bytes), false);
}

static bool gets_result(const tiered_endpoint *self, const collective *call) {
  return call->op != OP_REDUCE || call->root == self->net.rank;
}

static operation gathering(const collective *call) {
  return call->op == OP_REDUCE ? OP_GATHER : OP_ALL_GATHER;
}

static size_t longest_slice(const tiered_endpoint *self) {
  return min_size(SLICE_BYTES, SEGMENT_BYTES / (size_t)self->net.size / CACHE_LINE * CACHE_LINE);
}

static cot_status gather_and_fold(tiered_endpoint *self, collective *call) {
  TRY(workspace_reserve(&self->operands, (size_t)self->net.size * call->bytes));
  TRY(move_blocks(self, call, gathering(call), call->src, self->operands.base, call->bytes));
  if (gets_result(self, call)) fold_operands(self, call, call->dst, self->operands.base, call->bytes);
  return COT_OK;
}

// ---- Each rank folds a slice from all ranks' own values.

static cot_status reduce_segment(tiered_endpoint *self, collective *call, const char *src, char *dst,
                                 size_t slice) {
  char *operands = self->operands.base;
  char *own = gets_result(self, call) ? dst + (size_t)self->net.rank * slice : operands;
  TRY(move_blocks(self, call, OP_ALL_TO_ALL, src, operands, slice));
  fold_operands(self, call, own, operands, slice);
  return move_blocks(self, call, gathering(call), own, dst, slice);
}

static cot_status reduce_by_slices(tiered_endpoint *self, collective *call) {
  size_t size = (size_t)self->net.size;
  size_t element = dtype_table[call->dtype].size;
  size_t most = min_size(longest_slice(self), round_up(divide_up(call->bytes, size), element));
  TRY(workspace_reserve(&self->operands, 2 * size * most));
  for (size_t at = 0; at < call->bytes; at += size * most) {
    size_t bytes = min_size(call->bytes - at, size * most);
    size_t slice = round_up(divide_up(bytes, size), element);
    char *dst = gets_result(self, call) ? call->dst + at : NULL;
    if (size * slice == bytes) {
      TRY(reduce_segment(self, call, call->src + at, dst, slice));
      continue;
    }
    // The last segment is padded to a whole slice for each rank.
    char *padded = self->operands.base + size * most;
    memset(mempcpy(padded, call->src + at, bytes), 0, size * slice - bytes);
    TRY(reduce_segment(self, call, padded, padded, slice));
    if (dst) memcpy(dst, padded, bytes);
  }
  return COT_OK;
}

static cot_status reduce_scatter(tiered_endpoint *self, collective *call) {
  size_t size = (size_t)self->net.size;
  size_t most = min_size(longest_slice(self), call->bytes);
  size_t list_bytes = round_up(3 * size * sizeof(size_t), CACHE_LINE);
  TRY(workspace_reserve(&self->operands, list_bytes + size * most));
  size_t *counts = (size_t *)self->operands.base;
  char *operands = self->operands.base + list_bytes;
  call->ragged = (ragged_lists){counts, counts + size, counts, counts + 2 * size};
  for (size_t at = 0; at < call->bytes; at += most) {
    size_t bytes = min_size(call->bytes - at, most);
    for (size_t rank = 0; bytes < call->bytes && rank < size; rank++) {
      counts[rank] = dtype_count(call->dtype, bytes);
      counts[size + rank] = dtype_count(call->dtype, rank * call->bytes + at);
      counts[2 * size + rank] = rank * counts[rank];
    }
    TRY(move_blocks(self, call, bytes < call->bytes ? OP_RAGGED_ALL_TO_ALL : OP_ALL_TO_ALL, call->src,
                    operands, bytes));
    fold_operands(self, call, call->dst + at, operands, bytes);
  }
  return COT_OK;
}

cot_status tiered_reduce_in_order(tiered_endpoint *self, const collective *given) {
  collective copy = *given;
  collective *call = &copy;
  bool scatters = call->op == OP_REDUCE_SCATTER;
  if (call->bytes <= GATHERED_BYTES / (size_t)self->net.size)
    return scatters ? reduce_scatter(self, call) : gather_and_fold(self, call);
  if (tiered_chains(self, call)) return tiered_reduce_along_hosts(self, call);
  return scatters ? reduce_scatter(self, call) : reduce_by_slices(self, call);
}

#include "comm/check.h"

#include <string.h>

cot_status check_several_targets(const cot_comm *comm, const permute_peers *peers) {
  rank_set seen = {{0}};
  for (size_t i = 0; i < peers->target_count; i++) {
    int target = peers->targets[i];
    TRY(check_rank(comm, "a target", target));
    if (rank_set_has(&seen, target)) return FAIL(COT_INVALID_ARGUMENT, "targets lists rank %d twice", target);
    rank_set_add(&seen, target);
  }
  return COT_OK;
}

// One side of a ragged call.
typedef struct {
  const char *name;
  const void *buffer;
  const size_t *counts;
  const size_t *offsets;
  size_t element;
  extent whole;    // from the first block's start to the last one's end
  bool ascending;  // each block starts at or after the end of the one before
} side;

static extent block_of(const side *blocks, int rank) {
  return (extent){(uintptr_t)blocks->buffer + blocks->offsets[rank] * blocks->element,
                  blocks->counts[rank] * blocks->element};
}

static cot_status survey_side(side *blocks, int size, cot_dtype dtype) {
  if (!blocks->counts || !blocks->offsets)
    return FAIL(COT_INVALID_ARGUMENT, "a list for %s is NULL", blocks->name);
  size_t first = SIZE_MAX;
  size_t last = 0;
  blocks->ascending = true;
  for (int rank = 0; rank < size; rank++) {
    size_t end = 0;
    if (blocks->counts[rank] == 0) continue;
    if (__builtin_add_overflow(blocks->offsets[rank], blocks->counts[rank], &end) ||
        end > PTRDIFF_MAX / blocks->element) {
      return FAIL(COT_INVALID_ARGUMENT, "the offset and count for rank %d overflow %s", rank, blocks->name);
    }
    blocks->ascending &= blocks->offsets[rank] >= last;
    first = min_size(first, blocks->offsets[rank]);
    last = max_size(last, end);
  }
  if (last)
    blocks->whole =
        (extent){(uintptr_t)blocks->buffer + first * blocks->element, (last - first) * blocks->element};
  return check_buffer(blocks->name, (extent){(uintptr_t)blocks->buffer, last}, dtype);
}

static cot_status check_apart(const side *received, const side *other, int size) {
  for (int rank = 0; rank < size; rank++) {
    for (int peer = other == received ? rank + 1 : 0; peer < size; peer++) {
      if (!extents_overlap(block_of(received, rank), block_of(other, peer))) continue;
      return FAIL(COT_INVALID_ARGUMENT, "block %d of dst overlaps block %d of %s", rank, peer, other->name);
    }
  }
  return COT_OK;
}

cot_status check_ragged(const cot_comm *comm, const collective *call) {
  const ragged_lists *lists = &call->ragged;
  size_t element = dtype_table[call->dtype].size;
  side sent = {.name = "src",
               .buffer = call->src,
               .counts = lists->send_counts,
               .offsets = lists->send_offsets,
               .element = element};
  side received = {.name = "dst",
                   .buffer = call->dst,
                   .counts = lists->recv_counts,
                   .offsets = lists->recv_offsets,
                   .element = element};
  TRY(survey_side(&sent, comm->size, call->dtype));
  TRY(survey_side(&received, comm->size, call->dtype));
  if (!received.ascending) TRY(check_apart(&received, &received, comm->size));
  if (!extents_overlap(sent.whole, received.whole)) return COT_OK;
  size_t list_bytes = (size_t)comm->size * sizeof(size_t);
  bool in_place = call->src == call->dst && memcmp(sent.counts, received.counts, list_bytes) == 0 &&
                  memcmp(sent.offsets, received.offsets, list_bytes) == 0;
  return in_place ? COT_OK : check_apart(&received, &sent, comm->size);
}

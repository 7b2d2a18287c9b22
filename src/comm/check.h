// Argument checks. The common ones are inline, so that each collective keeps only those that concern it.
#pragma once

#include "base/extent.h"
#include "comm/comm.h"

static inline cot_status check_dtype(cot_dtype dtype) {
  return LIKELY(dtype_valid(dtype)) ? COT_OK
                                    : FAIL(COT_INVALID_ARGUMENT, "dtype %d is not a cot_dtype", (int)dtype);
}

static inline cot_status check_rank(const cot_comm *comm, const char *name, int rank) {
  if (LIKELY((unsigned)rank < (unsigned)comm->size)) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "%s is %d, but the ranks are 0 to %d", name, rank, comm->size - 1);
}

// The bytes in `count` elements, provided that `blocks` of that size fit in memory. The dtype is valid.
static inline cot_status check_count(size_t count, cot_dtype dtype, size_t blocks, size_t *bytes) {
  ptrdiff_t total = 0;
  if (LIKELY(!__builtin_mul_overflow(count, dtype_table[dtype].size * blocks, &total))) {
    *bytes = count * dtype_table[dtype].size;
    return COT_OK;
  }
  return FAIL(COT_INVALID_ARGUMENT, "count %zu of %s overflows the address space", count,
              dtype_table[dtype].name);
}

static inline cot_status check_buffer(const char *name, extent buffer, cot_dtype dtype) {
  if (buffer.bytes == 0) return COT_OK;
  if (UNLIKELY(!buffer.start)) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", name);
  if (UNLIKELY(buffer.start & (dtype_table[dtype].alignment - 1U))) {
    return FAIL(COT_INVALID_ARGUMENT, "%s is not aligned to the %d bytes that %s needs", name,
                dtype_table[dtype].alignment, dtype_table[dtype].name);
  }
  return COT_OK;
}

// For a call whose buffers hold that many blocks; 0 for a buffer that this rank does not use.
static inline cot_status check_buffers(const cot_comm *comm, const collective *call, size_t src_blocks,
                                       size_t dst_blocks) {
  extent src = {(uintptr_t)call->src, src_blocks * call->bytes};
  extent dst = {(uintptr_t)call->dst, dst_blocks * call->bytes};
  TRY(check_buffer("src", src, call->dtype));
  TRY(check_buffer("dst", dst, call->dtype));
  if (!extents_overlap(src, dst)) return COT_OK;
  size_t own_block = (size_t)comm->rank * call->bytes;
  if (src.start + (src_blocks > dst_blocks ? own_block : 0) ==
      dst.start + (dst_blocks > src_blocks ? own_block : 0))
    return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "src and dst overlap, but not in place, which is %s",
              src_blocks == dst_blocks ? "src == dst" : "the rank's own block of the larger buffer");
}

cot_status check_several_targets(const cot_comm *comm, const permute_peers *peers);

static inline cot_status check_permute(const cot_comm *comm, const permute_peers *peers) {
  if (peers->source != COT_NO_RANK) TRY(check_rank(comm, "source", peers->source));
  if (peers->target_count == 0) return COT_OK;
  if (UNLIKELY(!peers->targets)) return FAIL(COT_INVALID_ARGUMENT, "targets is NULL");
  return peers->target_count == 1 ? check_rank(comm, "a target", peers->targets[0])
                                  : check_several_targets(comm, peers);
}

cot_status check_ragged(const cot_comm *comm, const collective *call);

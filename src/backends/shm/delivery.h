// The moves that exchange.c and chunked.c are made of, in which each rank computes its own result.
#pragma once

#include "backends/shm/copy.h"
#include "backends/shm/route.h"
#include "backends/shm/spread.h"
#include "backends/shm/staging.h"

// Where an input holds what that rank needs.
static inline size_t block_for(const collective *call, const route *way, int rank) {
  return way->per_peer ? (size_t)rank * call->bytes : 0;
}

static inline char *output_for(const collective *call, const route *way, int from) {
  return call->dst + (way->reduces ? 0 : (size_t)(from - way->first) * call->bytes);
}

static inline size_t staged_chunk(const shm_endpoint *shm, const route *way) {
  return way->per_peer ? shm->tuned.section_bytes : shm->tuned.chunk_bytes;
}

// Staging changes hands only between two ranks that each read what the other wrote.
static inline bool changes_hands(const shm_endpoint *shm, const route *way) {
  return !operation_has_root(way->op) && (way->per_peer || shm->size == 2);
}

ALWAYS_INLINE void announce(shm_endpoint *shm, const collective *call, const route *way) {
  step_draft(shm)->balance = way->balance;
  step_publish_call(shm, call);
}

ALWAYS_INLINE cot_status verify(shm_endpoint *shm, const collective *call, const route *way) {
  TRY(step_verify_call(shm, call));
  return way->op == OP_PERMUTE ? pairing_check(shm, call, way->balance) : COT_OK;
}

ALWAYS_INLINE void stage_one(shm_endpoint *shm, const route *way, char *dst, const char *src,
                             const chunk_part *part) {
  if (changes_hands(shm, way)) {
    copy_bytes(shm, dst + part->at, src + part->at, part->bytes);
  } else {
    copy_outbound(shm, part->habit, dst + part->at, src + part->at, part->bytes);
  }
}

// Puts a part of the input's chunk at `offset` into this turn's staging.
ALWAYS_INLINE void stage(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                         const chunk_part *part) {
  if (!way->per_peer) stage_one(shm, way, staging_block(shm, shm->rank), call->src + offset, part);
  for (int to = 0; way->per_peer && to < shm->size; to++) {
    if (to != shm->rank)
      stage_one(shm, way, staging_section(shm, shm->rank, to), call->src + block_for(call, way, to) + offset,
                part);
  }
}

// Sets the part's sources to where it lies in each block that this rank takes.
ALWAYS_INLINE void find_sources(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                                const chunk_part *part) {
  for (int from = way->first; from < way->end; from++) {
    const char *input = from == shm->rank ? call->src : shm->views[from].input;
    const char *chunk = input           ? input + block_for(call, way, shm->rank) + offset
                        : way->per_peer ? staging_section(shm, from, shm->rank)
                                        : staging_block(shm, from);
    part->sources[from] = chunk + part->at;
  }
}

static inline bool takes_own_block(const shm_endpoint *shm, const route *way) {
  return !way->reduces && shm->rank >= way->first && shm->rank < way->end;
}

// This rank's own block needs no peer, so it is copied between publishing a step and waiting for it.
ALWAYS_INLINE void deliver_own(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                               size_t bytes, bool streaming) {
  if (!takes_own_block(shm, way)) return;
  copy_result(shm, output_for(call, way, shm->rank) + offset,
              call->src + block_for(call, way, shm->rank) + offset, bytes, streaming);
}

// The rest, from the part's sources.
ALWAYS_INLINE void deliver(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                           const chunk_part *part, bool streaming) {
  offset += part->at;
  if (way->reduces) {
    fold(shm, call, call->dst + offset, part->sources, part->bytes, streaming);
    return;
  }
  if (way->zeroes) memset(call->dst + offset, 0, part->bytes);
  for (int from = way->first; from < way->end; from++) {
    if (from != shm->rank)
      copy_result(shm, output_for(call, way, from) + offset, part->sources[from], part->bytes, streaming);
  }
}

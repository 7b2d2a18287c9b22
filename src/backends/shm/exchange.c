// Every collective whose blocks have one size, and in which each rank computes its own result: in the slot if
// it is tiny, and otherwise in chunks, through staging or in place.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/route.h"
#include "backends/shm/staging.h"

// Where a peer's input holds this rank's block.
static inline size_t own_block(const shm_endpoint *shm, const collective *call, const route *way) {
  return way->per_peer ? (size_t)shm->rank * call->bytes : 0;
}

static inline size_t staged_chunk(const shm_endpoint *shm, const route *way) {
  return way->per_peer ? shm->tuned.lane_bytes : shm->tuned.chunk_bytes;
}

ALWAYS_INLINE void announce(shm_endpoint *shm, const collective *call, const route *way) {
  step_draft(shm)->balance = way->balance;
  step_publish_call(shm, call);
}

ALWAYS_INLINE cot_status verify(shm_endpoint *shm, const collective *call, const route *way) {
  TRY(step_verify_call(shm, call));
  return call->op == OP_PERMUTE ? pairing_check(shm, call, way->balance) : COT_OK;
}

static inline char *output_for(const collective *call, const route *way, int from) {
  return call->dst + (size_t)(from - way->first) * call->bytes;
}

// This rank's own block needs no peer, so it is copied between publishing a step and waiting for it.
ALWAYS_INLINE void deliver_own(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                               size_t bytes, bool streaming) {
  if (way->reduces || shm->rank < way->first || shm->rank >= way->end) return;
  copy_result(shm, output_for(call, way, shm->rank) + offset, call->src + own_block(shm, call, way) + offset,
              bytes, streaming);
}

// The rest, from that chunk of each block, at shm->sources.
ALWAYS_INLINE void deliver(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                           size_t bytes, bool streaming) {
  if (way->reduces) {
    size_t count = dtype_count(call->dtype, bytes);
    kernels_reduce(shm->kernels->reduce[call->dtype][call->reduction], call->dst + offset, shm->sources,
                   shm->size, count, streaming);
    return;
  }
  if (way->zeroes) memset(call->dst + offset, 0, bytes);
  for (int from = way->first; from < way->end; from++) {
    if (from != shm->rank)
      copy_result(shm, output_for(call, way, from) + offset, shm->sources[from], bytes, streaming);
  }
}

ALWAYS_INLINE cot_status exchange_in_slot(shm_endpoint *shm, const collective *call, const route *way,
                                          size_t input_bytes) {
  if (way->offers) copy_bytes(shm, step_draft(shm)->payload, call->src, input_bytes);
  announce(shm, call, way);
  if (call->bytes == 0) return verify(shm, call, way);
  deliver_own(shm, call, way, 0, call->bytes, false);
  for (int from = way->first; from < way->end; from++) {
    shm->sources[from] =
        (from == shm->rank ? call->src : step_slot(shm, from)->payload) + own_block(shm, call, way);
  }
  TRY(verify(shm, call, way));
  deliver(shm, call, way, 0, call->bytes, false);
  return COT_OK;
}

// Staging changes hands only between two ranks that each read what the other wrote.
ALWAYS_INLINE void stage_one(shm_endpoint *shm, const collective *call, const route *way, char *dst,
                             const char *src, size_t bytes) {
  if (!operation_has_root(call->op) && (way->per_peer || shm->size == 2)) {
    copy_bytes(shm, dst, src, bytes);
  } else {
    copy_outbound(shm, &shm->habit, dst, src, bytes);
  }
}

ALWAYS_INLINE void stage(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                         size_t bytes) {
  if (!way->per_peer) stage_one(shm, call, way, staging_block(shm, shm->rank), call->src + offset, bytes);
  for (int to = 0; way->per_peer && to < shm->size; to++) {
    if (to != shm->rank)
      stage_one(shm, call, way, staging_lane(shm, shm->rank, to),
                call->src + (size_t)to * call->bytes + offset, bytes);
  }
}

ALWAYS_INLINE void find_sources(shm_endpoint *shm, const collective *call, const route *way, size_t offset) {
  for (int from = way->first; from < way->end; from++) {
    const char *input = from == shm->rank ? call->src : shm->views[from].input;
    shm->sources[from] = input           ? input + own_block(shm, call, way) + offset
                         : way->per_peer ? staging_lane(shm, from, shm->rank)
                                         : staging_block(shm, from);
  }
}

static cot_status exchange_in_one_shot(shm_endpoint *shm, const collective *call, const route *way) {
  staging_advance(shm);
  if (way->offers) stage(shm, call, way, 0, call->bytes);
  announce(shm, call, way);
  deliver_own(shm, call, way, 0, call->bytes, false);
  find_sources(shm, call, way, 0);
  TRY(verify(shm, call, way));
  deliver(shm, call, way, 0, call->bytes, false);
  return COT_OK;
}

static cot_status exchange_in_chunks(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  route way = route_of(call, shm->rank, shm->size);
  size_t input_bytes = way.per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  size_t output_bytes = way.reduces ? call->bytes : (size_t)(way.end - way.first) * call->bytes;
  bool streaming = input_bytes + output_bytes >= shm->tuned.stream_from;
  size_t chunk = staging_even_chunk(call->bytes, staged_chunk(shm, &way));
  // Here a rank reads its own input while its peers do, and while that is in its cache they would take it
  // away.
  bool contended = call->op == OP_ALL_REDUCE && !streaming;
  mode->repeatable =
      way.stable && !(way.reduces && (uintptr_t)call->dst - (uintptr_t)call->src < input_bytes);
  direct_offer(shm, mode, way.offers && shm->size > 1 ? call->src : NULL, input_bytes,
               way.stable && !contended);
  bool stages = !mode->all;

  for (size_t offset = 0, bytes; offset < call->bytes; offset += bytes) {
    bool steps = offset == 0 || !mode->all;
    bytes = min_size(steps ? chunk : shm->tuned.direct_chunk_bytes, call->bytes - offset);
    if (steps) staging_advance(shm);
    if (stages) stage(shm, call, &way, offset, bytes);
    if (offset == 0) announce(shm, call, &way);
    if (offset > 0 && steps) step_publish(shm);
    deliver_own(shm, call, &way, offset, bytes, streaming);
    if (steps) TRY(offset == 0 ? verify(shm, call, &way) : step_wait(shm));
    if (offset == 0) TRY(direct_resolve(shm, mode, way.first, way.end));
    if (offset == 0 && mode->all) staging_unused(shm);
    if (mode->refused) break;
    find_sources(shm, call, &way, offset);
    TRY(direct_begin_chunk(shm, mode));
    deliver(shm, call, &way, offset, bytes, streaming);
    direct_end_chunk(shm, mode);
  }
  return COT_OK;
}

cot_status shm_exchange(shm_endpoint *shm, const collective *call) {
  route way = route_of(call, shm->rank, shm->size);
  size_t input_bytes = way.per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  if (input_bytes <= shm->tuned.slot_bytes) return exchange_in_slot(shm, call, &way, input_bytes);
  size_t offered_bytes = way.per_peer ? input_bytes - call->bytes : input_bytes;
  if (offered_bytes < shm->tuned.direct_from && call->bytes <= staged_chunk(shm, &way)) {
    return exchange_in_one_shot(shm, call, &way);
  }
  return direct_run(shm, call, exchange_in_chunks);
}

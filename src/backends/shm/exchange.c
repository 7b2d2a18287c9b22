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

ALWAYS_INLINE cot_status open_call(shm_endpoint *shm, const collective *call, const route *way) {
  step_draft(shm)->balance = way->balance;
  TRY(step_open(shm, call));
  return call->op == OP_PERMUTE ? pairing_check(shm, call, way->balance) : COT_OK;
}

// Turns one chunk of each block, at shm->sources, into output.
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
    copy_result(shm, call->dst + (size_t)(from - way->first) * call->bytes + offset, shm->sources[from],
                bytes, streaming);
  }
}

ALWAYS_INLINE cot_status exchange_in_slot(shm_endpoint *shm, const collective *call, const route *way,
                                          size_t input_bytes) {
  if (way->offers) copy_bytes(shm, step_draft(shm)->payload, call->src, input_bytes);
  TRY(open_call(shm, call, way));
  if (call->bytes == 0) return COT_OK;
  for (int from = way->first; from < way->end; from++) {
    shm->sources[from] =
        (from == shm->rank ? call->src : step_slot(shm, from)->payload) + own_block(shm, call, way);
  }
  deliver(shm, call, way, 0, call->bytes, false);
  return COT_OK;
}

ALWAYS_INLINE void stage(shm_endpoint *shm, const collective *call, const route *way, size_t offset,
                         size_t bytes) {
  if (!way->per_peer) {
    copy_bytes(shm, staging_block(shm, shm->rank), call->src + offset, bytes);
    return;
  }
  for (int to = 0; to < shm->size; to++) {
    if (to != shm->rank)
      copy_bytes(shm, staging_lane(shm, shm->rank, to), call->src + (size_t)to * call->bytes + offset, bytes);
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
  TRY(open_call(shm, call, way));
  find_sources(shm, call, way, 0);
  deliver(shm, call, way, 0, call->bytes, false);
  return COT_OK;
}

static cot_status exchange_in_chunks(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  route way = route_of(call, shm->rank, shm->size);
  size_t input_bytes = way.per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  size_t output_bytes = way.reduces ? call->bytes : (size_t)(way.end - way.first) * call->bytes;
  bool streaming = input_bytes + output_bytes >= shm->tuned.stream_from;
  size_t chunk = staged_chunk(shm, &way);
  direct_offer(shm, mode, way.offers && shm->size > 1 ? call->src : NULL, input_bytes, way.stable);
  bool stages = !mode->all;

  for (size_t offset = 0; offset < call->bytes; offset += chunk) {
    if (offset == 0 || !mode->all) {
      staging_advance(shm);
      if (stages) stage(shm, call, &way, offset, min_size(chunk, call->bytes - offset));
      TRY(offset == 0 ? open_call(shm, call, &way) : step_take(shm));
    }
    if (offset == 0) {
      TRY(direct_resolve(shm, mode));
      if (mode->refused) return COT_OK;
      if (mode->all) chunk = shm->tuned.direct_chunk_bytes;
    }
    find_sources(shm, call, &way, offset);
    TRY(direct_begin_chunk(shm, mode));
    deliver(shm, call, &way, offset, min_size(chunk, call->bytes - offset), streaming);
    direct_end_chunk(shm, mode);
  }
  return COT_OK;
}

cot_status shm_exchange(shm_endpoint *shm, const collective *call) {
  route way = route_of(call, shm->rank, shm->size);
  size_t input_bytes = way.per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  if (input_bytes <= SLOT_PAYLOAD_BYTES) return exchange_in_slot(shm, call, &way, input_bytes);
  if (call->bytes < shm->tuned.direct_from && call->bytes <= staged_chunk(shm, &way)) {
    return exchange_in_one_shot(shm, call, &way);
  }
  return direct_run(shm, call, exchange_in_chunks);
}

// Collectives that take one step: in the slot if they are tiny, and otherwise through staging.
#include "backends/shm/algorithms.h"
#include "backends/shm/delivery.h"

ALWAYS_INLINE cot_status exchange_in_slot(shm_endpoint *shm, const collective *call, const route *way,
                                          size_t input_bytes) {
  if (way->offers) copy_bytes(shm, step_draft(shm)->payload, call->src, input_bytes);
  announce(shm, call, way);
  if (call->bytes == 0) return verify(shm, call, way);
  deliver_own(shm, call, way, 0, call->bytes, false);
  for (int from = way->first; from < way->end; from++) {
    shm->sources[from] =
        (from == shm->rank ? call->src : step_slot(shm, from)->payload) + block_for(call, way, shm->rank);
  }
  TRY(verify(shm, call, way));
  deliver(shm, call, way, 0, call->bytes, false);
  return COT_OK;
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

cot_status shm_exchange(shm_endpoint *shm, const collective *call) {
  route way = route_of(call, shm->rank, shm->size);
  size_t input_bytes = way.per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  if (input_bytes <= shm->tuned.slot_bytes) return exchange_in_slot(shm, call, &way, input_bytes);
  size_t offered_bytes = way.per_peer ? input_bytes - call->bytes : input_bytes;
  if (offered_bytes < shm->tuned.direct_from && call->bytes <= staged_chunk(shm, &way)) {
    return exchange_in_one_shot(shm, call, &way);
  }
  return direct_run(shm, call, shm_chunked);
}

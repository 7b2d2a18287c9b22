// The ways in which a collective can run. Each begins with step_open.
#pragma once

#include "backends/shm/direct.h"

cot_status shm_exchange(shm_endpoint *shm, const collective *call);

// For ranks in teams.
bool shm_packs(const shm_endpoint *shm, const collective *call);
cot_status shm_packed(shm_endpoint *shm, const collective *call);

// A call whose input or output, whichever is larger, has `span` bytes: see planned.h.
cot_status shm_planned(shm_endpoint *shm, const collective *call, size_t span);

// Whether this rank may try process_vm_readv on its peers.
bool shm_may_read_remote(const shm_endpoint *shm);

// For a call that reduces nothing, and leaves its inputs whole. If some rank could not read a peer's memory,
// all get `*refused`, and must run the call in another way.
cot_status shm_remote(shm_endpoint *shm, const collective *call, bool *refused);

// Plans the call and starts it again, if it turns out to be large.
cot_status shm_ragged_call(shm_endpoint *shm, const collective *call);

// These run under direct_run.
direct_algorithm shm_chunked;
direct_algorithm shm_reduce_sliced;
direct_algorithm shm_ragged;

// As tuning_streams, but also where the present call is trying that method.
static inline bool shm_streams(const shm_endpoint *shm, size_t touched) {
  return tuning_streams(&shm->tuned, touched) || shm->plan.current == METHOD_STREAMING;
}

static inline bool shm_slices(const shm_endpoint *shm, const collective *call) {
  if (call->op != OP_ALL_REDUCE && call->op != OP_REDUCE) return false;
  if (call->bytes >= shm->tuned.slice_from) return true;
  return call->bytes >= shm->tuned.slice_narrow_from && call->bytes < shm->tuned.slice_narrow_below &&
         dtype_table[call->dtype].family == DTYPE_FLOAT && dtype_table[call->dtype].size < sizeof(float);
}

// Runs any collective by the way that suits its size.
static inline cot_status shm_collective(shm_endpoint *shm, const collective *call) {
  if (step_in_teams(shm) && shm_packs(shm, call)) return shm_packed(shm, call);
  if (call->op == OP_RAGGED_ALL_TO_ALL) return shm_ragged_call(shm, call);
  if (UNLIKELY(call->bytes * (size_t)shm->size >= shm->tuned.plan_from)) {
    bool one_block = call->op == OP_ALL_REDUCE || call->op == OP_REDUCE || call->op == OP_BROADCAST ||
                     call->op == OP_PERMUTE;
    size_t span = one_block ? call->bytes : call->bytes * (size_t)shm->size;
    if (span >= shm->tuned.plan_from) return shm_planned(shm, call, span);
  }
  return shm_slices(shm, call) ? direct_run(shm, call, shm_reduce_sliced) : shm_exchange(shm, call);
}

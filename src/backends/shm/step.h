// The one way in which ranks synchronise. In a step, each publishes its slot and waits for everyone else's.
//
// A rank that has seen all slots of step s knows that all ranks are done with step s - 1. So two slots, and
// two turns of staging, can be reused with no other handshake. tests/model/slots.pml checks this.
#pragma once

#include "backends/shm/shm.h"

// This rank's slot for the next step. Once published it is not read back: a peer's read may have taken the
// line.
static inline slot *step_draft(const shm_endpoint *shm) {
  return &shm->slots[(shm->step + 1) % 2][shm->rank];
}

// A peer's slot for the current step.
static inline const slot *step_slot(const shm_endpoint *shm, int peer) {
  return &shm->slots[shm->step % 2][peer];
}

static inline void step_publish(shm_endpoint *shm) {
  slot *own = step_draft(shm);
  shm->arrived = 0;
  // Pairs with the acquire in step_arrived; it covers the slot, this rank's staging and its input.
  atomic_store_explicit(&own->step, ++shm->step, memory_order_release);
  atomic_store_explicit(&shm->group.self->step, shm->step, memory_order_relaxed);
}

static inline bool step_arrived(const shm_endpoint *shm, int peer) {
  return peer == shm->rank ||
         atomic_load_explicit(&step_slot(shm, peer)->step, memory_order_acquire) == shm->step;
}

static inline bool step_complete(shm_endpoint *shm) {
  while (shm->arrived < shm->size && step_arrived(shm, shm->arrived)) shm->arrived++;
  return shm->arrived == shm->size;
}

static inline bell *step_first_straggler(void *context) {
  shm_endpoint *shm = context;
  return step_complete(shm) ? NULL : &shm->group.table->members[shm->arrived].stepped;
}

// Given the endpoint, in a call that it has not finished: the group's failure, or the loss of any rank.
cot_status step_check_group(void *context);

cot_status step_wait_for_stragglers(shm_endpoint *shm);

// Follows step_publish.
static inline cot_status step_wait(shm_endpoint *shm) {
  // Looking first lets the reads of the peers' slots overlap the store that the bell's fence waits for.
  bool complete = step_complete(shm);
  bell_ring(&shm->group.self->stepped);
  if (!complete && !(shm_spins(shm) && wait_spin(step_first_straggler, shm)))
    TRY(step_wait_for_stragglers(shm));
  prefetch_for_writing(step_draft(shm));
  return COT_OK;
}

static inline cot_status step_take(shm_endpoint *shm) {
  step_publish(shm);
  return step_wait(shm);
}

// Fails with COT_MISMATCH, naming two ranks whose slots differ, and their calls.
COLD cot_status step_explain_mismatch(const shm_endpoint *shm);

// The first step of every call proves that all ranks are making the same one. These are its two halves.
static inline void step_publish_call(shm_endpoint *shm, const collective *call) {
  step_draft(shm)->call = call->signature;
  step_publish(shm);
}

static inline cot_status step_verify_call(shm_endpoint *shm, const collective *call) {
  TRY(step_wait(shm));
  for (int peer = 0; peer < shm->size; peer++) {
    if (peer != shm->rank && UNLIKELY(!call_equal(&step_slot(shm, peer)->call, &call->signature))) {
      return step_explain_mismatch(shm);
    }
  }
  return COT_OK;
}

static inline cot_status step_open(shm_endpoint *shm, const collective *call) {
  step_publish_call(shm, call);
  return step_verify_call(shm, call);
}

// A step in which each rank gives a number. `*objector` gets the lowest rank whose number is not 0, or
// COT_NO_RANK.
cot_status step_vote(shm_endpoint *shm, uint64_t answer, int *objector);

// Checking that senders and receivers agree, in permutes and ragged calls,
// where no one rank knows all the pairs.
#pragma once

#include "backends/shm/step.h"

// A hash of one transfer, or 0 if there is none.
// The sender adds it to its balance and the receiver subtracts it.
static inline uint64_t pairing_hash(int from, int to, uint64_t amount) {
  if (amount == 0) return 0;
  uint64_t mixed = amount * 0x9e3779b97f4a7c15 + ((uint64_t)from << 32 | (uint32_t)to) * 0xd6e8feb86659fd93;
  mixed = (mixed ^ mixed >> 32) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 29) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 32;
}

// Finds a pair that disagrees, in further steps, and fails with COT_MISMATCH.
COLD cot_status pairing_explain(shm_endpoint *shm, const collective *call);

// Follows the opening step, in which this rank published `balance`.
static inline cot_status pairing_check(shm_endpoint *shm, const collective *call, uint64_t balance) {
  return LIKELY(step_total(shm, (slot_tally){.balance = balance}).balance == 0) ? COT_OK
                                                                                : pairing_explain(shm, call);
}

// A set of ranks.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_RANKS = 2048 };

typedef struct {
  uint64_t words[MOST_RANKS / 64];
} rank_set;

static inline bool rank_set_has(const rank_set *set, int rank) {
  return set->words[rank / 64] >> (rank % 64) & 1;
}

static inline void rank_set_add(rank_set *set, int rank) {
  set->words[rank / 64] |= UINT64_C(1) << (rank % 64);
}

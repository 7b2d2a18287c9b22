// Steps among many ranks, where each reading every other's slot would not scale.
//
// Ranks form teams of about the square root of their number, led by their lowest rank. A leader publishes its
// slot only once it has compared its members' calls with its own, and merged their tallies into its own. Rank
// 0 does the same for the leaders. So its slot says that all have arrived, and most ranks read no other.
#pragma once

#include "backends/shm/shm.h"

typedef struct {
  int leader;
  int size;
} team;

static inline team team_of(const shm_endpoint *shm, int rank) {
  int leader = rank - rank % shm->tuned.team_size;
  return (team){leader, (int)min_size((size_t)shm->tuned.team_size, (size_t)(shm->size - leader))};
}

static inline bool teams_leads(const shm_endpoint *shm, int rank) { return rank % shm->tuned.team_size == 0; }

// What step_wait does in teams.
cot_status teams_wait(shm_endpoint *shm);

// Its three parts, which every rank goes through. After the first a leader, and after the second
// rank 0, may still write what its slot will cover.
cot_status teams_hear_members(shm_endpoint *shm);
cot_status teams_hear_leaders(shm_endpoint *shm);
cot_status teams_hear_all(shm_endpoint *shm);

// Whether that rank is in the current step, and holds its slot back for one that has not arrived.
bool teams_holding_back(const shm_endpoint *shm, int rank);

#include "backends/shm/teams.h"

#include "backends/shm/step.h"

static rank_range members_of(const shm_endpoint *shm, int leader) {
  return (rank_range){leader + 1, leader + team_of(shm, leader).size, 1};
}

static rank_range other_leaders(const shm_endpoint *shm) {
  return (rank_range){shm->tuned.team_size, shm->size, shm->tuned.team_size};
}

// Calls are compared in every step: one that opens no call leaves an earlier one, on which all agreed.
static cot_status hear(shm_endpoint *shm, rank_range ranks) {
  TRY(step_await(shm, ranks));
  const slot *own = step_own_slot(shm);
  for (int peer = ranks.first; peer < ranks.end; peer += ranks.stride) {
    const slot *theirs = step_slot(shm, peer);
    if (UNLIKELY(!call_equal(&theirs->call, &own->call))) return step_mismatch(shm, shm->rank, peer);
    shm->heard = tally_merge(shm->heard, slot_read_tally(theirs));
  }
  return COT_OK;
}

// The tally is written only now, since each write takes the line from all that are polling it.
static void pass_on(shm_endpoint *shm) {
  slot_set_tally(step_own_slot(shm), shm->heard);
  step_release(shm);
}

cot_status teams_hear_members(shm_endpoint *shm) {
  if (!teams_leads(shm, shm->rank)) return COT_OK;
  shm->heard = slot_read_tally(step_own_slot(shm));
  return hear(shm, members_of(shm, shm->rank));
}

cot_status teams_hear_leaders(shm_endpoint *shm) {
  if (shm->rank == 0) return hear(shm, other_leaders(shm));
  if (teams_leads(shm, shm->rank)) pass_on(shm);
  return COT_OK;
}

cot_status teams_hear_all(shm_endpoint *shm) {
  if (shm->rank == 0) pass_on(shm);
  step_ring(shm);
  return step_await(shm, (rank_range){0, 1, 1});
}

cot_status teams_wait(shm_endpoint *shm) {
  TRY(teams_hear_members(shm));
  TRY(teams_hear_leaders(shm));
  return teams_hear_all(shm);
}

static bool any_unpublished(const shm_endpoint *shm, rank_range ranks) {
  for (int peer = ranks.first; peer < ranks.end; peer += ranks.stride) {
    if (!step_published(shm, peer)) return true;
  }
  return false;
}

bool teams_holding_back(const shm_endpoint *shm, int rank) {
  if (!teams_leads(shm, rank) || atomic_load(&shm->group.table->members[rank].step) != shm->step)
    return false;
  return any_unpublished(shm, members_of(shm, rank)) ||
         (rank == 0 && any_unpublished(shm, other_leaders(shm)));
}

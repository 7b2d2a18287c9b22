// Looking at a communicator's shared table, so that a test can act at a chosen point of a peer's call.
#pragma once

#include "backends/shm/shm.h"
#include "comm/comm.h"
#include "support/job.h"

static inline shm_endpoint *peek_endpoint(const cot_comm *comm) { return (shm_endpoint *)comm->endpoint; }

static inline member *peek_member(const cot_comm *comm, int rank) {
  return &peek_endpoint(comm)->group.table->members[rank];
}

// Waits until that rank is in its collective numbered `number`.
static inline void peek_await_call(const cot_comm *comm, int rank, uint64_t number) {
  while (history_current(&peek_member(comm, rank)->calls) != number) sleep_seconds(0.001);
}

// Makes a few ranks work as many would. All call it, between the same two collectives.
static inline void peek_form_teams(const cot_comm *comm, int team_size) {
  shm_endpoint *shm = peek_endpoint(comm);
  shm->tuned = tuning_for(&shm->group, shm->base.crowded, team_size);
}

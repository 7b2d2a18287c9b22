// Looking inside a communicator, so that a test can act at a chosen point of a call. Unless a comment says
// otherwise, its backend must be shm.
#pragma once

#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"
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

// Waits until this rank has begun that collective, on any backend.
static inline void peek_await_own_call(const cot_comm *comm, uint64_t number) {
  call_signature latest = {0};
  while (!history_find(comm->endpoint->calls, UINT64_MAX, &latest) || latest.number < number)
    sleep_seconds(0.001);
}

// A count that grows several times during each large collective of this rank, on any backend.
static inline uint64_t peek_progress(const cot_comm *comm) {
  if (comm->endpoint->backend == &shm_backend) return atomic_load(&peek_member(comm, comm->rank)->step);
  const shm_endpoint *host = (shm_endpoint *)comm->endpoint->host;
  network_lock();
  uint64_t moved = tiered_of(comm->endpoint)->net.call.moved;
  network_unlock();
  return moved + (host ? atomic_load(&host->group.self->step) : 0);
}

// Makes a few ranks work as many would. All call it, between the same two collectives.
static inline void peek_form_teams(const cot_comm *comm, int team_size) {
  shm_endpoint *shm = peek_endpoint(comm);
  shm->tuned = tuning_for(&shm->group, shm->base.crowded, team_size);
}

// The backend's table of functions: joining, leaving, and choosing the algorithm for a call.
#include "backends/shm/shm.h"

#include <stdlib.h>

#include "backends/shm/algorithms.h"
#include "backends/shm/one_sided.h"
#include "backends/shm/symmetric.h"
#include "base/shared_file.h"
#include "bootstrap/local_join.h"
#include "bootstrap/survivors.h"

static void describe(cot_fact_callback *callback, void *context) {
  callback(context, "backend shm", "available", "it needs only memfd_create and an abstract Unix socket");
  callback(context, "copy method", "staged, or in place for threads and cot_alloc memory",
           "large calls also try process_vm_readv where it is allowed, and keep what is fastest");
}

static void free_endpoint(shm_endpoint *shm) {
  mapping_release(shm->plan.wide_staging);
  group_close(&shm->group);
  free(shm->sources);
  free(shm->views);
  free(shm);
}

static void release(endpoint *self, bool inherited) {
  shm_endpoint *shm = shm_of(self);
  // The fork may have caught another thread in the middle of a transfer.
  if (!inherited) {
    p2p_release(self->messages);
    shm_transport_free(&shm->transport);
  }
  free_endpoint(shm);
}

static void interrupt(endpoint *self) {
  shm_endpoint *shm = shm_of(self);
  atomic_store(&shm->closing, true);
  bell_ring(&shm->group.self->mail);
}

static void leave(endpoint *self) {
  shm_endpoint *shm = shm_of(self);
  p2p_close(self->messages);
  workers_close(&shm->threads);
  group_leave(&shm->group);
}

static void fail(endpoint *self, const failure *cause) { group_report(&shm_of(self)->group, cause); }

static cot_status status(endpoint *self) { return group_status(&shm_of(self)->group); }

static cot_status agree(endpoint *self, uint32_t round, const join_params *terms, rank_set *members) {
  return survivors_agree(&shm_of(self)->group, round, terms->limits, terms->cancel, members);
}

static void withdraw(endpoint *self) { survivors_withdraw(&shm_of(self)->group); }

static cot_status check_rank(endpoint *self, uint32_t round, int rank) {
  const host_group *group = &shm_of(self)->group;
  return round ? survivors_check(group, round, rank) : group_check_rank(group, rank);
}

static const membership_ops membership = {fail, status, agree, withdraw, check_rank};

static cot_status set_up(shm_endpoint *shm, const join_params *params) {
  size_t ranks = (size_t)params->size;
  shm->sources = calloc(ranks, sizeof *shm->sources);
  shm->views = calloc(ranks, sizeof *shm->views);
  if (!shm->sources || !shm->views) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  // One host's part of a larger group leaves messages to that group's engine.
  if (!params->names) TRY(p2p_open(&shm->base.messages));
  TRY(kernels_select(&shm->kernels, NULL));
  // The two rings lie on separate pages, so that reading one never prefetches the other.
  size_t ring_bytes = round_up(ranks * sizeof(slot), shared_file_page_bytes());
  group_areas areas = {.common_bytes = 2 * ring_bytes + shm_transport_bytes(params->size),
                       .bytes_per_rank = 2 * tuning_row_bytes(params->size)};
  host_group *group = &shm->group;
  TRY(local_join(group, params, areas));

  shm->base = (endpoint){.backend = &shm_backend,
                         .calls = &group->self->calls,
                         .crowded = group_crowded(group),
                         .timeout = params->limits.timeout,
                         .messages = shm->base.messages,
                         .membership = &membership};
  shm->rank = params->rank;
  shm->size = params->size;
  shm->slots[0] = (slot *)group->common_area;
  shm->slots[1] = (slot *)(group->common_area + ring_bytes);
  shm->tuned = tuning_for(group, shm->base.crowded, tuning_team_size(params->size));
  shm->staging = group->rank_areas;
  workers_open(&shm->threads, &params->threads, tuning_cpu_share(group), &group->self->card.cpus);
  shm->one_process = true;
  for (size_t rank = 0; rank < ranks; rank++) {
    shm->one_process &= group->table->members[rank].card.process == group->self->card.process;
  }
  shm_transport_init(&shm->transport, group, group->common_area + 2 * ring_bytes, shm->kernels,
                     shm->tuned.try_streaming_from);
  p2p_params messages = {shm->rank, shm->size, shm->base.crowded, &shm->base.timeout, &shm->transport, NULL};
  if (shm->base.messages) p2p_bind(shm->base.messages, &messages);
  return COT_OK;
}

static cot_status join(const join_params *params, endpoint **out) {
  shm_endpoint *shm = aligned_alloc(alignof(shm_endpoint), sizeof *shm);
  if (!shm) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  *shm = (shm_endpoint){0};
  cot_status status = set_up(shm, params);
  if (status != COT_OK) {
    p2p_close(shm->base.messages);
    group_leave(&shm->group);
    release(&shm->base, false);
    return status;
  }
  *out = &shm->base;
  return COT_OK;
}

static inline cot_status end_call(shm_endpoint *shm, const collective *call, cot_status status) {
  if (UNLIKELY(status != COT_OK)) {
    failure_note_call(call->signature.number);
    status = group_fail(&shm->group, status);
  }
  history_finish(shm->base.calls, call->signature.number);
  return status;
}

static inline bool fits_slot(const shm_endpoint *shm, const collective *call) {
  return call->op == OP_BARRIER || (call->op <= OP_ALL_TO_ALL && !step_in_teams(shm) &&
                                    call->bytes * (size_t)shm->size <= shm->tuned.slot_bytes);
}

// Staging takes its memory in the first call that needs it. Until that call's first step shows that the
// others have done so too, a rank must keep to its own row; staging_advance flips these bits before use.
static COLD cot_status prepare_staging(shm_endpoint *shm, const collective *call) {
  cot_status status = group_commit_own_area(&shm->group);
  if (status != COT_OK) return end_call(shm, call, FAIL_WITHIN(status, "rank %d", shm->group.self->name));
  shm->swapped = 3;
  shm->staging_ready = true;
  return COT_OK;
}

static inline cot_status begin_call(shm_endpoint *shm, const collective *call) {
  if (group_failed(&shm->group)) return group_status(&shm->group);
  shm->call = call;
  history_begin(shm->base.calls, &call->signature);
  return LIKELY(shm->staging_ready) || fits_slot(shm, call) ? COT_OK : prepare_staging(shm, call);
}

static cot_status run(endpoint *self, const collective *call) {
  shm_endpoint *shm = shm_of(self);
  TRY(begin_call(shm, call));
  return end_call(shm, call, shm_collective(shm, call));
}

static cot_status alloc(endpoint *self, const collective *call, void **out) {
  shm_endpoint *shm = shm_of(self);
  failure refusal = {0};
  TRY(begin_call(shm, call));
  TRY(end_call(shm, call, symmetric_alloc(shm, call, out, &refusal)));
  return failure_raise(&refusal);
}

const backend shm_backend = {
    .name = "shm",
    .abilities = COT_ABILITY_HOST_MEMORY | COT_ABILITY_SYMMETRIC_MEMORY | COT_ABILITY_SHRINK |
                 COT_ABILITY_SEND_RECV | COT_ABILITY_ONE_SIDED,
    .describe = describe,
    .join = join,
    .interrupt = interrupt,
    .leave = leave,
    .release = release,
    .run = run,
    .alloc = alloc,
    .free = symmetric_free,
    .locate = one_sided_locate,
    .access = one_sided_run,
};

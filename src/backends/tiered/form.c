// Forming a communicator on a network.
#include <stdlib.h>
#include <unistd.h>

#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"

static cot_status lay_out(tiered_endpoint *self, const uint64_t *places, int size) {
  size_t ranks = (size_t)size;
  self->hosts = calloc(4 * ranks + 1, sizeof(int));
  if (!self->hosts) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  self->order = self->hosts + ranks;
  self->leaders = self->order + ranks;
  self->firsts = self->leaders + ranks;
  for (int rank = 0; rank < size; rank++) {
    int host = 0;
    while (host < self->host_count && places[self->leaders[host]] != places[rank]) host++;
    if (host == self->host_count) self->leaders[self->host_count++] = rank;
    self->hosts[rank] = host;
  }
  self->ordered = true;
  for (int host = 0, placed = 0; host < self->host_count; self->firsts[++host] = placed) {
    for (int rank = 0; rank < size; rank++) {
      if (self->hosts[rank] != host) continue;
      self->ordered &= rank == placed;
      self->order[placed++] = rank;
    }
    if (host == 0 || placed - self->firsts[host] < self->fewest_ranks)
      self->fewest_ranks = placed - self->firsts[host];
  }
  return COT_OK;
}

typedef struct {
  tiered_endpoint *self;
  const join_params *params;
  const int *ranks;
} neighbourhood;

static cot_status check_neighbour(void *context, int local_rank) {
  const neighbourhood *around = context;
  net_group *net = &around->self->net;
  TRY(net_group_status(net));
  TRY(net_survivors_check(net, 0, around->ranks[local_rank]));
  return join_check(around->params, around->ranks[local_rank]);
}

static cot_status join_host(tiered_endpoint *self, const join_params *params) {
  join_params local = {.limits = params->limits,
                       .cancel = params->cancel,
                       .threads = params->threads,
                       .carries_on = params->carries_on};
  local.names = tiered_neighbours(self, &local.size);
  local.rank = tiered_local_rank(self, params->rank);
  const uint64_t name[] = {self->net.context.id, (uint64_t)local.names[0]};
  local.key = secret_derive(&params->key, "host", name, sizeof name);
  int parent_ranks[MOST_RANKS];
  for (int i = 0; i < local.size; i++) parent_ranks[i] = join_rank_name(params, local.names[i]);
  local.parent_ranks = parent_ranks;
  local.limits.crowded |= self->net.crowded;
  local.check_absent = check_neighbour;
  local.context = &(neighbourhood){self, params, local.names};
  self->lists = calloc(4 * (size_t)local.size, sizeof *self->lists);
  if (!self->lists) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  TRY(shm_backend.join(&local, &self->base.host));
  self->base.crowded = self->base.host->crowded;
  return net_group_attach(&self->net, self->base.host, &shm_of(self->base.host)->transport,
                          &self->base.messages);
}

// The barrier also makes the connections along which a failure travels.
static cot_status greet_all(net_group *net, const join_params *params) {
  TRY(algorithms_plan(&net->call.plan, &(participants){.size = net->size, .own = net->rank},
                      &(collective){.op = OP_BARRIER}));
  calls_launch(net, false);
  TRY(calls_await(net, NULL, params));
  // In a shrink, a rank that may have told others that it has failed must not then finish after all.
  network_lock();
  bool failed = params->carries_on && atomic_load(&net->reporting);
  if (!failed) atomic_store(&net->formed, true);
  network_unlock();
  return failed ? net_group_status(net) : COT_OK;
}

static const host_info *host_of(const join_params *params, int rank) {
  return network_host(params->network, params->network_ranks[rank]);
}

// Whether the ranks on this machine, which may be of several pretend hosts, outnumber its cores.
static bool outnumber_cores(const join_params *params) {
  long sharers = 0;
  for (int rank = 0; rank < params->size; rank++)
    sharers += host_of(params, rank)->machine == host_of(params, params->rank)->machine;
  return params->limits.crowded || sharers > sysconf(_SC_NPROCESSORS_ONLN);
}

cot_status tiered_form(const backend *chosen, const join_params *params, endpoint **out) {
  tiered_endpoint *self = calloc(1, sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  self->base = (endpoint){.backend = chosen,
                          .calls = &self->net.call.log,
                          .timeout = params->limits.timeout,
                          .membership = &tiered_membership};
  self->net.crowded = outnumber_cores(params);
  uint64_t places[MOST_RANKS] = {0};
  for (int rank = 0; rank < params->size; rank++)
    places[rank] = chosen == &ucx_backend ? (uint64_t)rank : host_of(params, rank)->host;
  cot_status status = net_group_enter(&self->net, &self->base, params);
  if (status != COT_OK) {
    free(self);
    return status;
  }
  status = kernels_select(&self->kernels, NULL);
  if (status == COT_OK) status = lay_out(self, places, params->size);
  if (status == COT_OK) status = join_host(self, params);
  if (status == COT_OK) status = greet_all(&self->net, params);
  failure outcome;
  failure_capture(&outcome, calls_end(&self->net, status));
  // If some rank has its communicator, so does this one, though it starts out failed.
  bool others_fault =
      outcome.status == COT_PEER_LOST || outcome.status == COT_TIMEOUT || outcome.status == COT_CANCELLED;
  bool polls = params->carries_on && others_fault && !cot_cancel_triggered(params->cancel);
  if (self->base.messages &&
      (polls ? net_group_poll_set_up(&self->net, params->cancel) : atomic_load(&self->net.formed))) {
    *out = &self->base;
    return COT_OK;
  }
  endpoint_close(&self->base);
  return failure_raise(&outcome);
}

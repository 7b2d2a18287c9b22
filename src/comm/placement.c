#include "comm/placement.h"

#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"
#include "base/clock.h"
#include "p2p/progress.h"
#include "transport/set_up.h"

static cot_status join_on(network *net, const int *network_ranks, const backend *named,
                          const join_params *params, endpoint **out) {
  join_params placed = *params;
  placed.network = net;
  placed.network_ranks = network_ranks;
  return (named ? named : &tiered_backend)->join(&placed, out);
}

// A split or a shrink uses its parent's network.
static cot_status join_from_parent(const backend *named, const net_group *parent, const join_params *params,
                                   endpoint **out) {
  network *net = parent->context.net;
  int network_ranks[MOST_RANKS];
  bool one_host = true;
  for (int rank = 0; rank < params->size; rank++) {
    network_ranks[rank] = parent->members[params->parent_ranks[rank]].network_rank;
    one_host &= network_host(net, network_ranks[rank])->host == network_host(net, network_ranks[0])->host;
  }
  if (!named && parent->owner->backend == &ucx_backend) named = &ucx_backend;
  if (named || !one_host) return join_on(net, network_ranks, named, params, out);
  join_params own = *params;
  own.key =
      secret_derive(&params->key, "members", network_ranks, (size_t)params->size * sizeof *network_ranks);
  return shm_backend.join(&own, out);
}

// ---- The first meeting.

// Ranks of one host that ask for the network by name, but give no address, meet in shared memory.
typedef struct {
  oob base;
  endpoint *group;
  double timeout;
  uint64_t calls;
} memory_oob;

static cot_status all_gather_in_memory(oob *base, const void *own, size_t bytes, void *all) {
  memory_oob *self = (memory_oob *)base;
  collective call = {.signature = {++self->calls, bytes, call_kind(OP_ALL_GATHER, COT_U8, COT_SUM, 0)},
                     .op = OP_ALL_GATHER,
                     .dtype = COT_U8,
                     .bytes = bytes,
                     .src = own,
                     .dst = all,
                     .timeout = self->timeout};
  return shm_backend.run(self->group, &call);
}

static void close_memory_oob(oob *base) { endpoint_close(((memory_oob *)base)->group); }

static cot_status join_at(oob *place, const backend *named, const join_params *params, endpoint **out) {
  network *net = NULL;
  network_wish wish = {.backend = (named ? named : &tiered_backend)->name,
                       .needs_ucx = named == &ucx_backend,
                       .on_one_host_too = named,
                       .status = progress_hold()};
  cot_status status = network_set_up(place, params, &wish, &net);
  place->close(place);
  int network_ranks[MOST_RANKS];
  for (int rank = 0; rank < params->size; rank++) network_ranks[rank] = rank;
  if (status == COT_OK)
    status = net ? join_on(net, network_ranks, named, params, out) : shm_backend.join(params, out);
  if (net) network_release(net);
  if (wish.status == COT_OK) progress_drop();
  return status;
}

typedef struct {
  const join_params *params;
  int64_t next_look;
} lookout;

static cot_status check_nobody_away(void *context, int rank) {
  enum { LOOK_NANOSECONDS = 50000000 };
  lookout *watch = context;
  TRY(join_check(watch->params, rank));
  if (clock_nanoseconds() < watch->next_look) return COT_OK;
  if (oob_anyone_away(watch->params)) return FAIL(COT_PEER_LOST, "set-up: some ranks are on other hosts");
  watch->next_look = clock_nanoseconds() + LOOK_NANOSECONDS;
  return COT_OK;
}

// The ranks of rank 0's host meet as if there were no others, until they find word of some in the store.
static cot_status try_one_host(const join_params *params, bool *several, endpoint **out) {
  TRY(oob_place_in_store(params, several));
  if (*several) return COT_OK;
  join_params hopeful = *params;
  hopeful.check_absent = check_nobody_away;
  hopeful.context = &(lookout){params, 0};
  failure outcome;
  failure_capture(&outcome, shm_backend.join(&hopeful, out));
  *several = outcome.status == COT_PEER_LOST && oob_anyone_away(params);
  return *several ? COT_OK : failure_raise(&outcome);
}

// With `named` NULL, shared memory is chosen unless the address, store or parent shows several hosts.
static cot_status join_on_hosts(const backend *named, const join_params *params, endpoint **out) {
  if (named == &shm_backend) return shm_backend.join(params, out);
  endpoint *parent = params->parent;
  if (parent && parent->membership == &tiered_membership)
    return join_from_parent(named, &tiered_of(parent)->net, params, out);
  bool may_span = params->size > 1 && (params->address || params->store);
  if (!named && !may_span) return shm_backend.join(params, out);
  oob *place = NULL;
  memory_oob in_memory = {.base = {.all_gather = all_gather_in_memory, .close = close_memory_oob},
                          .timeout = params->limits.timeout};
  if (!may_span) {
    TRY(shm_backend.join(params, &in_memory.group));
    place = &in_memory.base;
  } else if (params->address) {
    TRY(oob_open_tcp(params, &place));
  } else {
    bool several = true;
    if (!named) TRY(try_one_host(params, &several, out));
    if (!several) return COT_OK;
    TRY(oob_open_store(params, &place));
  }
  return join_at(place, named, params, out);
}

cot_status placement_join(const backend *named, const join_params *params, endpoint **out) {
  join_params on_hosts = *params;
  on_hosts.device = NULL;
  if (params->parent) on_hosts.parent = endpoint_members(params->parent);
  if (!params->device) return join_on_hosts(named, &on_hosts, out);
  join_params on_gpu = *params;
  TRY(join_on_hosts(NULL, &on_hosts, &on_gpu.control));
  return named->join(&on_gpu, out);
}

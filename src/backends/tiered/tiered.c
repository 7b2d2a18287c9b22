// The table of functions that the two backends for several hosts share.
#include "backends/tiered/tiered.h"

#include <stdlib.h>

#include "transport/choice.h"
#include "transport/ucx/api.h"

static void describe_ucx(cot_fact_callback *callback, void *context) {
  text about = {0};
  bool found = ucx_load(&about) == COT_OK;
  callback(context, "backend ucx", found ? "available" : "unavailable",
           found ? about.chars : cot_last_error());
}

static void describe_tiered(cot_fact_callback *callback, void *context) {
  callback(context, "backend tiered", "available",
           "chosen for ranks on several hosts: shm within each, and the transport between them");
  transport_choice choice;
  bool usable = transport_choose(&choice) == COT_OK;
  callback(context, "transport", usable ? transport_name(choice.kind) : "unavailable",
           usable ? choice.reason : cot_last_error());
}

static cot_status probe(uint64_t *abilities) { return (void)abilities, ucx_load(NULL); }

static cot_status join_tiered(const join_params *params, endpoint **out) {
  return tiered_form(&tiered_backend, params, out);
}

static cot_status join_ucx(const join_params *params, endpoint **out) {
  return tiered_form(&ucx_backend, params, out);
}

static net_group *net_of(endpoint *self) { return &tiered_of(self)->net; }

static void interrupt(endpoint *base) {
  tiered_endpoint *self = tiered_of(base);
  atomic_store(&self->net.closing, true);
  if (self->base.host) self->base.host->backend->interrupt(self->base.host);
}

static void leave(endpoint *base) {
  tiered_endpoint *self = tiered_of(base);
  net_group_leave(&self->net);
  if (self->base.host) self->base.host->backend->leave(self->base.host);
}

static void release(endpoint *base, bool inherited) {
  tiered_endpoint *self = tiered_of(base);
  // A forked child must not touch the network, which the fork may have caught in the middle of a change.
  if (!inherited) net_group_free(&self->net);
  if (self->base.host) self->base.host->backend->release(self->base.host, inherited);
  free(self->hosts);
  free(self->lists);
  free(self->staging.base);
  free(self->shared.base);
  free(self->operands.base);
  free(self);
}

static cot_status run(endpoint *self, const collective *call) {
  TRY(calls_begin(net_of(self), &call->signature));
  cot_status status = tiered_run(tiered_of(self), call);
  return status == COT_OK && call->continues ? COT_OK : calls_end(net_of(self), status);
}

// Sets `refusal` to that of the lowest rank that has one. Nobody returns before all have exposed their parts.
static cot_status agree(tiered_endpoint *self, const collective *call, failure *refusal) {
  int32_t lowest = refusal->status == COT_OK ? INT32_MAX : self->net.rank;
  collective step = {.signature = call->signature,
                     .op = OP_ALL_REDUCE,
                     .dtype = COT_S32,
                     .reduction = COT_MIN,
                     .bytes = sizeof lowest,
                     .src = (char *)&lowest,
                     .dst = (char *)&lowest,
                     .timeout = call->timeout};
  TRY(tiered_run(self, &step));
  if (lowest == INT32_MAX) return COT_OK;
  step.op = OP_BROADCAST;
  step.root = lowest;
  step.bytes = sizeof *refusal;
  step.src = step.dst = (char *)refusal;
  return tiered_run(self, &step);
}

static cot_status alloc(endpoint *base, const collective *call, void **out) {
  tiered_endpoint *self = tiered_of(base);
  const backend *local = self->base.host->backend;
  TRY(calls_begin(&self->net, &call->signature));
  void *memory = NULL;
  failure refusal = {.status = COT_OK};
  cot_status status = local->alloc(self->base.host, call, &memory);
  failure_capture(&refusal,
                  memory ? regions_expose(&self->net, call->signature.number, memory, call->bytes) : status);
  if (status != COT_OK) status = endpoint_status(self->base.host);
  status = calls_end(&self->net, status == COT_OK ? agree(self, call, &refusal) : status);
  if (status == COT_OK) status = failure_raise(&refusal);
  if (status == COT_OK) *out = memory;
  if (status != COT_OK && memory) local->free(memory);
  return status;
}

// The memory is the shared-memory backend's.
static bool free_memory(void *memory) { return (void)memory, false; }

static cot_status locate(endpoint *base, const char *name, const void *memory, size_t bytes, int rank,
                         void **out) {
  tiered_endpoint *self = tiered_of(base);
  bool near = self->hosts[rank] == self->hosts[self->net.rank];
  TRY(self->base.host->backend->locate(self->base.host, name, memory, bytes,
                                       tiered_local_rank(self, near ? rank : self->net.rank), out));
  if (!near) *out = NULL;
  return COT_OK;
}

// Within a host the shared-memory backend does the work. Waits for signals all poll the network.
static cot_status run_access(endpoint *base, const remote_access *access) {
  tiered_endpoint *self = tiered_of(base);
  net_group *net = &self->net;
  TRY(net_group_status(net));
  bool puts = access->kind == ACCESS_PUT;
  if ((puts || access->kind == ACCESS_GET) && self->hosts[access->peer] == self->hosts[net->rank]) {
    remote_access near = *access;
    near.peer = tiered_local_rank(self, access->peer);
    return self->base.host->backend->access(self->base.host, &near);
  }
  void *own = NULL;
  if (access->signal) TRY(locate(base, "signal", access->signal, sizeof(uint64_t), net->rank, &own));
  if (access->bytes)
    TRY(locate(base, puts ? "dst" : "src", puts ? access->dst : access->src, access->bytes, net->rank, &own));
  if (access->kind == ACCESS_QUIET) TRY(self->base.host->backend->access(self->base.host, access));
  return access->bytes || access->signal || access->kind == ACCESS_QUIET ? remote_run(net, access) : COT_OK;
}

static void fail(endpoint *self, const failure *cause) { net_group_report(net_of(self), cause); }

static cot_status status(endpoint *self) { return net_group_status(net_of(self)); }

static cot_status agree_on_survivors(endpoint *self, uint32_t round, const join_params *terms,
                                     rank_set *members) {
  return net_survivors_agree(net_of(self), round, terms, members);
}

static void withdraw(endpoint *self) { net_survivors_withdraw(net_of(self)); }

static cot_status check_rank(endpoint *self, uint32_t round, int rank) {
  return net_survivors_check(net_of(self), round, rank);
}

const membership_ops tiered_membership = {fail, status, agree_on_survivors, withdraw, check_rank};

#define SHARED_ENTRIES                                                                           \
  .abilities = COT_ABILITY_HOST_MEMORY | COT_ABILITY_MANY_HOSTS | COT_ABILITY_SYMMETRIC_MEMORY | \
               COT_ABILITY_SHRINK | COT_ABILITY_SEND_RECV | COT_ABILITY_ONE_SIDED,               \
  .interrupt = interrupt, .leave = leave, .release = release, .run = run, .alloc = alloc,        \
  .free = free_memory, .locate = locate, .access = run_access

const backend tiered_backend = {
    .name = "tiered", .describe = describe_tiered, .join = join_tiered, SHARED_ENTRIES};
const backend ucx_backend = {
    .name = "ucx", .probe = probe, .describe = describe_ucx, .join = join_ucx, SHARED_ENTRIES};

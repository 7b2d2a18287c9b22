// A collective in stages: within each host, then between one agent of each, then within each host again. Long
// calls go in chunks, so that the network carries one while the hosts work on its neighbours.
#include <string.h>

#include "backends/tiered/tiered.h"

enum { CHUNK_BYTES = 1 << 20, LEAST_BLOCK_CHUNK_BYTES = 4 << 10 };

typedef struct {
  tiered_endpoint *self;
  const collective *call;
  team agents;
  bool agent;
  int local_agent;
  size_t chunk;  // of each block
  bool opened;   // the ranks of this host have compared calls
} pipeline;

// The innermost stage that is stuck knows best who is missing,
// so the ones that follow it wait a little longer.
static double patience(const collective *call, int stage) {
  return call->timeout * (1 + 0.1 * stage) + 0.05 * stage;
}

static cot_status within_host(pipeline *line, operation op, const char *src, char *dst, size_t bytes) {
  collective part = *line->call;
  part.op = op;
  part.root = line->local_agent;
  part.src = line->agent || (op != OP_BROADCAST && op != OP_SCATTER) ? src : NULL;
  part.dst = line->agent || (op != OP_REDUCE && op != OP_GATHER) ? dst : NULL;
  part.bytes = bytes;
  part.timeout = patience(line->call, line->opened ? 2 : 0);
  line->opened = true;
  return line->self->local->backend->run(line->self->local, &part);
}

static cot_status launch(tiered_endpoint *self, const team *crew, const collective *call) {
  agenda *plan = &self->net.call.plan;
  agenda_reset(plan, self->kernels->reduce[call->dtype][call->reduction], call->dtype);
  TRY(algorithms_plan(plan, crew, call));
  calls_launch(&self->net,
               operation_has_root(call->op) || call->op == OP_PERMUTE || call->op == OP_RAGGED_ALL_TO_ALL);
  return COT_OK;
}

static cot_status among_all(tiered_endpoint *self, const collective *call, double timeout) {
  TRY(launch(self, &(team){.size = self->net.size, .own = self->net.rank}, call));
  return calls_await(&self->net, timeout, NULL);
}

// ---- Reductions, broadcasts and all-gathers.

typedef struct {
  size_t at, bytes;  // in each block
  char *buffer;      // where agents work on it; blocks lie host by host
  char *own_blocks;  // those of this host
} chunk;

static bool has_blocks(operation op) { return op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER; }

// Whether the caller's buffer has the blocks as the agents want them.
static bool laid_out(const pipeline *line) { return line->self->ordered && line->chunk >= line->call->bytes; }

static size_t staged_bytes(const pipeline *line) {
  return line->chunk * (has_blocks(line->call->op) ? (size_t)line->self->net.size : 1);
}

static chunk chunk_at(const pipeline *line, size_t index) {
  const collective *call = line->call;
  chunk part = {.at = index * line->chunk, .bytes = min_size(line->chunk, call->bytes - index * line->chunk)};
  bool staged = call->op == OP_REDUCE || call->op == OP_REDUCE_SCATTER ||
                (call->op == OP_ALL_GATHER && !laid_out(line));
  if (call->op == OP_REDUCE && call->root == line->self->net.rank) staged = false;
  if (part.bytes)
    part.buffer = staged ? line->self->staging.base + index % 2 * staged_bytes(line) : call->dst + part.at;
  if (part.bytes && has_blocks(call->op))
    part.own_blocks = part.buffer + (size_t)line->agents.firsts[line->agents.own] * part.bytes;
  return part;
}

static bool has_root(const pipeline *line) { return line->self->hosts[line->call->root] == line->agents.own; }

static cot_status before_network(pipeline *line, chunk part) {
  const collective *call = line->call;
  size_t size = (size_t)line->self->net.size;
  if (!part.bytes || (call->op == OP_BROADCAST && !has_root(line)))
    return line->opened ? COT_OK : within_host(line, OP_BARRIER, NULL, NULL, 0);
  const char *src = call->op != OP_BROADCAST || line->agent ? call->src + part.at : NULL;
  if (call->op == OP_BROADCAST) return within_host(line, OP_BROADCAST, src, part.buffer, part.bytes);
  if (call->op == OP_ALL_GATHER) return within_host(line, OP_GATHER, src, part.own_blocks, part.bytes);
  if (call->op != OP_REDUCE_SCATTER) return within_host(line, OP_REDUCE, src, part.buffer, part.bytes);
  for (size_t i = 0; !laid_out(line) && i < size; i++)
    memcpy(part.buffer + i * part.bytes, src + (size_t)line->self->order[i] * call->bytes, part.bytes);
  return within_host(line, OP_REDUCE, laid_out(line) ? src : part.buffer, part.buffer, size * part.bytes);
}

static cot_status start_network(pipeline *line, chunk part) {
  collective call = *line->call;
  call.root = line->self->hosts[call.root];
  call.bytes = part.bytes;
  call.src = call.op == OP_ALL_GATHER ? part.own_blocks : part.buffer;
  call.dst = call.op == OP_REDUCE_SCATTER ? part.own_blocks : part.buffer;
  return launch(line->self, &line->agents, &call);
}

static cot_status after_network(pipeline *line, chunk part) {
  const collective *call = line->call;
  size_t size = (size_t)line->self->net.size;
  if (!part.bytes) return within_host(line, OP_BARRIER, NULL, NULL, 0);
  if (call->op == OP_REDUCE || (call->op == OP_BROADCAST && has_root(line))) return COT_OK;
  if (call->op == OP_REDUCE_SCATTER)
    return within_host(line, OP_SCATTER, part.own_blocks, call->dst + part.at, part.bytes);
  if (call->op != OP_ALL_GATHER) return within_host(line, OP_BROADCAST, part.buffer, part.buffer, part.bytes);
  TRY(within_host(line, OP_BROADCAST, part.buffer, part.buffer, size * part.bytes));
  for (size_t i = 0; !laid_out(line) && i < size; i++)
    memcpy(call->dst + (size_t)line->self->order[i] * call->bytes + part.at, part.buffer + i * part.bytes,
           part.bytes);
  return COT_OK;
}

static cot_status beside_network(pipeline *line, size_t index, size_t chunks) {
  if (index > 0) TRY(after_network(line, chunk_at(line, index - 1)));
  return index + 1 < chunks ? before_network(line, chunk_at(line, index + 1)) : COT_OK;
}

static cot_status through_agents(pipeline *line) {
  tiered_endpoint *self = line->self;
  const collective *call = line->call;
  for (int host = 0; host < self->host_count; host++) self->agents[host] = self->order[self->firsts[host]];
  if (operation_has_root(call->op)) self->agents[self->hosts[call->root]] = call->root;
  line->agents = (team){self->host_count, self->hosts[self->net.rank], self->agents, self->firsts};
  line->agent = self->agents[line->agents.own] == self->net.rank;
  line->local_agent = tiered_local_rank(self, self->agents[line->agents.own]);
  size_t block_chunk =
      round_up(max_size(CHUNK_BYTES / (size_t)self->net.size, LEAST_BLOCK_CHUNK_BYTES), CACHE_LINE);
  line->chunk = has_blocks(call->op) ? block_chunk : CHUNK_BYTES;
  if (has_blocks(call->op) || call->op == OP_REDUCE)
    TRY(workspace_reserve(&self->staging, 2 * staged_bytes(line)));

  size_t chunks = max_size(1, divide_up(call->bytes, line->chunk));
  // With a core to spare, the hub's thread keeps the network busy while the agent works within its host.
  bool delegates = line->agent && chunks > 1 && !self->base.crowded;
  TRY(before_network(line, chunk_at(line, 0)));
  for (size_t index = 0; index < chunks; index++) {
    if (line->agent) TRY(start_network(line, chunk_at(line, index)));
    if (delegates) hub_delegate(self->net.hub, true);
    cot_status status = beside_network(line, index, chunks);
    if (delegates) hub_delegate(self->net.hub, false);
    TRY(status);
    if (line->agent) TRY(calls_await(&self->net, patience(call, 1), NULL));
  }
  return after_network(line, chunk_at(line, chunks - 1));
}

// ---- Calls that only move blocks: those for other hosts go straight there,
// while the rest go through memory.

static cot_status directly(pipeline *line) {
  tiered_endpoint *self = line->self;
  party *net = &self->net;
  collective call = *line->call;
  agenda_reset(&net->call.plan, NULL, call.dtype);
  TRY(algorithms_plan_direct(&net->call.plan, &(team){.size = net->size, .own = net->rank}, &call,
                             self->hosts));
  calls_launch(net, call.op != OP_ALL_TO_ALL);

  int count;
  const int *ranks = tiered_neighbours(self, &count);
  size_t *lists[] = {self->lists, self->lists + count, self->lists + 2 * count, self->lists + 3 * count};
  collective part = {.signature = call.signature,
                     .op = OP_RAGGED_ALL_TO_ALL,
                     .dtype = call.dtype,
                     .timeout = call.timeout,
                     .ragged = {lists[0], lists[1], lists[2], lists[3]}};
  for (int i = 0; i < count; i++) {
    trade with = ranks[i] == net->rank ? (trade){0} : algorithms_trade(&call, net->rank, ranks[i]);
    lists[0][i] = dtype_count(call.dtype, with.sent);
    lists[1][i] = with.sent ? dtype_count(call.dtype, (size_t)(with.from - call.src)) : 0;
    lists[2][i] = dtype_count(call.dtype, with.received);
    lists[3][i] = with.received ? dtype_count(call.dtype, (size_t)(with.to - call.dst)) : 0;
    if (with.sent) part.src = call.src;
    if (with.received) part.dst = call.dst;
  }
  if (count > 1) TRY(self->local->backend->run(self->local, &part));
  return calls_await(net, patience(&call, 1), NULL);
}

static cot_status in_stages(tiered_endpoint *self, const collective *call) {
  if (self->host_count == self->net.size) return among_all(self, call, call->timeout);
  pipeline line = {.self = self, .call = call};
  operation op = call->op;
  if (op == OP_RAGGED_ALL_TO_ALL) return directly(&line);
  if (call->bytes == 0 || operation_reduces(op) || op == OP_BROADCAST || op == OP_ALL_GATHER)
    return through_agents(&line);
  if (op != OP_ALL_TO_ALL || algorithms_direct(call, self->net.size)) return directly(&line);
  TRY(within_host(&line, OP_BARRIER, NULL, NULL, 0));
  return among_all(self, call, patience(call, 1));
}

// An average is a sum, in f32 at least, that is divided at the very end.
static cot_status average(tiered_endpoint *self, const collective *call) {
  collective sum = *call;
  sum.reduction = COT_SUM;
  size_t count = dtype_count(call->dtype, call->bytes);
  if (dtype_table[call->dtype].size < sizeof(float)) {
    bool scatters = call->op == OP_REDUCE_SCATTER;
    size_t inputs = scatters ? count * (size_t)self->net.size : count;
    TRY(workspace_reserve(&self->sums, inputs * sizeof(float)));
    kernels_convert(COT_F32, self->sums.base, call->dtype, call->src, inputs, 1);
    sum.dtype = COT_F32;
    sum.bytes = count * sizeof(float);
    sum.src = self->sums.base;
    sum.dst = self->sums.base + (scatters ? (size_t)self->net.rank * sum.bytes : 0);
  }
  TRY(in_stages(self, &sum));
  if (call->op != OP_REDUCE || call->root == self->net.rank)
    kernels_convert(call->dtype, call->dst, sum.dtype, sum.dst, count, self->net.size);
  return COT_OK;
}

cot_status tiered_run(tiered_endpoint *self, const collective *call) {
  if (call->op == OP_BARRIER) TRY(remote_flush(&self->net, call->timeout));
  if (self->host_count == 1) return self->local->backend->run(self->local, call);
  return operation_reduces(call->op) && call->reduction == COT_AVG && call->bytes ? average(self, call)
                                                                                  : in_stages(self, call);
}

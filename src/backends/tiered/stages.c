// A collective in stages: within each host, then between one leader of each, then within each host again.
// Long calls go in rounds of chunks, each chunk with leaders of its own, so that several ranks of a host
// share the sending. The network carries one round while the hosts work on its neighbours.
#include <string.h>

#include "backends/tiered/tiered.h"

enum { RING_BYTES = 256 << 10 };  // from each host; below that, fewer steps matter more
enum { MOST_LEADERS = 8 };        // on one host
enum { CHUNK_BYTES = 1 << 20, LEAST_BLOCK_CHUNK_BYTES = 4 << 10 };
enum { SHARED_BYTES = 16 << 10 };  // an all-to-all whose inputs make no more than this goes as an all-gather

typedef struct {
  tiered_endpoint *self;
  const collective *call;
  participants leaders;
  size_t chunk;  // of each block
  size_t chunks;
  size_t width;  // chunks in a round
  size_t turn;   // this rank leads that chunk of each round, if there is one
  bool opened;   // the ranks of this host have compared calls
} staged_call;

static cot_status within_host(staged_call *line, operation op, int root, const char *src, char *dst,
                              size_t bytes) {
  bool is_root = root == line->self->net.rank;
  collective part =
      tiered_part(line->call, op, is_root || (op != OP_BROADCAST && op != OP_SCATTER) ? src : NULL,
                  is_root || (op != OP_REDUCE && op != OP_GATHER) ? dst : NULL, bytes);
  part.root = tiered_local_rank(line->self, root);
  part.stage = line->opened ? 2 : line->call->stage;
  line->opened = true;
  return tiered_run_on_host(line->self, &part);
}

static cot_status host_barrier(staged_call *line) {
  return within_host(line, OP_BARRIER, line->self->net.rank, NULL, NULL, 0);
}

static cot_status launch(tiered_endpoint *self, const participants *group, const collective *call) {
  net_plan *plan = &self->net.call.plan;
  plan_reset(plan, self->kernels->reduce[call->dtype][call->reduction], call->dtype);
  TRY(algorithms_plan(plan, group, call));
  calls_launch(&self->net,
               operation_has_root(call->op) || call->op == OP_PERMUTE || call->op == OP_RAGGED_ALL_TO_ALL);
  return COT_OK;
}

static cot_status among_all(tiered_endpoint *self, const collective *call, uint8_t stage) {
  TRY(launch(self, &(participants){.size = self->net.size, .own = self->net.rank}, call));
  return tiered_await(self, call, stage);
}

// ---- Reductions, broadcasts and all-gathers.

typedef struct {
  size_t at, bytes;  // in each block
  char *buffer;      // where leaders work on it; blocks lie host by host
  char *own_blocks;  // those of this host
  int leader;        // on this host
} chunk;

static bool has_blocks(operation op) { return op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER; }

// Whether the caller's buffer has the blocks as the leaders want them.
static bool laid_out(const staged_call *line) {
  return line->self->ordered && line->chunk >= line->call->bytes;
}

static size_t staged_bytes(const staged_call *line) {
  return line->chunk * (has_blocks(line->call->op) ? (size_t)line->self->net.size : 1);
}

// A root leads the first chunk of each round.
static int leader_of(const staged_call *line, int host, size_t turn) {
  const tiered_endpoint *self = line->self;
  int root = line->call->root;
  bool rooted = operation_has_root(line->call->op) && self->hosts[root] == host;
  int place = (int)turn + (rooted ? tiered_local_rank(self, root) : 0);
  return self->order[self->firsts[host] + place % (self->firsts[host + 1] - self->firsts[host])];
}

static chunk chunk_at(const staged_call *line, size_t index) {
  const collective *call = line->call;
  chunk part = {.at = index * line->chunk, .bytes = min_size(line->chunk, call->bytes - index * line->chunk)};
  bool staged = call->op == OP_REDUCE || call->op == OP_REDUCE_SCATTER ||
                (call->op == OP_ALL_GATHER && !laid_out(line));
  if (call->op == OP_REDUCE && call->root == line->self->net.rank) staged = false;
  part.leader = leader_of(line, line->leaders.own, index % line->width);
  // A leader's chunks alternate between two buffers, and the others pass through a third.
  size_t buffer = part.leader == line->self->net.rank ? index / line->width % 2 : 2;
  if (part.bytes)
    part.buffer = staged ? line->self->staging.base + buffer * staged_bytes(line) : call->dst + part.at;
  if (part.bytes && has_blocks(call->op))
    part.own_blocks = part.buffer + (size_t)line->leaders.firsts[line->leaders.own] * part.bytes;
  return part;
}

static bool has_root(const staged_call *line) {
  return line->self->hosts[line->call->root] == line->leaders.own;
}

static cot_status before_network(staged_call *line, chunk part) {
  const collective *call = line->call;
  size_t size = (size_t)line->self->net.size;
  if (!part.bytes || (call->op == OP_BROADCAST && !has_root(line)))
    return line->opened ? COT_OK : host_barrier(line);
  const char *src =
      call->op != OP_BROADCAST || call->root == line->self->net.rank ? call->src + part.at : NULL;
  if (call->op == OP_BROADCAST)
    return within_host(line, OP_BROADCAST, call->root, src, part.buffer, part.bytes);
  if (call->op == OP_ALL_GATHER)
    return within_host(line, OP_GATHER, part.leader, src, part.own_blocks, part.bytes);
  if (call->op != OP_REDUCE_SCATTER)
    return within_host(line, OP_REDUCE, part.leader, src, part.buffer, part.bytes);
  for (size_t i = 0; !laid_out(line) && i < size; i++)
    memcpy(part.buffer + i * part.bytes, src + (size_t)line->self->order[i] * call->bytes, part.bytes);
  return within_host(line, OP_REDUCE, part.leader, laid_out(line) ? src : part.buffer, part.buffer,
                     size * part.bytes);
}

static cot_status start_network(staged_call *line, chunk part) {
  collective call = *line->call;
  call.root = line->self->hosts[call.root];
  call.bytes = part.bytes;
  call.src = call.op == OP_ALL_GATHER ? part.own_blocks : part.buffer;
  call.dst = call.op == OP_REDUCE_SCATTER ? part.own_blocks : part.buffer;
  return launch(line->self, &line->leaders, &call);
}

static cot_status after_network(staged_call *line, chunk part) {
  const collective *call = line->call;
  size_t size = (size_t)line->self->net.size;
  if (!part.bytes) return host_barrier(line);
  if (call->op == OP_REDUCE || (call->op == OP_BROADCAST && has_root(line))) return COT_OK;
  if (call->op == OP_REDUCE_SCATTER)
    return within_host(line, OP_SCATTER, part.leader, part.own_blocks, call->dst + part.at, part.bytes);
  if (call->op != OP_ALL_GATHER)
    return within_host(line, OP_BROADCAST, part.leader, part.buffer, part.buffer, part.bytes);
  TRY(within_host(line, OP_BROADCAST, part.leader, part.buffer, part.buffer, size * part.bytes));
  for (size_t i = 0; !laid_out(line) && i < size; i++)
    memcpy(call->dst + (size_t)line->self->order[i] * call->bytes + part.at, part.buffer + i * part.bytes,
           part.bytes);
  return COT_OK;
}

// Runs a stage on each chunk of the round that starts with `first`.
static cot_status for_round(staged_call *line, size_t first,
                            cot_status (*stage)(staged_call *line, chunk part)) {
  for (size_t index = first; index < min_size(first + line->width, line->chunks); index++)
    TRY(stage(line, chunk_at(line, index)));
  return COT_OK;
}

static cot_status beside_network(staged_call *line, size_t first) {
  if (first > 0) TRY(for_round(line, first - line->width, after_network));
  return for_round(line, first + line->width, before_network);
}

static void delegate(bool begin) {
  network_lock();
  network_delegate(begin);
  network_unlock();
}

static cot_status divide(staged_call *line) {
  tiered_endpoint *self = line->self;
  const collective *call = line->call;
  size_t block_chunk =
      round_up(max_size(CHUNK_BYTES / (size_t)self->net.size, LEAST_BLOCK_CHUNK_BYTES), CACHE_LINE);
  line->chunk = has_blocks(call->op) ? block_chunk : CHUNK_BYTES;
  line->chunks = max_size(1, divide_up(call->bytes, line->chunk));
  // The root of a reduce has to take in all chunks anyway.
  line->width =
      call->op == OP_REDUCE ? 1 : min_size(min_size(line->chunks, MOST_LEADERS), (size_t)self->fewest_ranks);
  line->leaders = (participants){self->host_count, self->hosts[self->net.rank], self->leaders, self->firsts};
  while (line->turn < line->width && leader_of(line, line->leaders.own, line->turn) != self->net.rank)
    line->turn++;
  for (int host = 0; host < self->host_count; host++) self->leaders[host] = leader_of(line, host, line->turn);
  bool stages = has_blocks(call->op) || call->op == OP_REDUCE;
  return stages ? workspace_reserve(&self->staging, 3 * staged_bytes(line)) : COT_OK;
}

static cot_status through_leaders(staged_call *line) {
  TRY(divide(line));
  TRY(for_round(line, 0, before_network));
  size_t first = 0;
  for (; first < line->chunks; first += line->width) {
    bool leads = line->turn < line->width && first + line->turn < line->chunks;
    // With a core to spare, the progress thread keeps the network busy while a leader works within its host.
    bool delegates = leads && line->chunks > line->width && !line->self->base.crowded;
    if (leads) TRY(start_network(line, chunk_at(line, first + line->turn)));
    if (delegates) delegate(true);
    cot_status status = beside_network(line, first);
    if (delegates) delegate(false);
    TRY(status);
    if (leads) TRY(tiered_await(line->self, line->call, 1));
  }
  return for_round(line, first - line->width, after_network);
}

// ---- Calls that only move blocks: those for other hosts go straight there,
// while the rest go through memory.

static cot_status directly(staged_call *line) {
  tiered_endpoint *self = line->self;
  net_group *net = &self->net;
  collective call = *line->call;
  plan_reset(&net->call.plan, NULL, call.dtype);
  TRY(algorithms_plan_direct(&net->call.plan, &(participants){.size = net->size, .own = net->rank}, &call,
                             self->hosts));
  calls_launch(net, call.op != OP_ALL_TO_ALL);

  int count;
  const int *ranks = tiered_neighbours(self, &count);
  collective part = {.signature = call.signature,
                     .op = OP_RAGGED_ALL_TO_ALL,
                     .dtype = call.dtype,
                     .timeout = call.timeout,
                     .stage = call.stage,
                     .ragged = tiered_lists(self)};
  for (int i = 0; i < count; i++) {
    peer_blocks with =
        ranks[i] == net->rank ? (peer_blocks){0} : algorithms_blocks(&call, net->rank, ranks[i]);
    tiered_list(self, i, dtype_count(call.dtype, with.sent),
                dtype_count(call.dtype, (uintptr_t)with.from - (uintptr_t)call.src),
                dtype_count(call.dtype, with.received),
                dtype_count(call.dtype, (uintptr_t)with.to - (uintptr_t)call.dst));
    if (with.sent) part.src = call.src;
    if (with.received) part.dst = call.dst;
  }
  if (count > 1) TRY(tiered_run_on_host(self, &part));
  return tiered_await(self, &call, 1);
}

// Only the leaders then send, and each rank picks its blocks from all inputs.
static cot_status share_all_blocks(tiered_endpoint *self, const collective *call) {
  size_t size = (size_t)self->net.size;
  TRY(workspace_reserve(&self->shared, SHARED_BYTES));
  char *inputs = self->shared.base;
  collective gather = tiered_part(call, OP_ALL_GATHER, call->src, inputs, size * call->bytes);
  TRY(through_leaders(&(staged_call){.self = self, .call = &gather}));
  for (size_t rank = 0; rank < size; rank++)
    memcpy(call->dst + rank * call->bytes, inputs + (rank * size + (size_t)self->net.rank) * call->bytes,
           call->bytes);
  return COT_OK;
}

cot_status tiered_run_stages(tiered_endpoint *self, const collective *call) {
  if (self->host_count == self->net.size) return among_all(self, call, 0);
  staged_call line = {.self = self, .call = call};
  operation op = call->op;
  if (op == OP_RAGGED_ALL_TO_ALL) return directly(&line);
  if (op == OP_ALL_GATHER && self->ordered && call->bytes * (size_t)self->fewest_ranks >= RING_BYTES)
    return tiered_gather_round_hosts(self, call);
  if (call->bytes == 0 || operation_reduces(op) || op == OP_BROADCAST || op == OP_ALL_GATHER)
    return through_leaders(&line);
  if (op == OP_ALL_TO_ALL && call->bytes <= SHARED_BYTES / (size_t)self->net.size / (size_t)self->net.size)
    return share_all_blocks(self, call);
  if (op != OP_ALL_TO_ALL || algorithms_direct(call, self->net.size)) return directly(&line);
  TRY(host_barrier(&line));
  return among_all(self, call, 1);
}

// Integers, minima and maxima come out the same in any order, and so does one operation on two values.
static bool depends_on_order(const tiered_endpoint *self, const collective *call) {
  dtype_family family = dtype_table[call->dtype].family;
  if (!operation_reduces(call->op) || !call->bytes || (family != DTYPE_FLOAT && family != DTYPE_COMPLEX))
    return false;
  return call->reduction == COT_AVG ||
         (self->net.size > 2 && call->reduction != COT_MIN && call->reduction != COT_MAX);
}

// Pairs are compared only by the data that passes between them, so an empty permute moves a byte.
static cot_status compare_pairs(tiered_endpoint *self, const collective *call) {
  TRY(workspace_reserve(&self->shared, SHARED_BYTES));
  char *bytes = memset(self->shared.base, 0, 1);
  collective part = tiered_part(call, OP_PERMUTE, bytes, bytes + 1, 1);
  part.dtype = COT_U8;
  return tiered_run_stages(self, &part);
}

cot_status tiered_run(tiered_endpoint *self, const collective *call) {
  if (call->op == OP_BARRIER) TRY(remote_flush(&self->net, call));
  if (self->host_count == 1) return tiered_run_on_host(self, call);
  if (call->op == OP_PERMUTE && call->bytes == 0) return compare_pairs(self, call);
  return depends_on_order(self, call) ? tiered_reduce_in_order(self, call) : tiered_run_stages(self, call);
}

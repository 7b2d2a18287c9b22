#include "backends/network/algorithms.h"

#include <string.h>

enum {
  DOUBLING_BYTES = 32 << 10,  // an all-reduce up to this size goes whole in each step
  SEGMENT_BYTES = 256 << 10,  // what a tree or a chain passes on at a time
  RELAY_BYTES = 1 << 10,      // blocks up to this size are bundled and relayed, ...
  RELAY_RANKS = 8,            // ... among this many ranks or more
};

static int wrap(const participants *group, int place) { return (place + 2 * group->size) % group->size; }

static int rank_at(const participants *group, int place) {
  return group->ranks ? group->ranks[wrap(group, place)] : wrap(group, place);
}

static int lesser(int a, int b) { return a < b ? a : b; }

// The largest power of two that is at most `number`, which is positive.
static int power_within(int number) { return 1 << (31 - __builtin_clz((unsigned)number)); }

static void add_barrier(net_plan *plan, const participants *group) {
  for (int distance = 1; distance < group->size; distance *= 2) {
    plan_send(plan, rank_at(group, group->own + distance), NULL, 0);
    plan_receive(plan, rank_at(group, group->own - distance), NULL, NULL, 0);
  }
}

// Recursive doubling. Places past the largest power of two hand their input to a partner, and get the result.
static void add_doubling(net_plan *plan, const participants *group, const collective *call) {
  int core = power_within(group->size);
  int own = group->own;
  if (own >= core) {
    plan_send(plan, rank_at(group, own - core), call->src, call->bytes);
    plan_receive(plan, rank_at(group, own - core), call->dst, NULL, call->bytes);
    return;
  }
  const char *partial = call->src;
  bool partnered = own + core < group->size;
  if (partnered) {
    plan_receive(plan, rank_at(group, own + core), call->dst, partial, call->bytes);
    partial = call->dst;
  }
  for (int distance = 1; distance < core; distance *= 2, partial = call->dst) {
    plan_send(plan, rank_at(group, own ^ distance), partial, call->bytes);
    if (partial == call->dst) plan_fence(plan);
    plan_receive(plan, rank_at(group, own ^ distance), call->dst, partial, call->bytes);
  }
  if (partnered) plan_send(plan, rank_at(group, own + core), call->dst, call->bytes);
}

// ---- Reduce-scatter and all-gather on a circle, with distances that halve or double. For any number of
// places they take the fewest steps and move the fewest bytes.

typedef struct {
  const participants *group;
  size_t block, total;  // in bytes; the total may cut the last blocks short
} circle;

typedef struct {
  size_t at, bytes;
} block_range;

static size_t edge(const circle *ring, int place) {
  const int *firsts = ring->group->firsts;
  return min_size((size_t)(firsts ? firsts[place] : place) * ring->block, ring->total);
}

// The blocks of `count` places, from the one that is `ahead` of this rank. They may wrap round the end.
static void find_spans(const circle *ring, int ahead, int count, block_range out[2]) {
  int first = wrap(ring->group, ring->group->own + ahead);
  int end = lesser(first + count, ring->group->size);
  out[0] = (block_range){edge(ring, first), edge(ring, end) - edge(ring, first)};
  out[1] = (block_range){0, edge(ring, first + count - end)};
}

static void send_blocks(net_plan *plan, const circle *ring, int peer, int ahead, int count,
                        const char *from) {
  block_range spans[2];
  find_spans(ring, ahead, count, spans);
  for (const block_range *each = spans; each < spans + 2; each++) {
    if (each->bytes) plan_send(plan, peer, from + each->at, each->bytes);
  }
}

static void take_blocks(net_plan *plan, const circle *ring, int peer, int ahead, int count, char *to,
                        const char *operand) {
  block_range spans[2];
  find_spans(ring, ahead, count, spans);
  for (const block_range *each = spans; each < spans + 2; each++) {
    if (each->bytes)
      plan_receive(plan, peer, to + each->at, operand ? operand + each->at : NULL, each->bytes);
  }
}

// Partial results go in `work`, which is laid out like `src` and may be it.
// This rank's block ends in `result`.
static void add_halving(net_plan *plan, const circle *ring, const char *src, char *work, char *result) {
  const participants *group = ring->group;
  int top = power_within(group->size - 1);
  const char *partial = src;
  for (int distance = top; distance >= 1; distance /= 2, partial = work) {
    int count = lesser(distance, group->size - distance);
    int behind = rank_at(group, group->own - distance);
    send_blocks(plan, ring, rank_at(group, group->own + distance), distance, count, partial);
    if (distance == top && work != src) take_blocks(plan, ring, MOVE_LOCAL, count, top - count, work, src);
    if (distance > 1) take_blocks(plan, ring, behind, 0, count, work, partial);
    size_t at = edge(ring, group->own);
    size_t bytes = edge(ring, group->own + 1) - at;
    if (distance == 1 && bytes) plan_receive(plan, behind, result, partial + at, bytes);
  }
}

static void add_spreading(net_plan *plan, const circle *ring, const char *own, char *dst) {
  const participants *group = ring->group;
  size_t at = edge(ring, group->own);
  size_t bytes = edge(ring, group->own + 1) - at;
  for (int distance = 1; distance < group->size; distance *= 2) {
    int count = lesser(distance, group->size - distance);
    int behind = rank_at(group, group->own - distance);
    if (distance > 1) send_blocks(plan, ring, behind, 0, count, dst);
    if (distance == 1 && bytes) plan_send_and_copy(plan, behind, own, dst + at, bytes);
    take_blocks(plan, ring, rank_at(group, group->own + distance), distance, count, dst, NULL);
  }
}

static void add_all_reduce(net_plan *plan, const participants *group, const collective *call) {
  if (call->bytes <= DOUBLING_BYTES) {
    add_doubling(plan, group, call);
    return;
  }
  participants even = {group->size, group->own, group->ranks, NULL};
  size_t segment = max_size(4, (size_t)group->size) * SEGMENT_BYTES;
  for (size_t at = 0; at < call->bytes; at += segment) {
    size_t bytes = min_size(call->bytes - at, segment);
    circle ring = {&even, round_up(divide_up(bytes, (size_t)group->size), dtype_table[call->dtype].size),
                   bytes};
    char *own = call->dst + at + edge(&ring, group->own);
    add_halving(plan, &ring, call->src + at, call->dst + at, own);
    add_spreading(plan, &ring, own, call->dst + at);
  }
}

// ---- Trees. Positions count from the root. A position's children lie 1, 2, 4... beyond it, below its reach.

typedef struct {
  int position;
  int parent;  // a rank
  int reach;
} branch;

static branch find_branch(const participants *group, int root, bool chain) {
  int position = wrap(group, group->own - root);
  int lowest_bit = position ? position & -position : group->size;
  return (branch){position, rank_at(group, group->own - (chain ? 1 : lowest_bit)),
                  lesser(chain ? 2 : lowest_bit, group->size - position)};
}

// In a chain nobody sends a byte twice, but only a long message keeps all its links busy.
static bool fills_chain(const participants *group, size_t bytes) {
  return bytes / SEGMENT_BYTES >= (size_t)group->size;
}

static void add_broadcast(net_plan *plan, const participants *group, const collective *call) {
  branch own = find_branch(group, call->root, fills_chain(group, call->bytes));
  for (size_t at = 0; at < call->bytes; at += SEGMENT_BYTES) {
    size_t bytes = min_size(call->bytes - at, SEGMENT_BYTES);
    if (own.position) plan_receive(plan, own.parent, call->dst + at, NULL, bytes);
    for (int distance = own.reach > 1 ? power_within(own.reach - 1) : 0; distance; distance /= 2)
      plan_send(plan, rank_at(group, group->own + distance), (own.position ? call->dst : call->src) + at,
                bytes);
    if (!own.position) plan_copy(plan, call->dst + at, call->src + at, bytes);
  }
}

static cot_status add_reduce(net_plan *plan, const participants *group, const collective *call) {
  branch own = find_branch(group, call->root, fills_chain(group, call->bytes));
  TRY(workspace_reserve(&plan->scratch, min_size(call->bytes, SEGMENT_BYTES)));
  for (size_t at = 0; at < call->bytes; at += SEGMENT_BYTES) {
    size_t bytes = min_size(call->bytes - at, SEGMENT_BYTES);
    const char *partial = call->src + at;
    char *work = own.position ? plan->scratch.base : call->dst + at;
    plan_fence(plan);
    for (int distance = 1; distance < own.reach; distance *= 2, partial = work)
      plan_receive(plan, rank_at(group, group->own + distance), work, partial, bytes);
    if (own.position) plan_send(plan, own.parent, partial, bytes);
  }
  return COT_OK;
}

// Gathers or scatters small blocks. The scratch holds those of this rank's branch, its own first.
static cot_status add_relayed_tree(net_plan *plan, const participants *group, const collective *call) {
  branch own = find_branch(group, call->root, false);
  size_t block = call->bytes;
  size_t held = (size_t)own.reach * block;
  size_t before_root = (size_t)call->root * block;
  TRY(workspace_reserve(&plan->scratch, held));
  char *blocks = plan->scratch.base;
  bool gathers = call->op == OP_GATHER;
  if (gathers) {
    plan_copy(plan, blocks, call->src, block);
  } else if (own.position) {
    plan_receive(plan, own.parent, blocks, NULL, held);
  } else {
    plan_copy(plan, blocks, call->src + before_root, held - before_root);
    plan_copy(plan, blocks + held - before_root, call->src, before_root);
  }
  for (int distance = 1; distance < own.reach; distance *= 2) {
    int child = rank_at(group, group->own + distance);
    size_t bytes = (size_t)lesser(distance, own.reach - distance) * block;
    if (gathers) plan_receive(plan, child, blocks + (size_t)distance * block, NULL, bytes);
    if (!gathers) plan_send(plan, child, blocks + (size_t)distance * block, bytes);
  }
  if (!gathers) {
    plan_copy(plan, call->dst, blocks, block);
  } else if (own.position) {
    plan_send(plan, own.parent, blocks, held);
  } else {
    plan_copy(plan, call->dst + before_root, blocks, held - before_root);
    plan_copy(plan, call->dst, blocks + held - before_root, before_root);
  }
  return COT_OK;
}

// Bruck's all-to-all: the block for the place `ahead` makes one hop for each bit of that number.
static cot_status add_relayed_all_to_all(net_plan *plan, const participants *group, const collective *call) {
  size_t block = call->bytes;
  size_t total = (size_t)group->size * block;
  size_t before = (size_t)group->own * block;
  TRY(workspace_reserve(&plan->scratch, 2 * total));
  char *blocks = plan->scratch.base;
  char *outgoing = blocks + total;
  char *incoming = outgoing + total / 2;
  plan_copy(plan, blocks, call->src + before, total - before);
  plan_copy(plan, blocks + total - before, call->src, before);
  for (int distance = 1; distance < group->size; distance *= 2) {
    size_t run = (size_t)distance * block;
    size_t packed = 0;
    plan_fence(plan);
    for (size_t at = run; at < total; packed += min_size(run, total - at), at += 2 * run)
      plan_copy(plan, outgoing + packed, blocks + at, min_size(run, total - at));
    plan_send(plan, rank_at(group, group->own + distance), outgoing, packed);
    plan_receive(plan, rank_at(group, group->own - distance), incoming, NULL, packed);
    for (size_t at = run; at < total; at += 2 * run)
      plan_copy(plan, blocks + at, incoming + (at - run) / 2, min_size(run, total - at));
  }
  for (int ahead = 0; ahead < group->size; ahead++)
    plan_copy(plan, call->dst + (size_t)wrap(group, group->own - ahead) * block,
              blocks + (size_t)ahead * block, block);
  return COT_OK;
}

// ---- Blocks that go straight to their receivers.

peer_blocks algorithms_blocks(const collective *call, int rank, int peer) {
  size_t block = call->bytes;
  size_t from = (size_t)peer * block;
  size_t to = from;
  peer_blocks out = {.sent = block, .received = block};
  if (call->op == OP_RAGGED_ALL_TO_ALL) {
    size_t element = dtype_table[call->dtype].size;
    out.sent = call->ragged.send_counts[peer] * element;
    out.received = call->ragged.recv_counts[peer] * element;
    from = call->ragged.send_offsets[peer] * element;
    to = call->ragged.recv_offsets[peer] * element;
  } else if (call->op == OP_PERMUTE) {
    from = to = out.sent = 0;
    for (size_t i = 0; i < call->permute.target_count; i++)
      out.sent += call->permute.targets[i] == peer ? block : 0;
    if (call->permute.source != peer) out.received = 0;
  } else if (call->op != OP_ALL_TO_ALL) {
    bool gathers = call->op == OP_GATHER;
    *(gathers ? &from : &to) = 0;
    if (call->root != (gathers ? peer : rank)) out.sent = 0;
    if (call->root != (gathers ? rank : peer)) out.received = 0;
  }
  if (out.sent) out.from = call->src + from;
  if (out.received) out.to = call->dst + to;
  return out;
}

bool algorithms_direct(const collective *call, int size) {
  if (call->op == OP_PERMUTE || call->op == OP_RAGGED_ALL_TO_ALL) return true;
  return (call->op == OP_GATHER || call->op == OP_SCATTER || call->op == OP_ALL_TO_ALL) &&
         (call->bytes > RELAY_BYTES || size < RELAY_RANKS);
}

static cot_status set_input_aside(net_plan *plan, const participants *group, collective *call) {
  size_t extent = 0;
  for (int peer = 0; peer < group->size; peer++) {
    peer_blocks with = algorithms_blocks(call, group->own, peer);
    if (with.sent) extent = max_size(extent, (size_t)(with.from - call->src) + with.sent);
  }
  TRY(workspace_reserve(&plan->scratch, extent));
  for (int peer = 0; peer < group->size; peer++) {
    peer_blocks with = algorithms_blocks(call, group->own, peer);
    if (with.sent) memcpy(plan->scratch.base + (with.from - call->src), with.from, with.sent);
  }
  call->src = plan->scratch.base;
  return COT_OK;
}

cot_status algorithms_plan_direct(net_plan *plan, const participants *group, collective *call,
                                  const int *hosts) {
  int own = group->own;
  // Data that has to wait its turn is copied twice. For short blocks, that costs less than looking for their
  // moves.
  plan->any_order = call->op == OP_RAGGED_ALL_TO_ALL || call->bytes > RELAY_BYTES;
  if (call->src == call->dst && !operation_has_root(call->op)) TRY(set_input_aside(plan, group, call));
  for (int distance = 1; distance < group->size; distance++) {
    int peer = wrap(group, own + distance);
    peer_blocks with = algorithms_blocks(call, own, peer);
    if (with.sent && (!hosts || hosts[peer] != hosts[own])) plan_send(plan, peer, with.from, with.sent);
  }
  if (call->op == OP_PERMUTE && call->permute.source == COT_NO_RANK)
    plan_copy(plan, call->dst, NULL, call->bytes);
  for (int distance = 0; distance < group->size; distance++) {
    int peer = wrap(group, own - distance);
    peer_blocks with = algorithms_blocks(call, own, peer);
    if (hosts && hosts[peer] == hosts[own] && peer != own) continue;
    if (peer == own && with.sent != with.received) {
      return FAIL(COT_MISMATCH, "call %llu: in %s, rank %d sends itself %zu bytes but expects %zu",
                  (unsigned long long)call->signature.number, operation_name(call->op), own, with.sent,
                  with.received);
    }
    if (peer == own) plan_copy(plan, with.to, with.from, with.sent);
    if (peer != own && with.received) plan_receive(plan, peer, with.to, NULL, with.received);
  }
  return plan_status(plan);
}

cot_status algorithms_plan(net_plan *plan, const participants *group, const collective *call) {
  bool empty = call->op != OP_RAGGED_ALL_TO_ALL && call->bytes == 0;
  size_t blocks = (size_t)(group->firsts ? group->firsts[group->size] : group->size);
  circle ring = {group, call->bytes, blocks * call->bytes};
  if (empty) {
    add_barrier(plan, group);
  } else if (algorithms_direct(call, group->size)) {
    collective own = *call;
    return algorithms_plan_direct(plan, group, &own, NULL);
  } else if (call->op == OP_ALL_REDUCE) {
    add_all_reduce(plan, group, call);
  } else if (call->op == OP_ALL_GATHER) {
    add_spreading(plan, &ring, call->src, call->dst);
  } else if (call->op == OP_REDUCE_SCATTER) {
    TRY(workspace_reserve(&plan->scratch, group->size > 2 ? ring.total : 0));
    add_halving(plan, &ring, call->src, plan->scratch.base, call->dst);
  } else if (call->op == OP_BROADCAST) {
    add_broadcast(plan, group, call);
  } else {
    TRY(call->op == OP_REDUCE       ? add_reduce(plan, group, call)
        : call->op == OP_ALL_TO_ALL ? add_relayed_all_to_all(plan, group, call)
                                    : add_relayed_tree(plan, group, call));
  }
  return plan_status(plan);
}

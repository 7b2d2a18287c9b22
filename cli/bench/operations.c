#include "bench/operations.h"

#include "commands.h"

static int previous(const call *c) { return (c->rank + c->size - 1) % c->size; }
static int next(const call *c) { return (c->rank + 1) % c->size; }

static cot_status barrier(const call *c) { return cot_barrier(c->comm, NULL); }

static cot_status all_reduce(const call *c) {
  return cot_all_reduce(c->comm, c->src, c->dst, c->count, c->dtype, c->reduction, NULL);
}

static cot_status reduce(const call *c) {
  return cot_reduce(c->comm, c->src, c->dst, c->count, c->dtype, c->reduction, ROOT, NULL);
}

static cot_status broadcast(const call *c) {
  return cot_broadcast(c->comm, c->src, c->dst, c->count, c->dtype, ROOT, NULL);
}

static cot_status all_gather(const call *c) {
  return cot_all_gather(c->comm, c->src, c->dst, c->count, c->dtype, NULL);
}

static cot_status gather(const call *c) {
  return cot_gather(c->comm, c->src, c->dst, c->count, c->dtype, ROOT, NULL);
}

static cot_status scatter(const call *c) {
  return cot_scatter(c->comm, c->src, c->dst, c->count, c->dtype, ROOT, NULL);
}

static cot_status reduce_scatter(const call *c) {
  return cot_reduce_scatter(c->comm, c->src, c->dst, c->count, c->dtype, c->reduction, NULL);
}

static cot_status all_to_all(const call *c) {
  return cot_all_to_all(c->comm, c->src, c->dst, c->count, c->dtype, NULL);
}

static cot_status ragged_all_to_all(const call *c) {
  return cot_ragged_all_to_all(c->comm, c->src, c->dst, c->send_counts, c->offsets, c->recv_counts,
                               c->offsets, c->dtype, NULL);
}

static cot_status permute(const call *c) {
  return cot_permute(c->comm, c->src, c->dst, c->count, c->dtype, previous(c), &(int){next(c)}, 1, NULL);
}

static cot_status send_recv(const call *c) {
  cot_transfer both[] = {
      {.direction = COT_RECV, .dtype = c->dtype, .dst = c->dst, .count = c->count, .peer = previous(c)},
      {.direction = COT_SEND, .dtype = c->dtype, .src = c->src, .count = c->count, .peer = next(c)},
  };
  return cot_transfer_batch(c->comm, both, LENGTH_OF(both), NULL, NULL);
}

static cot_status put(const call *c) {
  cot_status status = cot_put(c->comm, c->src, c->dst, c->count, c->dtype, next(c), NULL);
  return status == COT_OK ? cot_quiet(c->comm, NULL) : status;
}

static cot_status put_signal(const call *c) {
  cot_status status = cot_put_signal(c->comm, c->src, c->dst, c->count, c->dtype, c->signal, COT_SIGNAL_SET,
                                     c->round, next(c), NULL);
  return status == COT_OK ? cot_signal_wait(c->comm, c->signal, COT_EQ, c->round, previous(c), NULL) : status;
}

static cot_status get(const call *c) {
  return cot_get(c->comm, c->src, c->dst, c->count, c->dtype, previous(c), NULL);
}

static origin only_on_root(const call *c, origin from) {
  return c->rank == ROOT ? from : (origin){.rank = COT_NO_RANK};
}

static origin from_all(const call *c, int block) { return (origin){EVERY_RANK, block, c->count}; }
static origin from_all_to_root(const call *c, int block) { return only_on_root(c, from_all(c, block)); }
static origin from_root(const call *c, int block) { return (origin){ROOT, block, c->count}; }
static origin from_each(const call *c, int block) { return (origin){block, 0, c->count}; }
static origin from_each_to_root(const call *c, int block) { return only_on_root(c, from_each(c, block)); }
static origin from_previous(const call *c, int block) { return (origin){previous(c), block, c->count}; }
static origin mine_from_root(const call *c, int block) { return from_root(c, c->rank + block); }
static origin mine_from_all(const call *c, int block) { return from_all(c, c->rank + block); }
static origin mine_from_each(const call *c, int block) { return (origin){block, c->rank, c->count}; }
static origin ragged_from_each(const call *c, int block) {
  return (origin){block, c->rank, c->recv_counts[block]};
}

// The factors are those of nccl-tests.
static double whole(double ranks) { return (void)ranks, 1; }
static double all_but_own(double ranks) { return (ranks - 1) / ranks; }
static double all_but_own_twice(double ranks) { return 2 * all_but_own(ranks); }

const operation operations[] = {
    {"barrier", NO_BLOCK, NO_BLOCK, false, whole, barrier, NULL},
    {"all_reduce", ONE_BLOCK, ONE_BLOCK, true, all_but_own_twice, all_reduce, from_all},
    {"reduce", ONE_BLOCK, ONE_BLOCK, true, whole, reduce, from_all_to_root},
    {"broadcast", ONE_BLOCK, ONE_BLOCK, false, whole, broadcast, from_root},
    {"all_gather", ONE_BLOCK, BLOCK_PER_RANK, false, all_but_own, all_gather, from_each},
    {"gather", ONE_BLOCK, BLOCK_PER_RANK, false, all_but_own, gather, from_each_to_root},
    {"scatter", BLOCK_PER_RANK, ONE_BLOCK, false, all_but_own, scatter, mine_from_root},
    {"reduce_scatter", BLOCK_PER_RANK, ONE_BLOCK, true, all_but_own, reduce_scatter, mine_from_all},
    {"all_to_all", BLOCK_PER_RANK, BLOCK_PER_RANK, false, all_but_own, all_to_all, mine_from_each},
    {"ragged_all_to_all", BLOCK_PER_RANK, BLOCK_PER_RANK, false, all_but_own, ragged_all_to_all,
     ragged_from_each},
    {"permute", ONE_BLOCK, ONE_BLOCK, false, whole, permute, from_previous},
    {"send_recv", ONE_BLOCK, ONE_BLOCK, false, whole, send_recv, from_previous},
    {"put", ONE_BLOCK, ONE_BLOCK, false, whole, put, from_previous},
    {"put_signal", ONE_BLOCK, ONE_BLOCK, false, whole, put_signal, from_previous},
    {"get", ONE_BLOCK, ONE_BLOCK, false, whole, get, from_previous},
};
const size_t operation_count = LENGTH_OF(operations);

bool operation_is_one_sided(const operation *which) {
  return which->run == put || which->run == put_signal || which->run == get;
}

int extent_blocks(extent which, int size) { return which == BLOCK_PER_RANK ? size : which == ONE_BLOCK; }

// Up to two elements short: enough to be ragged, and too little to change the bandwidth.
static size_t ragged_count(size_t count, int from, int to) {
  return count > 2 ? count - (from + 2 * to) % 3 : count;
}

void call_set_count(call *c, size_t count) {
  c->count = count;
  for (int peer = 0; peer < c->size; peer++) {
    c->send_counts[peer] = ragged_count(count, c->rank, peer);
    c->recv_counts[peer] = ragged_count(count, peer, c->rank);
    c->offsets[peer] = peer * count;
  }
}

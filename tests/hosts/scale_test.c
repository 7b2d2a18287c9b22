// The real schedules, for up to 1,024 hosts, over a transport that hands pieces across in memory and keeps
// count.
#include <stdlib.h>

#include "backends/network/algorithms.h"
#include "support/job.h"

enum { PIECE_BYTES = 4096, SEGMENT_BYTES = 256 << 10 };

typedef struct piece {
  struct piece *next;
  int from, step;
  size_t bytes, message_bytes;
  char data[];
} piece;

typedef struct {
  net_plan plan;
  uint32_t *src, *dst;
  piece *inbox, **inbox_end;
  int step;  // the length of the longest chain of messages that has ended here
  rank_set peers;
  size_t sent, received;
} host;

// The most that any one host needed.
typedef struct {
  size_t steps, connections, sent, received, scratch, moves;
} costs;

static bool send_piece(host *all, int rank) {
  host *self = &all[rank];
  const plan_move *next = plan_sending(&self->plan);
  if (!next) return false;
  size_t bytes = min_size(next->bytes - next->moved, PIECE_BYTES);
  piece *made = malloc(sizeof *made + bytes);
  *made = (piece){.from = rank, .step = self->step + 1, .bytes = bytes, .message_bytes = next->bytes};
  if (bytes) memcpy(made->data, next->from + next->moved, bytes);
  *all[next->peer].inbox_end = made;
  all[next->peer].inbox_end = &made->next;
  rank_set_add(&self->peers, next->peer);
  self->sent += bytes;
  plan_sent(&self->plan, bytes);
  self->plan.released = self->plan.sends.done;
  return true;
}

static bool receive_piece(host *self) {
  size_t before = self->plan.receives.done;
  const plan_move *next = plan_receiving(&self->plan);
  piece **at = &self->inbox;
  while (next && *at && (*at)->from != next->peer) at = &(*at)->next;
  piece *found = next ? *at : NULL;
  if (!found) return self->plan.receives.done != before;
  assert_int_equal(found->message_bytes, next->bytes);
  *at = found->next;
  if (!*at) self->inbox_end = at;
  if (found->step > self->step) self->step = found->step;
  rank_set_add(&self->peers, found->from);
  self->received += found->bytes;
  plan_received(&self->plan, found->data, found->bytes);
  free(found);
  return true;
}

static uint32_t input(int rank, size_t index) {
  return (uint32_t)rank * 0x9e3779b1 + (uint32_t)index * 7919 + 1;
}

static uint32_t expected(operation op, int size, int root, int rank, size_t count, size_t index) {
  size_t own = (size_t)rank * count;
  uint32_t ranks = (uint32_t)(size * (size - 1) / 2) * 0x9e3779b1;
  if (operation_reduces(op))
    return ranks + (uint32_t)size * input(0, op == OP_REDUCE_SCATTER ? own + index : index);
  if (op == OP_BROADCAST || op == OP_SCATTER) return input(root, op == OP_SCATTER ? own + index : index);
  if (op == OP_PERMUTE) return input((rank + size - 1) % size, index);
  return input((int)(index / count), index % count + (op == OP_ALL_TO_ALL ? own : 0));
}

static costs run(operation op, int size, size_t count) {
  const kernel_table *kernels = NULL;
  assert_ok(kernels_select(&kernels, NULL));
  int root = size / 3;
  size_t inputs =
      count * (op == OP_SCATTER || op == OP_REDUCE_SCATTER || op == OP_ALL_TO_ALL ? (size_t)size : 1);
  size_t outputs = count * (op == OP_GATHER || op == OP_ALL_GATHER || op == OP_ALL_TO_ALL ? (size_t)size : 1);
  host *all = calloc((size_t)size, sizeof *all);
  for (int rank = 0; rank < size; rank++) {
    host *self = &all[rank];
    self->src = calloc(inputs + 1, sizeof(uint32_t));
    self->dst = calloc(outputs + 1, sizeof(uint32_t));
    self->inbox_end = &self->inbox;
    for (size_t i = 0; i < inputs; i++) self->src[i] = input(rank, i);
    int target = (rank + 1) % size;
    collective call = {.op = op,
                       .dtype = COT_U32,
                       .root = root,
                       .bytes = count * sizeof(uint32_t),
                       .src = (char *)self->src,
                       .dst = (char *)self->dst,
                       .permute = {(rank + size - 1) % size, &target, 1}};
    plan_reset(&self->plan, kernels->reduce[COT_U32][COT_SUM], COT_U32);
    assert_ok(algorithms_plan(&self->plan, &(participants){.size = size, .own = rank}, &call));
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < size; rank++) {
      while (send_piece(all, rank)) moved = true;
    }
    for (int rank = 0; rank < size; rank++) {
      while (!plan_sending(&all[rank].plan) && receive_piece(&all[rank])) moved = true;
    }
  }
  costs most = {0};
  for (int rank = 0; rank < size; rank++) {
    host *self = &all[rank];
    assert_true(plan_done(&self->plan) && !self->inbox);
    bool has_result = rank == root || (op != OP_REDUCE && op != OP_GATHER);
    for (size_t i = 0; has_result && i < outputs; i++) {
      if (self->dst[i] != expected(op, size, root, rank, count, i))
        fail_msg("%s of %zu on %d hosts is wrong on rank %d", operation_name(op), count, size, rank);
    }
    size_t connections = 0;
    for (int peer = 0; peer < size; peer++) connections += rank_set_has(&self->peers, peer);
    most = (costs){max_size(most.steps, (size_t)self->step),
                   max_size(most.connections, connections),
                   max_size(most.sent, self->sent),
                   max_size(most.received, self->received),
                   max_size(most.scratch, self->plan.scratch.bytes),
                   max_size(most.moves, self->plan.sends.count + self->plan.receives.count)};
    plan_free(&self->plan);
    free(self->src);
    free(self->dst);
  }
  free(all);
  return most;
}

// The table in docs/multi-host.md.
static void check_costs(operation op, int size, size_t count) {
  costs cost = run(op, size, count);
  size_t hosts = (size_t)size;
  size_t log = (size_t)(32 - __builtin_clz((unsigned)size - 1));
  size_t block = count * sizeof(uint32_t);
  bool blocks = op == OP_GATHER || op == OP_SCATTER || op == OP_ALL_TO_ALL;
  bool direct = op == OP_PERMUTE || (blocks && (block > 1024 || size < 8));
  bool halves = op == OP_ALL_REDUCE && block > 32 << 10;
  size_t segments = divide_up(block, max_size(4, hosts) * SEGMENT_BYTES);
  bool chain = (op == OP_BROADCAST || op == OP_REDUCE) && block >= hosts * SEGMENT_BYTES;
  assert_in_range(cost.steps, 1,
                  direct   ? 1
                  : chain  ? hosts - 1
                  : halves ? 2 * log * segments
                           : log + (op == OP_ALL_REDUCE));
  assert_in_range(cost.connections, 1, op == OP_PERMUTE || chain ? 2 : direct ? hosts - 1 : 2 * log);
  size_t scratch = op == OP_REDUCE                                  ? SEGMENT_BYTES
                   : op == OP_REDUCE_SCATTER || (blocks && !direct) ? hosts * block
                                                                    : 0;
  assert_in_range(cost.scratch, 0, scratch * (op == OP_ALL_TO_ALL ? 2 : 1) + CACHE_LINE);
  assert_in_range(cost.moves, 1,
                  blocks ? 4 * hosts + 4 * log : (8 * log + 4) * divide_up(block + 1, SEGMENT_BYTES));
  if (halves)
    assert_in_range(cost.sent, 1, 2 * (hosts - 1) * (divide_up(count, hosts) + segments) * sizeof(uint32_t));
  if (op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER) assert_int_equal(cost.sent, (hosts - 1) * block);
  if (op == OP_BROADCAST) assert_int_equal(cost.received, block);
  if (op == OP_REDUCE || chain) assert_int_equal(cost.sent, block);
}

static void check_all(int size, size_t count) {
  check_costs(OP_BARRIER, size, 0);
  for (operation op = OP_ALL_REDUCE; op <= OP_PERMUTE; op++) {
    if (op != OP_RAGGED_ALL_TO_ALL) check_costs(op, size, count);
  }
}

static void every_count_of_hosts(void **state) {
  (void)state;
  for (int size = 2; size <= (SANITIZED ? 10 : 33); size++) {
    check_all(size, 3);
    check_all(size, 257);
    check_costs(OP_ALL_REDUCE, size, 9001);
  }
  for (operation op = OP_ALL_REDUCE; op <= OP_BROADCAST; op++) {
    check_costs(op, 5, 140001);
    if (!SANITIZED) check_costs(op, 5, 400001);
  }
}

static void a_thousand_hosts(void **state) {
  (void)state;
  int most = SANITIZED ? 64 : 1024;
  for (int size = most - 24; size <= most; size += 24) {
    check_all(size, 1);
    check_costs(OP_ALL_REDUCE, size, 9001);
    check_costs(OP_BROADCAST, size, 9001);
  }
}

static void direct_blocks_are_taken_as_they_come(void **state) {
  (void)state;
  enum { SIZE = 4, BLOCK = 2 * PIECE_BYTES };
  static char src[SIZE * BLOCK], dst[SIZE * BLOCK], data[PIECE_BYTES];
  static const int senders[] = {1, 2, 3, 2, 1, 3};
  net_plan plan = {0};
  plan_reset(&plan, NULL, COT_U8);
  collective call = {.op = OP_ALL_TO_ALL, .dtype = COT_U8, .bytes = BLOCK, .src = src, .dst = dst};
  assert_ok(algorithms_plan(&plan, &(participants){.size = SIZE}, &call));
  for (size_t i = 0; i < LENGTH_OF(senders); i++) {
    assert_int_equal(plan_receiving_from(&plan, senders[i])->peer, senders[i]);
    plan_received(&plan, memset(data, 'a' + (int)i, sizeof data), sizeof data);
  }
  assert_null(plan_receiving(&plan));
  for (size_t i = 0; i < LENGTH_OF(senders); i++) assert_int_equal(dst[BLOCK + i * PIECE_BYTES], "aebdcf"[i]);
  plan_free(&plan);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_count_of_hosts),
                                     cmocka_unit_test(a_thousand_hosts),
                                     cmocka_unit_test(direct_blocks_are_taken_as_they_come)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

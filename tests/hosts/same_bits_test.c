// Long calls across hosts. A reduction gives the bits that one host would, however its ranks are placed.
#include <signal.h>
#include <stdlib.h>

#include "backends/tiered/tiered.h"
#include "comm/comm.h"
#include "support/job.h"
#include "support/reference.h"

typedef enum { APART, IN_PLACE } output_place;

// `count` is that of the whole input.
static void check(job_rank *self, operation op, cot_dtype dtype, cot_reduction reduction, size_t count,
                  output_place place) {
  enum { PERIOD = 4099 };  // after which the inputs repeat, so that the model is quick
  size_t kept = op == OP_REDUCE_SCATTER ? count / (size_t)self->size : count;
  size_t first = op == OP_REDUCE_SCATTER ? (size_t)self->rank * kept : 0;
  size_t element = cot_dtype_size(dtype), period = PERIOD * element, bytes = count * element;
  char *model = malloc(((size_t)self->size + 1) * period), *wanted = model + (size_t)self->size * period;
  const void *sources[32];
  for (int rank = 0; rank < self->size; rank++) {
    sources[rank] = model + (size_t)rank * period;
    reference_fill(dtype, model + (size_t)rank * period, PERIOD, (uint64_t)rank);
  }
  reference_reduce(dtype, reduction, wanted, sources, self->size, PERIOD);
  char *src = malloc(2 * bytes), *dst = src + (place == APART ? bytes : first * element);
  for (size_t at = 0; at < bytes; at += period)
    memcpy(src + at, sources[self->rank], min_size(period, bytes - at));
  int root = place == APART ? 1 : self->size - 1;
  if (op == OP_ALL_REDUCE) require_ok(cot_all_reduce(self->comm, src, dst, count, dtype, reduction, NULL));
  if (op == OP_REDUCE_SCATTER)
    require_ok(cot_reduce_scatter(self->comm, src, dst, kept, dtype, reduction, NULL));
  if (op == OP_REDUCE)
    require_ok(
        cot_reduce(self->comm, src, self->rank == root ? dst : NULL, count, dtype, reduction, root, NULL));
  for (size_t at = 0, part; at < kept && (op != OP_REDUCE || self->rank == root); at += part) {
    size_t phase = (first + at) % PERIOD;
    part = min_size(PERIOD - phase, kept - at);
    require(reference_first_difference(dtype, dst + at * element, wanted + phase * element, part) == part);
  }
  free(model);
  free(src);
}

enum { LONG_COUNT = (3 << 18) + 1001, MOST_SHARERS = 7 };

static void reduce_long_arrays(job_rank *self) {
  collective narrow = {
      .op = OP_REDUCE_SCATTER, .dtype = COT_BF16, .bytes = 2 * (LONG_COUNT / (size_t)self->size)};
  require(tiered_chains(tiered_of(self->comm->endpoint), &narrow) == (self->size > 8));
  check(self, OP_ALL_REDUCE, COT_F32, COT_SUM, LONG_COUNT / 16, IN_PLACE);
  check(self, OP_ALL_REDUCE, COT_F32, COT_SUM, LONG_COUNT, APART);
  check(self, OP_ALL_REDUCE, COT_BF16, COT_AVG, LONG_COUNT, IN_PLACE);
  check(self, OP_REDUCE_SCATTER, COT_F32, COT_SUM, LONG_COUNT, IN_PLACE);
  check(self, OP_REDUCE, COT_F32, COT_SUM, LONG_COUNT, APART);
  if (SANITIZED) return;
  check(self, OP_ALL_REDUCE, COT_F32, COT_AVG, LONG_COUNT, IN_PLACE);
  check(self, OP_ALL_REDUCE, COT_F16, COT_SUM, LONG_COUNT, APART);
  check(self, OP_ALL_REDUCE, COT_C64, COT_PROD, LONG_COUNT / 2, IN_PLACE);
  check(self, OP_ALL_REDUCE, COT_F8E5M2, COT_SUM, LONG_COUNT, APART);
  check(self, OP_REDUCE_SCATTER, COT_BF16, COT_AVG, LONG_COUNT, IN_PLACE);
  check(self, OP_REDUCE_SCATTER, COT_F64, COT_SUM, LONG_COUNT / 2, APART);
  check(self, OP_REDUCE, COT_F16, COT_AVG, LONG_COUNT, IN_PLACE);
}

static void long_arrays_fold_in_rank_order(void **state) {
  (void)state;
  // The chain needs many ranks a host to pay, and three hosts to have a middle.
  static const char *const layouts[] = {"aaaaaaaaabbb", "abab", "abc", "abbbbbbbbbcccccccc"};
  for (size_t i = 0; i < LENGTH_OF(layouts) - SANITIZED; i++)
    job_run((job){.size = (int)strlen(layouts[i]), .hosts = layouts[i]}, reduce_long_arrays);
}

static uint64_t take_bytes_sent(job_rank *self) {
  static uint64_t before;
  const net_group *net = &tiered_of(self->comm->endpoint)->net;
  uint64_t bytes = -before;
  for (int rank = 0; rank < self->size; rank++) bytes += net->members[rank].sent;
  before += bytes;
  return bytes;
}

// Two of a host's ranks each send a quarter or more of its bytes, unless those are next to none.
static void require_shared(job_rank *self) {
  uint64_t own = take_bytes_sent(self), all[MOST_SHARERS];
  require_ok(cot_all_gather(self->comm, &own, all, 1, COT_U64, NULL));
  int count, sharers = 0;
  const int *ranks = tiered_neighbours(tiered_of(self->comm->endpoint), &count);
  uint64_t total = 0;
  for (int i = 0; i < count; i++) total += all[ranks[i]];
  for (int i = 0; i < count; i++) sharers += all[ranks[i]] >= total / 4;
  require(sharers >= 2 || total < 4096);
}

static void share_long_calls(job_rank *self) {
  const uint32_t block = LONG_COUNT / (uint32_t)self->size, count = block * (uint32_t)self->size;
  check(self, OP_ALL_REDUCE, COT_F32, COT_SUM, LONG_COUNT, APART);
  require_shared(self);
  check(self, OP_ALL_REDUCE, COT_S32, COT_SUM, LONG_COUNT, IN_PLACE);
  require_shared(self);
  check(self, OP_REDUCE_SCATTER, COT_S64, COT_MAX, LONG_COUNT, IN_PLACE);
  require_shared(self);
  static uint32_t data[LONG_COUNT];
  for (uint32_t i = 0; i < count; i++) data[i] = i / block == (uint32_t)self->rank ? i : 0;
  require_ok(cot_all_gather(self->comm, data + (size_t)self->rank * block, data, block, COT_U32, NULL));
  for (uint32_t i = 0; i < count; i++) require(data[i] == i);
  require_shared(self);
  for (int root = 0; root < self->size; root += 2) {
    if (self->rank != root) memset(data, 0, sizeof data);
    require_ok(cot_broadcast(self->comm, data, data, LENGTH_OF(data), COT_U32, root, NULL));
    for (uint32_t i = 0; i < count; i++) require(data[i] == i);
    require_shared(self);
  }
}

static void the_ranks_of_a_host_share_the_sending(void **state) {
  (void)state;
  job_run((job){.size = 5, .hosts = "aaabb"}, share_long_calls);
  job_run((job){.size = 5, .hosts = "ababa"}, share_long_calls);
  job_run((job){.size = 7, .hosts = "aabbbcc"}, share_long_calls);
}

static void stop_soon(job_rank *self) {
  sleep_seconds(0.02 + 0.003 * *(const int *)self->argument);
  raise(SIGSTOP);
}

static void lose_a_rank_in_mid_call(job_rank *self) {
  static float data[LONG_COUNT];
  int late = *(const int *)self->argument % self->size;
  require_working(self->comm);
  require_ok(cot_comm_set_timeout(self->comm, SANITIZED ? 1 : 0.4));
  pthread_t stopper = self->rank == late ? job_start_helper(self, stop_soon) : 0;
  cot_status status = COT_OK;
  while (status == COT_OK)
    status = cot_all_reduce(self->comm, data, data, LONG_COUNT, COT_F32, COT_SUM, NULL);
  require_status(status, COT_TIMEOUT, formatted("missing rank %d", late));
  if (self->rank == late) pthread_join(stopper, NULL);
  if (self->rank != late) kill(self->board->pids[late], SIGCONT);
}

// Most ranks then wait for a rank that is itself waiting, on the network or in shared memory.
static void a_timeout_in_mid_call_names_the_rank_that_has_stopped(void **state) {
  (void)state;
  for (int round = 0; round < (SANITIZED ? 1 : 4); round++)
    job_run((job){.size = 4, .hosts = "aabb", .argument = &round}, lose_a_rank_in_mid_call);
}

static void cancel_out(job_rank *self) {
  uint16_t half = self->rank < 2 ? 0x78e2 : 0xf8e2;  // 40,000 and its negative
  require_ok(cot_all_reduce(self->comm, &half, &half, 1, COT_F16, COT_SUM, NULL));
  require(half == 0);
}

static void a_partial_sum_does_not_overflow_its_narrow_type(void **state) {
  (void)state;
  job_run((job){.size = 4, .hosts = "aabb"}, cancel_out);
  job_run((job){.size = 4, .hosts = "abcd"}, cancel_out);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_timeout_in_mid_call_names_the_rank_that_has_stopped),
                                     cmocka_unit_test(long_arrays_fold_in_rank_order),
                                     cmocka_unit_test(the_ranks_of_a_host_share_the_sending),
                                     cmocka_unit_test(a_partial_sum_does_not_overflow_its_narrow_type)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Promise 2: one of four ranks makes another call than the rest.
#include <stdlib.h>

#include "support/conformance.h"
#include "support/placements.h"

enum { RANKS = 4, ODD = 2 };

typedef struct {
  trial usual, odd;
  const char *usual_words, *odd_words;
} difference;

#define SUM_OF(n) \
  { .op = OP_ALL_REDUCE, .dtype = COT_F32, .count = (n) }

#define BROADCAST_FROM(rank) \
  { .op = OP_BROADCAST, .dtype = COT_U8, .count = 9, .root = (rank) }

static const difference differences[] = {
    {SUM_OF(1024),
     {.op = OP_ALL_GATHER, .dtype = COT_F32, .count = 256},
     "all_reduce(f32[1024], sum)",
     "all_gather(f32[256])"},
    {SUM_OF(4), SUM_OF(5), "all_reduce(f32[4], sum)", "all_reduce(f32[5], sum)"},
    {SUM_OF(1), SUM_OF(0), "all_reduce(f32[1], sum)", "all_reduce(f32[0], sum)"},
    {SUM_OF(100000), SUM_OF(100001), "all_reduce(f32[100000], sum)", "all_reduce(f32[100001], sum)"},
    {SUM_OF(1), SUM_OF(100000), "all_reduce(f32[1], sum)", "all_reduce(f32[100000], sum)"},
    {SUM_OF(4), SUM_OF(1 << 20), "all_reduce(f32[4], sum)", "all_reduce(f32[1048576], sum)"},
    {SUM_OF(100000), SUM_OF(500), "all_reduce(f32[100000], sum)", "all_reduce(f32[500], sum)"},
    {SUM_OF(8),
     {.op = OP_ALL_REDUCE, .dtype = COT_S32, .count = 8},
     "all_reduce(f32[8], sum)",
     "all_reduce(s32[8], sum)"},
    {SUM_OF(8),
     {.op = OP_ALL_REDUCE, .dtype = COT_F32, .count = 8, .reduction = COT_MAX},
     "all_reduce(f32[8], sum)",
     "all_reduce(f32[8], max)"},
    // Two ranks only send, and then all only receive.
    {BROADCAST_FROM(0), BROADCAST_FROM(ODD), "broadcast(u8[9], root 0)", "broadcast(u8[9], root 2)"},
    {BROADCAST_FROM(ODD), BROADCAST_FROM(0), "broadcast(u8[9], root 2)", "broadcast(u8[9], root 0)"},
    {{.op = OP_BARRIER}, SUM_OF(0), "barrier()", "all_reduce(f32[0], sum)"},
};

static trial_site open_site(job_rank *self) {
  trial_site site = {.comm = self->comm, .symmetric_bytes = 1 << 20};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  job_sync(self);
  return site;
}

// Between hosts, a rank that needs nothing from the odd one may finish, and hears at its next call.
static cot_status outcome(job_rank *self, cot_status status) {
  return status == COT_OK && placed->hosts ? cot_barrier(self->comm, NULL) : status;
}

static void start_afresh(job_rank *self) {
  require_status(cot_comm_status(self->comm), COT_MISMATCH, "call");
  require_status(cot_barrier(self->comm, NULL), COT_MISMATCH, "call");
  require_ok(job_shrink(self));
  require(cot_comm_size(self->comm) == RANKS);
  job_sync(self);
}

static void differ_as_listed(job_rank *self) {
  for (size_t i = 0; i < LENGTH_OF(differences); i++) {
    trial_site site = open_site(self);
    require_working(self->comm);
    job_sync(self);
    trial test = self->rank == ODD ? differences[i].odd : differences[i].usual;
    test.seed = i;
    cot_status status = outcome(self, trial_run(&site, &test));
    const char *usual = differences[i].usual_words, *odd = differences[i].odd_words;
    require_status(status, COT_MISMATCH, formatted("call 3: *rank ? called %s", usual));
    require_status(status, COT_MISMATCH, formatted("call 3: *rank 2 called %s", odd));
    require_status(status, COT_MISMATCH,
                   "; before that, rank ? had called #2 all_reduce(s32[1], sum), #1 alloc(");
    // In shared memory every rank sees all calls, so the pair is always the same.
    if (!placed->hosts)
      require_status(status, COT_MISMATCH,
                     formatted("rank 0 called %s, rank 2 called %s; before that, rank 2", usual, odd));
    cot_free(site.symmetric);
    start_afresh(self);
  }
}

static void the_message_names_both_ranks_and_both_calls(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_as_listed);
}

static call_signature signature_of(const trial *test) {
  bool counted = test->op != OP_BARRIER && test->op != OP_RAGGED_ALL_TO_ALL;
  return (call_signature){0, counted ? test->count : 0,
                          call_kind(test->op, test->op == OP_BARRIER ? COT_PRED : test->dtype,
                                    operation_reduces(test->op) ? test->reduction : COT_SUM,
                                    operation_has_root(test->op) ? test->root : 0)};
}

// trial_run checks the guard bytes around the buffers and any result, and frees the buffers at once.
static void differ_at_random(job_rank *self) {
  for (uint64_t seed = 0; seed < (SANITIZED ? 12 : placed->hosts ? 30 : 50); seed++) {
    trial usual = trial_draw(seed, RANKS, 1 << 19);
    trial odd = seed % 3 ? usual : trial_draw(~seed, RANKS, 1 << 19);
    usual.means = odd.means = BY_COLLECTIVE;
    if (seed % 3 == 1) odd.count = usual.count / 64 + (usual.count == 0);
    if (seed % 3 == 2) odd.root = (odd.root + 1) % RANKS;
    if (seed % 3 == 2 && !operation_has_root(odd.op)) odd.count++;
    call_signature calls[] = {signature_of(&usual), signature_of(&odd)};
    if (call_equal(&calls[0], &calls[1])) continue;
    trial_site site = open_site(self);
    int culprit = (int)(seed % RANKS);
    require_status(outcome(self, trial_run(&site, self->rank == culprit ? &odd : &usual)), COT_MISMATCH,
                   placed->hosts
                       ? formatted("rank %d ", culprit)
                       : formatted("call 2: rank 0 called*, rank %d called", culprit ? culprit : 1));
    cot_free(site.symmetric);
    start_afresh(self);
  }
}

static void nothing_is_written_past_a_buffer(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_at_random);
  if (!placed->hosts) job_run((job){.size = RANKS, .threads = RANKS}, differ_at_random);
}

static void differ_in_pairs(job_rank *self) {
  static const struct {
    int source, target;  // of the odd rank, in a ring that would give it 1 and 3
    const char *words;
  } cases[] = {
      {COT_NO_RANK, 3,
       "rank 1 called permute(u8[*]) with rank 2 as a target, rank 2 called permute(*) with no source"},
      {0, 3,
       "rank 0 called permute(u8[*]) without rank 2 as a target, rank 2 called permute(*) with rank 0 as its "
       "source"},
      {1, COT_NO_RANK,
       "rank 2 called permute(u8[*]) without rank 3 as a target, rank 3 called permute(*) with rank 2 as its "
       "source"},
      {3, 1, "call 1: rank * called permute(u8["},
  };
  static const size_t counts[] = {0, 8, 4000, 300000};
  for (size_t i = 0; i < LENGTH_OF(cases) * LENGTH_OF(counts); i++) {
    size_t count = counts[i / LENGTH_OF(cases)];
    size_t at = i % LENGTH_OF(cases);
    int source = self->rank == ODD ? cases[at].source : (self->rank + RANKS - 1) % RANKS;
    int target = self->rank == ODD ? cases[at].target : (self->rank + 1) % RANKS;
    char *buffers = calloc(2, count + 1);
    cot_status status = cot_permute(self->comm, buffers, buffers + count, count, COT_U8, source, &target,
                                    target != COT_NO_RANK, NULL);
    require_status(outcome(self, status), COT_MISMATCH,
                   placed->hosts ? "call 1: *rank ? called permute(u8[" : cases[at].words);
    free(buffers);
    start_afresh(self);
  }
}

static void permute_pairs(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_in_pairs);
  if (!placed->hosts) job_run((job){.size = RANKS, .threads = RANKS}, differ_in_pairs);
}

static void differ_in_splits(job_rank *self) {
  enum { ROOM = 200000 };
  static const size_t usual[] = {3, 3, 3, 150000, 3};
  static const size_t odd[] = {4, 0, 150000, 150001, 2};
  static const int receiver[] = {1, 1, 0, 3, ODD};
  char *src = malloc((size_t)RANKS * ROOM);
  char *dst = calloc(RANKS, ROOM);
  require(src && dst);
  memset(src, 1, (size_t)RANKS * ROOM);
  const size_t offsets[RANKS] = {0, ROOM, 2 * ROOM, 3 * ROOM};
  for (size_t i = 0; i < LENGTH_OF(usual); i++) {
    size_t expected[RANKS] = {usual[i], usual[i], usual[i], usual[i]};
    size_t sent[RANKS] = {usual[i], usual[i], usual[i], usual[i]};
    if (self->rank == ODD) sent[receiver[i]] = odd[i];
    cot_status status =
        cot_ragged_all_to_all(self->comm, src, dst, sent, offsets, expected, offsets, COT_U8, NULL);
    status = outcome(self, status);
    require_status(status, COT_MISMATCH, "call 1: *rank 2 *");
    require_status(status, COT_MISMATCH, formatted("call 1: *rank %d *", receiver[i]));
    if (!placed->hosts) {
      require_status(
          status, COT_MISMATCH,
          formatted("rank 2 called ragged_all_to_all(u8) sending %zu elements to rank %d, rank %d called * "
                    "expecting %zu from rank 2",
                    odd[i], receiver[i], receiver[i], usual[i]));
      require(!memchr(dst, 1, (size_t)RANKS * ROOM));
    }
    start_afresh(self);
  }
  free(src);
  free(dst);
}

static void ragged_splits(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_in_splits);
  if (!placed->hosts) job_run((job){.size = RANKS, .threads = RANKS}, differ_in_splits);
}

static void differ_in_refusals(job_rank *self) {
  float value = 1;
  require_status(cot_all_reduce(self->comm, NULL, &value, 1, COT_F32, COT_SUM, NULL), COT_INVALID_ARGUMENT,
                 "src");
  require_working(self->comm);
  job_sync(self);
  // The corrected call looks just like the one that the others are in.
  if (self->rank == ODD)
    require_status(cot_all_reduce(self->comm, NULL, &value, 1, COT_F32, COT_SUM, NULL), COT_INVALID_ARGUMENT,
                   "src");
  require_status(
      cot_all_reduce(self->comm, &value, &value, 1, COT_F32, COT_SUM, NULL), COT_MISMATCH,
      placed->hosts
          ? "call 3: *rank 2 called *refused for its arguments"
          : "call 3: rank 0 called all_reduce(f32[1], sum), rank 2 called all_reduce(refused for its "
            "arguments) and, as call 4, all_reduce(f32[1], sum)");
  start_afresh(self);

  // So many that the first has left the history.
  for (int i = 0; self->rank == 0 && i < 20; i++)
    require_status(cot_broadcast(self->comm, &value, &value, 1, COT_F32, -1, NULL), COT_INVALID_ARGUMENT,
                   "root");
  require_status(cot_barrier(self->comm, NULL), COT_MISMATCH,
                 placed->hosts ? "call 1: rank 0 called something*was refused"
                               : "call 1: rank 0 called something that was refused*as call 21");
  start_afresh(self);

  cot_comm *child = NULL;
  int zero = 0;
  if (self->rank == ODD)
    require_status(cot_comm_split_many(&self->comm, NULL, &zero, 1, NULL, &child), COT_INVALID_ARGUMENT,
                   "colors is NULL");
  require_status(cot_comm_split(self->comm, 0, 0, NULL, &child), COT_MISMATCH,
                 placed->hosts ? "rank 2 called *refused" : "rank 2 called split(refused");
}

static void a_refused_call_counts(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_in_refusals);
}

static void differ_in_set_up(job_rank *self) {
  void *memory = self;
  require_status(cot_alloc(self->comm, self->rank == ODD ? 101 : 100, &memory), COT_MISMATCH,
                 placed->hosts ? "rank 2 called alloc(101 bytes)"
                               : "rank 0 called alloc(100 bytes), rank 2 called alloc(101 bytes)");
  require(!memory);
  start_afresh(self);

  cot_comm *child = NULL;
  char blocks[RANKS + 1][12] = {{0}};  // what a split gathers
  require_status(
      self->rank == ODD ? cot_comm_split(self->comm, 0, 0, NULL, &child)
                        : cot_all_gather(self->comm, blocks[RANKS], blocks, 12, COT_U8, NULL),
      COT_MISMATCH,
      placed->hosts ? "rank 2 called split()" : "rank 0 called all_gather(u8[12]), rank 2 called split()");
  start_afresh(self);

  cot_stream *stream = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  require_ok(cot_broadcast(self->comm, blocks, blocks, 1, COT_U8, self->rank == ODD, stream));
  require_status(outcome(self, cot_stream_synchronize(stream)), COT_MISMATCH,
                 "rank 2 called broadcast(u8[1], root 1)");
  cot_stream_destroy(stream);
}

static void allocations_splits_and_queued_calls(void **state) {
  (void)state;
  job_run_placed((job){.size = RANKS}, differ_in_set_up);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_message_names_both_ranks_and_both_calls),
      cmocka_unit_test(nothing_is_written_past_a_buffer),
      cmocka_unit_test(permute_pairs),
      cmocka_unit_test(ragged_splits),
      cmocka_unit_test(a_refused_call_counts),
      cmocka_unit_test(allocations_splits_and_queued_calls),
  };
  return run_everywhere(tests, LENGTH_OF(tests), argc, argv);
}

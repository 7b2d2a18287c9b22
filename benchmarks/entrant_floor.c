// The floor: two processes that move the same data with the same kernels, and do nothing else. There are no
// checks, no call signature, no fence and no way to sleep or fail. Coterie only provides the shared memory.
#include <coterie/coterie.h>
#include <err.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "entrant.h"
#include "kernels/kernels.h"

enum {
  LINE_FLOATS = 8,
  PREFETCH_FLOATS = 512,
  CHUNK_FLOATS = 16 << 10,
  DIRECT_FLOATS = 4 << 10,
  STREAMING_FLOATS = 7 << 20
};

typedef struct {
  alignas(4096) _Atomic uint64_t step;
  float payload[LINE_FLOATS];
} line;

typedef struct {
  line lines[2];
  float chunks[2][CHUNK_FLOATS];
} area;

static cot_comm *comm;
static int rank;
static const kernel_table *kernels;
static area *areas[2];
static uint64_t step;
static int buffer, holders[2];
static ptrdiff_t to_peer_input;  // in floats; 0 unless the buffers are symmetric

static void require(cot_status status) {
  if (status != COT_OK) errx(EXIT_FAILURE, "%s", cot_last_error());
}

static void publish(void) {
  step++;
  // Pairs with the acquire in await.
  atomic_store_explicit(&areas[rank]->lines[step % 2].step, step, memory_order_release);
}

static void await(void) {
  while (atomic_load_explicit(&areas[!rank]->lines[step % 2].step, memory_order_acquire) != step) continue;
  prefetch_for_writing(&areas[rank]->lines[(step + 1) % 2]);
}

// What one rank does in any of the collectives, to `count` floats.
typedef struct {
  const float *sent;    // where this rank's input holds what the peer needs ...
  const float *wanted;  // ... and where the peer's holds what this rank needs
  float *result;
  const float *own;  // or NULL; is added to the result or, if there is an `own_result`, copied there
  float *own_result;
  size_t count;
} swap;

ALWAYS_INLINE void swap_in_line(swap s) {
  float *payload = areas[rank]->lines[(step + 1) % 2].payload;
  for (size_t i = 0; i < LINE_FLOATS && i < s.count; i++) payload[i] = s.sent[i];
  publish();
  for (size_t i = 0; s.own_result && i < LINE_FLOATS && i < s.count; i++) s.own_result[i] = s.own[i];
  await();
  payload = areas[!rank]->lines[step % 2].payload;
  for (size_t i = 0; i < LINE_FLOATS && i < s.count; i++)
    s.result[i] = s.own && !s.own_result ? s.own[i] + payload[i] : payload[i];
}

static bool adds(const swap *s) { return s->own && !s->own_result; }
static bool streams(const swap *s) { return s->count * (s->own_result ? 2 : 1) >= STREAMING_FLOATS; }

static void copy_out(const swap *s, float *dst, const float *src, size_t count) {
  (streams(s) && count >= CHUNK_FLOATS ? kernels->copy_streaming : kernels->copy)(dst, src,
                                                                                  count * sizeof *dst);
}

static void deliver(const swap *s, size_t at, const float *theirs, size_t count) {
  if (!adds(s)) {
    copy_out(s, s->result + at, theirs, count);
    return;
  }
  for (size_t i = 0; i < count && i < PREFETCH_FLOATS; i += CACHE_LINE / sizeof(float))
    __builtin_prefetch(theirs + i);
  kernels->reduce[COT_F32][COT_SUM](s->result + at, (const void *[]){s->own + at, theirs}, 2, count,
                                    streams(s) && count >= CHUNK_FLOATS);
}

static void swap_directly(const swap *s) {
  publish();
  if (s->own_result) copy_out(s, s->own_result, s->own, s->count);
  await();
  deliver(s, 0, s->wanted + to_peer_input, s->count);
  publish();
  await();
}

// Delivers the chunk at `at`, and puts as much of the next in its place.
static void deliver_and_refill(const swap *s, size_t at, float *staged, size_t count, size_t next_count) {
  const float *next = s->sent + at + count;
  refill_kernel *kernel = adds(s) ? kernels->refill_reduce[COT_F32][COT_SUM] : kernels->refill_copy;
  size_t head = min_size(-(uintptr_t)(s->result + at) % CACHE_LINE / sizeof(float), next_count);
  size_t tail = kernel ? next_count - (next_count - head) % (REFILL_UNIT_BYTES / sizeof(float)) : head;
  deliver(s, at, staged, head);
  kernels->copy(staged, next, head * sizeof(float));
  char *body = (char *)(staged + head);
  if (kernel)
    kernel(&(refill_job){(char *)(s->result + at + head),
                         {body, adds(s) ? (const char *)(s->own + at + head) : body},
                         body,
                         (const char *)(next + head),
                         (tail - head) * sizeof(float),
                         streams(s)});
  deliver(s, at + tail, staged + tail, count - tail);
  kernels->copy(staged + tail, next + tail, (next_count - tail) * sizeof(float));
}

// Each rank writes into the chunk that it has last read.
static void swap_in_chunks(const swap *s) {
  size_t count = min_size(s->count >= 4 * (size_t)CHUNK_FLOATS ? CHUNK_FLOATS : CHUNK_FLOATS / 2, s->count);
  buffer = !buffer;
  kernels->copy(areas[holders[buffer] ^ rank]->chunks[buffer], s->sent, count * sizeof(float));
  for (size_t at = 0, next_count; count; at += count, count = next_count) {
    publish();
    if (s->own_result) copy_out(s, s->own_result + at, s->own + at, count);
    await();
    holders[buffer] ^= 1;
    float *staged = areas[holders[buffer] ^ rank]->chunks[buffer];
    next_count = min_size(count, s->count - at - count);
    if (next_count) {
      deliver_and_refill(s, at, staged, count, next_count);
    } else {
      deliver(s, at, staged, count);
    }
  }
}

ALWAYS_INLINE void run(swap s) {
  if (s.count <= LINE_FLOATS) {
    swap_in_line(s);
    return;
  }
  // Reading in place does not pay where a rank also reads the lines that it sends.
  swap large = s;
  bool direct = to_peer_input && s.count >= DIRECT_FLOATS && !(adds(&large) && s.own == s.sent);
  (direct ? swap_directly : swap_in_chunks)(&large);
}

static size_t own_block(const call *c) { return (size_t)c->rank * c->count; }
static size_t peer_block(const call *c) { return (size_t)c->next * c->count; }

static void all_reduce(const call *c) { run((swap){c->src, c->src, c->dst, c->src, NULL, c->count}); }

static void all_gather(const call *c) {
  run((swap){c->src, c->src, c->dst + peer_block(c), c->src, c->dst + own_block(c), c->count});
}

static void reduce_scatter(const call *c) {
  const float *own = c->src + own_block(c);
  run((swap){c->src + peer_block(c), own, c->dst, own, NULL, c->count});
}

static void all_to_all(const call *c) {
  const float *own = c->src + own_block(c);
  run((swap){c->src + peer_block(c), own, c->dst + peer_block(c), own, c->dst + own_block(c), c->count});
}

static void permute(const call *c) { run((swap){c->src, c->src, c->dst, NULL, NULL, c->count}); }

void (*const entrant_calls[OPERATION_COUNT])(const call *) = {
    [ALL_REDUCE] = all_reduce, [ALL_GATHER] = all_gather, [REDUCE_SCATTER] = reduce_scatter,
    [ALL_TO_ALL] = all_to_all, [PERMUTE] = permute,
};

const char *entrant_start(int *own_rank, int *size) {
  require(kernels_select(&kernels, NULL));
  require(cot_comm_from_env(NULL, &comm));
  *own_rank = rank = cot_comm_rank(comm);
  *size = cot_comm_size(comm);
  if (*size != 2) errx(EXIT_FAILURE, "the floor is for two ranks");
  require(cot_alloc(comm, sizeof(area), (void **)&areas[rank]));
  require(cot_peer_address(comm, areas[rank], !rank, (void **)&areas[!rank]));
  return "Floor";
}

void entrant_stop(void) {
  cot_free(areas[rank]);
  cot_comm_destroy(comm);
}

float *entrant_allocate(size_t bytes, bool symmetric) {
  if (!symmetric) return malloc(bytes);
  float *own;
  float *theirs;
  require(cot_alloc(comm, bytes, (void **)&own));
  require(cot_peer_address(comm, own, !rank, (void **)&theirs));
  to_peer_input = theirs - own;  // the same for all allocations of one size
  return own;
}

void entrant_free(float *memory, bool symmetric) { (symmetric ? cot_free : free)(memory); }

// A long reduction in rank order, where each host holds consecutive ranks. Each chunk's partial result goes
// from host to host, and gains that host's values, so a host sends about one buffer's worth however many
// ranks it has. The result of an all-reduce then goes round the hosts, and any other straight to the rank
// that gets it.
//
// Each of a host's ranks folds, sends and receives one slice of every chunk.
#include "backends/tiered/tiered.h"

// Of a partial result.
enum { LEAST_CHUNK_BYTES = 128 << 10, SLICE_BYTES = 512 << 10, MOST_CHUNK_BYTES = 4 << 20 };

typedef struct {
  tiered_endpoint *self;
  const collective *call;
  size_t count, chunk_count;  // elements of the input
  size_t element;             // bytes
  cot_dtype wide;             // of partial results: f32 at least, and not yet divided
  int rank, host, last_host;
  int first, neighbours;  // the ranks of this host
  char *operands;         // their values of this rank's slice
  char *partials[2];      // one comes in while the other goes out
  char *spare;
} chain;

// Elements of the input.
typedef struct {
  size_t at, count;
} element_range;

static chain chain_of(tiered_endpoint *self, const collective *call) {
  bool narrow = call->dtype == COT_F16 || call->dtype == COT_BF16;
  chain line = {.self = self,
                .call = call,
                .count = dtype_count(call->dtype, call->bytes),
                .element = dtype_table[call->dtype].size,
                .wide = narrow ? COT_F32 : call->dtype,
                .rank = self->net.rank,
                .host = self->hosts[self->net.rank],
                .last_host = self->host_count - 1};
  line.first = *tiered_neighbours(self, &line.neighbours);
  if (call->op == OP_REDUCE_SCATTER) line.count *= (size_t)self->net.size;
  // Every host has work only while the chain is full, so there should be more chunks than hosts.
  size_t ranks = divide_up((size_t)self->net.size, (size_t)self->host_count);
  size_t wide_element = dtype_table[line.wide].size;
  size_t bytes = max_size(line.count * wide_element / (2 * (size_t)self->host_count), LEAST_CHUNK_BYTES);
  bytes = round_up(min_size(bytes, min_size(ranks * SLICE_BYTES, MOST_CHUNK_BYTES)), ranks * CACHE_LINE);
  line.chunk_count = min_size(line.count, bytes / wide_element);
  return line;
}

static long count_turns(const chain *line) {
  long chunks = (long)divide_up(line->count, line->chunk_count);
  return chunks + (line->call->op == OP_ALL_REDUCE ? 2L * line->last_host - 1 : line->last_host);
}

// Compares the time on the network, in bytes that a link carries, with that of giving each rank a slice.
static bool beats_slices(const chain *line) {
  bool goes_round = line->call->op == OP_ALL_REDUCE;
  size_t hosts = (size_t)line->self->host_count;
  size_t turn_bytes =
      line->chunk_count * (dtype_table[line->wide].size + (goes_round && hosts > 2 ? line->element : 0));
  size_t inputs = (size_t)line->self->net.size + (line->call->op == OP_REDUCE_SCATTER ? 0 : hosts);
  return (size_t)count_turns(line) * turn_bytes <=
         line->count * line->element * inputs / hosts * (hosts - 1) / hosts;
}

bool tiered_chains(tiered_endpoint *self, const collective *call) {
  chain line = chain_of(self, call);
  bool wide_enough = line.element >= sizeof(float) && call->reduction != COT_AVG;
  return self->ordered && (line.wide == COT_F32 || wide_enough) && beats_slices(&line);
}

// ---- Who has which elements.

static element_range overlap(element_range a, element_range b) {
  size_t at = max_size(a.at, b.at);
  size_t end = min_size(a.at + a.count, b.at + b.count);
  return at < end ? (element_range){at, end - at} : (element_range){0};
}

// Empty before the first and after the last.
static element_range chunk_at(const chain *line, long index) {
  if (index < 0) return (element_range){0};
  return overlap((element_range){(size_t)index * line->chunk_count, line->chunk_count},
                 (element_range){0, line->count});
}

static element_range slice_of(const chain *line, int rank, element_range chunk) {
  const int *first = &line->self->firsts[line->self->hosts[rank]];
  size_t count = divide_up(chunk.count, (size_t)(first[1] - first[0]));
  return overlap((element_range){chunk.at + (size_t)(rank - first[0]) * count, count}, chunk);
}

// What that rank's output holds of the whole result.
static element_range output_of(const chain *line, int rank) {
  const collective *call = line->call;
  size_t count = dtype_count(call->dtype, call->bytes);
  if (call->op == OP_REDUCE_SCATTER) return (element_range){(size_t)rank * count, count};
  return (element_range){0, call->op == OP_ALL_REDUCE || rank == call->root ? count : 0};
}

// Where this rank keeps its slice of the result.
static char *result_of(const chain *line, element_range own) {
  return line->call->op == OP_ALL_REDUCE ? line->call->dst + own.at * line->element : line->spare;
}

// ---- Within a host.

static cot_status within_host(const chain *line, operation op, const char *src, char *dst, size_t count) {
  collective part = *line->call;
  part.op = op;
  part.src = src;
  part.dst = dst;
  part.bytes = count * line->element;
  part.stage = 2;
  part.ragged = tiered_lists(line->self);
  return line->self->base.host->backend->run(line->self->base.host, &part);
}

static cot_status gather_operands(const chain *line, element_range chunk) {
  size_t count = slice_of(line, line->rank, chunk).count;
  for (int place = 0; place < line->neighbours; place++) {
    bool other = line->first + place != line->rank;
    element_range theirs = slice_of(line, line->first + place, chunk);
    tiered_list(line->self, place, other ? theirs.count : 0, theirs.at, other ? count : 0,
                (size_t)place * count);
  }
  return within_host(line, OP_RAGGED_ALL_TO_ALL, line->call->src, line->operands, 0);
}

static void fold_slice(const chain *line, element_range own, char *partial) {
  const kernel_table *kernels = line->self->kernels;
  const collective *call = line->call;
  bool averages = call->reduction == COT_AVG;
  bool narrow = line->wide != call->dtype;
  reduce_kernel *reduce = kernels->reduce[line->wide][averages ? COT_SUM : call->reduction];
  const void *sources[MOST_RANKS + 1] = {partial};
  int count = line->host > 0;
  for (int place = 0; place < line->neighbours; place++) {
    const char *values = line->first + place == line->rank
                             ? call->src + own.at * line->element
                             : line->operands + (size_t)place * own.count * line->element;
    if (narrow) {
      kernels_convert(kernels, COT_F32, count ? line->spare : partial, call->dtype, values, own.count, 1);
      if (count) kernels_reduce(reduce, partial, (const void *[]){partial, line->spare}, 2, own.count, false);
    }
    sources[count++] = values;
  }
  bool finishes = line->host == line->last_host;
  bool converts = narrow || averages;
  char *result = result_of(line, own);
  if (!narrow)
    kernels_reduce(reduce, finishes && !converts ? result : partial, sources, count, own.count, false);
  if (finishes && converts)
    kernels_convert(kernels, call->dtype, result, COT_F32, partial, own.count,
                    averages ? line->self->net.size : 1);
}

// Gives the ranks of this host what they want of each other's slices of the result.
static cot_status share_result(const chain *line, element_range chunk) {
  const collective *call = line->call;
  element_range own = slice_of(line, line->rank, chunk);
  element_range output = output_of(line, line->rank);
  char *result = result_of(line, own);
  if (call->op == OP_ALL_REDUCE && chunk.count % (size_t)line->neighbours == 0)
    return within_host(line, OP_ALL_GATHER, result, call->dst + chunk.at * line->element, own.count);
  for (int place = 0; place < line->neighbours; place++) {
    int rank = line->first + place;
    bool in_place = call->op == OP_ALL_REDUCE && rank == line->rank;
    element_range sent = overlap(own, in_place ? (element_range){0} : output_of(line, rank));
    element_range got = overlap(slice_of(line, rank, chunk), in_place ? (element_range){0} : output);
    tiered_list(line->self, place, sent.count, sent.at - own.at, got.count, got.at - output.at);
  }
  return within_host(line, OP_RAGGED_ALL_TO_ALL, result, call->dst, 0);
}

// ---- Between hosts.

// Plans the move of what `theirs` has in common with `own`, which lies at `buffer`.
static void plan_overlap(const chain *line, bool sends, int peer, element_range theirs, element_range own,
                         char *buffer, size_t element) {
  net_plan *plan = &line->self->net.call.plan;
  element_range common = overlap(theirs, own);
  if (common.count == 0) return;
  char *place = buffer + (common.at - own.at) * element;
  if (sends) plan_send(plan, peer, place, common.count * element);
  if (!sends) plan_receive(plan, peer, place, NULL, common.count * element);
}

// Plans the move of this rank's slice to or from the slices of another host, or for NULL of its result.
static void plan_slice(const chain *line, bool sends, int host, element_range chunk, char *partial) {
  element_range own = slice_of(line, line->rank, chunk);
  for (int peer = line->self->firsts[host]; own.count && peer < line->self->firsts[host + 1]; peer++) {
    plan_overlap(line, sends, peer, slice_of(line, peer, chunk), own,
                 partial ? partial : result_of(line, own),
                 partial ? dtype_table[line->wide].size : line->element);
  }
}

// Plans the move of a chunk that the last host has just finished, to the outputs of the others.
static void plan_outputs(const chain *line, element_range chunk) {
  int first_finisher = line->self->firsts[line->last_host];
  element_range own = slice_of(line, line->rank, chunk);
  element_range output = output_of(line, line->rank);
  if (line->host == line->last_host) {
    for (int peer = 0; peer < first_finisher; peer++)
      plan_overlap(line, true, peer, output_of(line, peer), own, line->spare, line->element);
  } else {
    for (int peer = first_finisher; peer < line->self->net.size; peer++)
      plan_overlap(line, false, peer, slice_of(line, peer, chunk), output, line->call->dst, line->element);
  }
}

// In each turn, a host passes on the chunk that it has just added to, and the result that came a turn before.
static cot_status exchange(const chain *line, long turn) {
  net_group *net = &line->self->net;
  int host = line->host;
  long added = turn - host;
  long arriving = added - line->last_host;
  bool last = host == line->last_host;
  plan_reset(&net->call.plan, NULL, line->call->dtype);
  if (!last) plan_slice(line, true, host + 1, chunk_at(line, added), line->partials[added & 1]);
  bool goes_round = line->call->op == OP_ALL_REDUCE;
  if (goes_round && host + 1 != line->last_host)
    plan_slice(line, true, last ? 0 : host + 1, chunk_at(line, last ? added : arriving - 1), NULL);
  if (!goes_round && last) plan_outputs(line, chunk_at(line, added));
  if (host > 0) plan_slice(line, false, host - 1, chunk_at(line, added + 1), line->partials[(added + 1) & 1]);
  if (goes_round && !last)
    plan_slice(line, false, host ? host - 1 : line->last_host, chunk_at(line, arriving), NULL);
  if (!goes_round && !last) plan_outputs(line, chunk_at(line, turn - line->last_host));
  TRY(plan_status(&net->call.plan));
  calls_launch(net, line->call->op == OP_REDUCE);
  return calls_await(net, &(collective){.timeout = line->call->timeout, .stage = 1}, NULL);
}

static cot_status reserve_buffers(chain *line) {
  size_t count = divide_up(line->chunk_count, (size_t)line->neighbours);
  size_t slice = round_up(count * dtype_table[line->wide].size, CACHE_LINE);
  TRY(workspace_reserve(&line->self->operands, (3 + (size_t)line->neighbours) * slice));
  char *base = line->self->operands.base;
  line->partials[0] = base;
  line->partials[1] = base + slice;
  line->spare = base + 2 * slice;
  line->operands = base + 3 * slice;
  return COT_OK;
}

cot_status tiered_reduce_along_hosts(tiered_endpoint *self, const collective *call) {
  chain line = chain_of(self, call);
  TRY(reserve_buffers(&line));
  // A neighbour that is late, or in another call, is found here.
  TRY(self->base.host->backend->run(
      self->base.host,
      &(collective){.signature = call->signature, .op = OP_BARRIER, .timeout = call->timeout}));
  bool last = line.host == line.last_host;
  for (long turn = 0; turn < count_turns(&line); turn++) {
    long added = turn - line.host;
    element_range chunk = chunk_at(&line, added);
    if (chunk.count) TRY(gather_operands(&line, chunk));
    element_range own = slice_of(&line, line.rank, chunk);
    if (own.count) fold_slice(&line, own, line.partials[added & 1]);
    TRY(exchange(&line, turn));
    if (!last) chunk = chunk_at(&line, call->op == OP_ALL_REDUCE ? added - line.last_host : -1);
    if (chunk.count) TRY(share_result(&line, chunk));
  }
  return COT_OK;
}

// A long reduction in rank order, where each host holds consecutive ranks. Each chunk's partial result goes
// from host to host, and gains that host's values, so a host sends about one buffer's worth however many
// ranks it has. The result of an all-reduce then goes round the hosts, and any other straight to the rank
// that gets it.
//
// Each of a host's ranks folds, sends and receives one slice of every chunk.
#include "backends/tiered/slices.h"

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

// Empty before the first and after the last.
static element_range chunk_at(const chain *line, long index) {
  if (index < 0) return (element_range){0};
  return range_overlap((element_range){(size_t)index * line->chunk_count, line->chunk_count},
                       (element_range){0, line->count});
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

static cot_status gather_operands(const chain *line, element_range chunk) {
  size_t count = slice_of(line->self, line->rank, chunk).count;
  for (int place = 0; place < line->neighbours; place++) {
    bool other = line->first + place != line->rank;
    element_range theirs = slice_of(line->self, line->first + place, chunk);
    tiered_list(line->self, place, other ? theirs.count : 0, theirs.at, other ? count : 0,
                (size_t)place * count);
  }
  return slices_exchange(line->self, line->call, line->call->src, line->operands);
}

static void fold_slice(const chain *line, element_range own, char *partial) {
  const kernel_table *kernels = line->self->kernels;
  const collective *call = line->call;
  bool averages = call->reduction == COT_AVG;
  bool narrow = line->wide != call->dtype;
  reduce_kernel *reduce = kernels->reduce[line->wide][averages ? COT_SUM : call->reduction];
  const void *sources[MOST_RANKS + 1];
  sources[0] = partial;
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
  element_range own = slice_of(line->self, line->rank, chunk);
  if (line->call->op == OP_ALL_REDUCE)
    return slices_gather(line->self, line->call, chunk, result_of(line, own));
  element_range output = output_of(line, line->rank);
  for (int place = 0; place < line->neighbours; place++) {
    element_range sent = range_overlap(own, output_of(line, line->first + place));
    element_range got = range_overlap(slice_of(line->self, line->first + place, chunk), output);
    tiered_list(line->self, place, sent.count, sent.at - own.at, got.count, got.at - output.at);
  }
  return slices_exchange(line->self, line->call, line->spare, line->call->dst);
}

// ---- Between hosts.

static void plan_partial(const chain *line, cot_direction direction, int host, long index) {
  slices_plan(line->self, direction, host, chunk_at(line, index), line->partials[index & 1], line->wide);
}

static void plan_result(const chain *line, cot_direction direction, int host, long index) {
  element_range chunk = chunk_at(line, index);
  slices_plan(line->self, direction, host, chunk, result_of(line, slice_of(line->self, line->rank, chunk)),
              line->call->dtype);
}

// Plans the move of a chunk that the last host has just finished, to the outputs of the others.
static void plan_outputs(const chain *line, element_range chunk) {
  int first_finisher = line->self->firsts[line->last_host];
  element_range own = slice_of(line->self, line->rank, chunk);
  element_range output = output_of(line, line->rank);
  if (line->host == line->last_host) {
    for (int peer = 0; peer < first_finisher; peer++)
      slices_plan_overlap(line->self, COT_SEND, peer, output_of(line, peer), own, line->spare,
                          line->call->dtype);
  } else {
    for (int peer = first_finisher; peer < line->self->net.size; peer++)
      slices_plan_overlap(line->self, COT_RECV, peer, slice_of(line->self, peer, chunk), output,
                          line->call->dst, line->call->dtype);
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
  bool goes_round = line->call->op == OP_ALL_REDUCE;
  if (!last) plan_partial(line, COT_SEND, host + 1, added);
  if (goes_round && host + 1 != line->last_host)
    plan_result(line, COT_SEND, last ? 0 : host + 1, last ? added : arriving - 1);
  if (host > 0) plan_partial(line, COT_RECV, host - 1, added + 1);
  if (goes_round && !last) plan_result(line, COT_RECV, host ? host - 1 : line->last_host, arriving);
  if (!goes_round) plan_outputs(line, chunk_at(line, turn - line->last_host));
  TRY(plan_status(&net->call.plan));
  calls_launch(net, line->call->op == OP_REDUCE);
  return tiered_await(line->self, line->call, 1);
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
  collective later_stages = *call;
  later_stages.stage = 2;
  chain line = chain_of(self, &later_stages);
  TRY(reserve_buffers(&line));
  // A neighbour that is late, or in another call, is found here.
  TRY(tiered_run_on_host(
      self, &(collective){.signature = call->signature, .op = OP_BARRIER, .timeout = call->timeout}));
  bool last = line.host == line.last_host;
  for (long turn = 0; turn < count_turns(&line); turn++) {
    long added = turn - line.host;
    element_range chunk = chunk_at(&line, added);
    if (chunk.count) TRY(gather_operands(&line, chunk));
    element_range own = slice_of(self, line.rank, chunk);
    if (own.count) fold_slice(&line, own, line.partials[added & 1]);
    TRY(exchange(&line, turn));
    if (!last) chunk = chunk_at(&line, call->op == OP_ALL_REDUCE ? added - line.last_host : -1);
    if (chunk.count) TRY(share_result(&line, chunk));
  }
  return COT_OK;
}

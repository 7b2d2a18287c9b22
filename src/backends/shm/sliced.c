// Large all-reduce and reduce. Each chunk is cut into a slice for every rank. Each rank reduces its slice
// from all inputs in one pass and stages the result, which the others collect. What a rank moves does not
// grow with the ranks.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/spread.h"
#include "backends/shm/staging.h"

typedef struct {
  shm_endpoint *shm;
  const collective *call;
  size_t start;
  size_t end;
  size_t slice_bytes;
} sliced_chunk;

static sliced_chunk chunk_at(shm_endpoint *shm, const collective *call, size_t start, bool sections) {
  size_t ranks = (size_t)shm->size;
  size_t bytes = min_size(
      staging_even_chunk(call->bytes, (sections ? shm->tuned.section_bytes : shm->tuned.chunk_bytes) * ranks),
      call->bytes - start);
  return (sliced_chunk){shm, call, start, start + bytes, round_up(divide_up(bytes, ranks), CACHE_LINE)};
}

typedef struct {
  size_t offset;  // in the caller's arrays
  size_t bytes;
} slice;

// That part of the rank's slice. The last slices may be short, or empty.
static slice slice_of(const sliced_chunk *chunk, const chunk_part *part, int rank) {
  size_t offset = min_size(chunk->start + (size_t)rank * chunk->slice_bytes + part->at, chunk->end);
  return (slice){offset, min_size(part->bytes, chunk->end - offset)};
}

static void stage_slices(const void *context, const chunk_part *part) {
  const sliced_chunk *chunk = context;
  const shm_endpoint *shm = chunk->shm;
  for (int to = 0; to < shm->size; to++) {
    slice theirs = slice_of(chunk, part, to);
    if (to != shm->rank)
      copy_bytes(shm, staging_section(shm, shm->rank, to) + part->at, chunk->call->src + theirs.offset,
                 theirs.bytes);
  }
}

static void collect_slice(const sliced_chunk *chunk, const chunk_part *part, int from) {
  const shm_endpoint *shm = chunk->shm;
  const collective *call = chunk->call;
  if (call->op == OP_REDUCE && shm->rank != call->root) return;
  slice reduced = slice_of(chunk, part, from);
  copy_result(shm, call->dst + reduced.offset, staging_block(shm, from) + part->at, reduced.bytes,
              call->src != call->dst && shm_streams(shm, 2 * call->bytes));
}

static void collect_others(const void *context, const chunk_part *part) {
  const sliced_chunk *chunk = context;
  for (int from = 0; from < chunk->shm->size; from++) {
    if (from != chunk->shm->rank) collect_slice(chunk, part, from);
  }
}

// shm->sources has the start of each rank's input to the slice.
static void reduce_part(const void *context, const chunk_part *part) {
  const sliced_chunk *chunk = context;
  const shm_endpoint *shm = chunk->shm;
  slice own = slice_of(chunk, part, shm->rank);
  if (own.bytes == 0) return;
  for (int from = 0; from < shm->size; from++)
    part->sources[from] = (const char *)shm->sources[from] + part->at;
  fold(shm, chunk->call, staging_block(shm, shm->rank) + part->at, part->sources, own.bytes, false);
  collect_slice(chunk, part, shm->rank);
}

static cot_status reduce_own_slice(const sliced_chunk *chunk, direct_mode *mode) {
  shm_endpoint *shm = chunk->shm;
  slice own = slice_of(chunk, &(chunk_part){.bytes = chunk->slice_bytes}, shm->rank);
  for (int from = 0; from < shm->size; from++) {
    const char *input = from == shm->rank ? chunk->call->src : shm->views[from].input;
    shm->sources[from] = input ? input + own.offset : staging_section(shm, from, shm->rank);
  }
  staging_advance(shm);
  if (own.bytes == 0) return COT_OK;
  TRY(direct_begin_chunk(shm, mode));
  spread(shm, chunk->slice_bytes, reduce_part, chunk);
  direct_end_chunk(shm, mode);
  return COT_OK;
}

cot_status shm_reduce_sliced(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  // Stable even in place: a slice is overwritten only with its result, so after its one reader has finished.
  // But that reader has taken its lines, and between two ranks, fetching them back may cost more than staging
  // saves.
  bool worthwhile = call->bytes >= shm->tuned.direct_from &&
                    (call->src != call->dst || shm->size > 2 || shm->plan.current == METHOD_SLICED);
  direct_offer(shm, mode, call->src, call->bytes, worthwhile);
  for (sliced_chunk chunk = chunk_at(shm, call, 0, true); chunk.start < call->bytes;
       chunk = chunk_at(shm, call, chunk.end, !mode->all)) {
    if (chunk.start == 0 || !mode->all) {
      staging_advance(shm);
      if (!mode->offered) spread(shm, chunk.slice_bytes, stage_slices, &chunk);
      TRY(chunk.start == 0 ? step_open(shm, call) : step_take(shm));
    }
    if (chunk.start == 0) {
      TRY(direct_resolve(shm, mode, 0, shm->size));
      if (mode->refused) return COT_OK;
      if (mode->all) staging_unused(shm);
    }
    TRY(reduce_own_slice(&chunk, mode));
    TRY(step_take(shm));
    spread(shm, chunk.slice_bytes, collect_others, &chunk);
  }
  return COT_OK;
}

// Large all-reduce and reduce. Each chunk is cut into a slice for every rank; each
// rank reduces its slice from all inputs in one pass and stages the result, which the others collect. What a
// rank moves does not grow with the ranks.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/staging.h"

typedef struct {
  size_t offset;
  size_t bytes;
} slice;

typedef struct {
  size_t start;
  size_t end;
  size_t slice_bytes;
} chunk;

static chunk chunk_at(const shm_endpoint *shm, const collective *call, size_t start, bool lanes) {
  size_t ranks = (size_t)shm->size;
  size_t bytes = min_size(
      staging_even_chunk(call->bytes, (lanes ? shm->tuned.lane_bytes : shm->tuned.chunk_bytes) * ranks),
      call->bytes - start);
  return (chunk){start, start + bytes, round_up(divide_up(bytes, ranks), CACHE_LINE)};
}

static slice slice_of(const chunk *part, int rank) {
  size_t offset = min_size(part->start + (size_t)rank * part->slice_bytes, part->end);
  return (slice){offset, min_size(part->slice_bytes, part->end - offset)};
}

static void stage_slices(shm_endpoint *shm, const collective *call, const chunk *part) {
  for (int to = 0; to < shm->size; to++) {
    slice theirs = slice_of(part, to);
    if (to != shm->rank)
      copy_bytes(shm, staging_lane(shm, shm->rank, to), call->src + theirs.offset, theirs.bytes);
  }
}

static cot_status reduce_own_slice(shm_endpoint *shm, const collective *call, direct_mode *mode, slice own) {
  for (int from = 0; from < shm->size; from++) {
    const char *input = from == shm->rank ? call->src : shm->views[from].input;
    shm->sources[from] = input ? input + own.offset : staging_lane(shm, from, shm->rank);
  }
  staging_advance(shm);
  if (own.bytes == 0) return COT_OK;
  TRY(direct_begin_chunk(shm, mode));
  fold(shm, call, staging_block(shm, shm->rank), shm->sources, own.bytes, false);
  direct_end_chunk(shm, mode);
  return COT_OK;
}

static void collect_slice(shm_endpoint *shm, const collective *call, const chunk *part, int from) {
  if (call->op == OP_REDUCE && shm->rank != call->root) return;
  slice reduced = slice_of(part, from);
  copy_result(shm, call->dst + reduced.offset, staging_block(shm, from), reduced.bytes,
              call->src != call->dst && tuning_streams(&shm->tuned, call->bytes));
}

cot_status shm_reduce_sliced(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  // Stable even in place: a slice is overwritten only with its result, so after its one reader has finished.
  // But that reader has taken its lines, and between two ranks,
  // fetching them back costs more than staging saves.
  bool worthwhile = call->bytes >= shm->tuned.direct_from && (call->src != call->dst || shm->size > 2);
  direct_offer(shm, mode, call->src, call->bytes, worthwhile);
  for (chunk part = chunk_at(shm, call, 0, true); part.start < call->bytes;
       part = chunk_at(shm, call, part.end, !mode->all)) {
    if (part.start == 0 || !mode->all) {
      staging_advance(shm);
      if (!mode->offered) stage_slices(shm, call, &part);
      TRY(part.start == 0 ? step_open(shm, call) : step_take(shm));
    }
    if (part.start == 0) {
      TRY(direct_resolve(shm, mode, 0, shm->size));
      if (mode->refused) return COT_OK;
      if (mode->all) staging_unused(shm);
    }
    TRY(reduce_own_slice(shm, call, mode, slice_of(&part, shm->rank)));
    collect_slice(shm, call, &part, shm->rank);
    TRY(step_take(shm));
    for (int from = 0; from < shm->size; from++) {
      if (from != shm->rank) collect_slice(shm, call, &part, from);
    }
  }
  return COT_OK;
}

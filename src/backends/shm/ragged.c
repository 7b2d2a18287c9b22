// All-to-all with a count and an offset for each peer.
// The longest block of any rank sets the number of chunks.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/pairing.h"
#include "backends/shm/spread.h"
#include "backends/shm/staging.h"

typedef struct {
  size_t longest_block;  // of those for other ranks
  size_t input_bytes;    // up to the end of the last block
  size_t moved_bytes;
  uint64_t balance;
} survey;

static survey survey_lists(const shm_endpoint *shm, const ragged_lists *lists, size_t element) {
  survey found = {0};
  for (int peer = 0; peer < shm->size; peer++) {
    size_t sent = lists->send_counts[peer];
    found.balance +=
        pairing_hash(shm->rank, peer, sent) - pairing_hash(peer, shm->rank, lists->recv_counts[peer]);
    found.moved_bytes += (sent + lists->recv_counts[peer]) * element;
    if (sent == 0 || peer == shm->rank) continue;
    found.longest_block = max_size(found.longest_block, sent * element);
    found.input_bytes = max_size(found.input_bytes, (lists->send_offsets[peer] + sent) * element);
  }
  return found;
}

typedef struct {
  shm_endpoint *shm;
  const collective *call;
  size_t element;
  size_t offset;  // in each block
  bool streaming;
} ragged_chunk;

// How much of the part lies in a block of `count` elements.
static size_t part_of_block(const ragged_chunk *chunk, const chunk_part *part, size_t count) {
  size_t bytes = count * chunk->element;
  return chunk->offset < bytes ? part_within(part, bytes - chunk->offset) : 0;
}

static void stage(const void *context, const chunk_part *part) {
  const ragged_chunk *chunk = context;
  const shm_endpoint *shm = chunk->shm;
  const ragged_lists *lists = &chunk->call->ragged;
  for (int to = 0; to < shm->size; to++) {
    size_t bytes = part_of_block(chunk, part, lists->send_counts[to]);
    if (to == shm->rank || bytes == 0) continue;
    copy_bytes(shm, staging_section(shm, shm->rank, to) + part->at,
               chunk->call->src + lists->send_offsets[to] * chunk->element + chunk->offset + part->at, bytes);
  }
}

// `source` is where the chunk starts.
static void take_from(const ragged_chunk *chunk, const chunk_part *part, int from, const char *source) {
  const ragged_lists *lists = &chunk->call->ragged;
  size_t bytes = part_of_block(chunk, part, lists->recv_counts[from]);
  if (bytes == 0) return;
  copy_result(chunk->shm,
              chunk->call->dst + lists->recv_offsets[from] * chunk->element + chunk->offset + part->at,
              source + part->at, bytes, chunk->streaming);
}

static void take_from_peers(const void *context, const chunk_part *part) {
  const ragged_chunk *chunk = context;
  const shm_endpoint *shm = chunk->shm;
  for (int from = 0; from < shm->size; from++) {
    const char *input = shm->views[from].input;
    if (from != shm->rank)
      take_from(chunk, part, from, input ? input + chunk->offset : staging_section(shm, from, shm->rank));
  }
}

static void take_own(const void *context, const chunk_part *part) {
  const ragged_chunk *chunk = context;
  int rank = chunk->shm->rank;
  take_from(chunk, part, rank, chunk->call->src + chunk->call->ragged.send_offsets[rank] * chunk->element);
}

// A rank whose input is read in place uses its sections to say where each block starts.
static void stage_offsets(shm_endpoint *shm, const collective *call) {
  for (int to = 0; to < shm->size; to++) {
    if (to != shm->rank && call->ragged.send_counts[to])
      *(size_t *)staging_section(shm, shm->rank, to) = call->ragged.send_offsets[to];
  }
}

static cot_status open_call(shm_endpoint *shm, const collective *call, direct_mode *mode, survey *found) {
  size_t element = dtype_table[call->dtype].size;
  bool worthwhile = call->src != call->dst && found->longest_block >= shm->tuned.direct_from;
  direct_offer(shm, mode, found->longest_block ? call->src : NULL, found->input_bytes, worthwhile);
  staging_advance(shm);
  if (mode->offered) {
    stage_offsets(shm, call);
  } else {
    spread(shm, min_size(shm->tuned.section_bytes, found->longest_block), stage,
           &(ragged_chunk){shm, call, .element = element});
  }
  step_draft(shm)->balance = found->balance;
  step_draft(shm)->most = found->longest_block;
  TRY(step_open(shm, call));
  TRY(pairing_check(shm, call, found->balance));
  found->longest_block = step_total(shm, (slot_tally){.most = found->longest_block}).most;
  TRY(direct_resolve(shm, mode, 0, shm->size));
  for (int from = 0; from < shm->size; from++) {
    if (!shm->views[from].input || call->ragged.recv_counts[from] == 0) continue;
    shm->views[from].input += *(const size_t *)staging_section(shm, from, shm->rank) * element;
  }
  return COT_OK;
}

cot_status shm_ragged(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  ragged_chunk chunk = {shm, call, .element = dtype_table[call->dtype].size};
  survey found = survey_lists(shm, &call->ragged, chunk.element);
  TRY(open_call(shm, call, mode, &found));
  if (mode->refused) return COT_OK;
  if (!shm->plan.planning && found.longest_block >= shm->tuned.plan_from) {
    shm->plan.ragged_span = found.longest_block * (size_t)shm->size;
    return COT_OK;
  }

  chunk.streaming = found.moved_bytes >= shm->tuned.stream_from;
  size_t most = mode->all ? shm->tuned.direct_chunk_bytes : shm->tuned.section_bytes;
  for (; chunk.offset < found.longest_block; chunk.offset += most) {
    size_t bytes = min_size(most, found.longest_block - chunk.offset);
    if (chunk.offset > 0 && !mode->all) {
      staging_advance(shm);
      if (!mode->offered) spread(shm, bytes, stage, &chunk);
      TRY(step_take(shm));
    }
    TRY(direct_begin_chunk(shm, mode));
    spread(shm, bytes, take_from_peers, &chunk);
    direct_end_chunk(shm, mode);
  }
  chunk.offset = 0;
  size_t kept = call->ragged.recv_counts[shm->rank] * chunk.element;
  if (kept > 0) spread(shm, kept, take_own, &chunk);
  return COT_OK;
}

cot_status shm_ragged_call(shm_endpoint *shm, const collective *call) {
  shm->plan.ragged_span = 0;
  TRY(direct_run(shm, call, shm_ragged));
  return shm->plan.ragged_span ? shm_planned(shm, call, shm->plan.ragged_span) : COT_OK;
}

// All-to-all with a count and an offset for each peer.
// The longest block of any rank sets the number of chunks.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/pairing.h"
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

static size_t chunk_length(size_t block_bytes, size_t offset, size_t chunk) {
  return offset < block_bytes ? min_size(chunk, block_bytes - offset) : 0;
}

static void stage(shm_endpoint *shm, const collective *call, size_t element, size_t offset) {
  for (int to = 0; to < shm->size; to++) {
    size_t bytes = chunk_length(call->ragged.send_counts[to] * element, offset, shm->tuned.lane_bytes);
    if (to == shm->rank || bytes == 0) continue;
    copy_bytes(shm, staging_lane(shm, shm->rank, to),
               call->src + call->ragged.send_offsets[to] * element + offset, bytes);
  }
}

// A rank whose input is read in place uses its lanes to say where each block starts.
static void stage_offsets(shm_endpoint *shm, const collective *call) {
  for (int to = 0; to < shm->size; to++) {
    if (to != shm->rank && call->ragged.send_counts[to])
      *(size_t *)staging_lane(shm, shm->rank, to) = call->ragged.send_offsets[to];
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
    stage(shm, call, element, 0);
  }
  step_draft(shm)->balance = found->balance;
  step_draft(shm)->most = found->longest_block;
  TRY(step_open(shm, call));
  TRY(pairing_check(shm, call, found->balance));
  found->longest_block = step_total(shm, (slot_tally){.most = found->longest_block}).most;
  TRY(direct_resolve(shm, mode, 0, shm->size));
  for (int from = 0; from < shm->size; from++) {
    if (!shm->views[from].input || call->ragged.recv_counts[from] == 0) continue;
    shm->views[from].input += *(const size_t *)staging_lane(shm, from, shm->rank) * element;
  }
  return COT_OK;
}

cot_status shm_ragged(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  const ragged_lists *lists = &call->ragged;
  size_t element = dtype_table[call->dtype].size;
  survey found = survey_lists(shm, lists, element);
  TRY(open_call(shm, call, mode, &found));
  if (mode->refused) return COT_OK;

  bool streaming = found.moved_bytes >= shm->tuned.stream_from;
  size_t chunk = mode->all ? shm->tuned.direct_chunk_bytes : shm->tuned.lane_bytes;
  for (size_t offset = 0; offset < found.longest_block; offset += chunk) {
    if (offset > 0 && !mode->all) {
      staging_advance(shm);
      if (!mode->offered) stage(shm, call, element, offset);
      TRY(step_take(shm));
    }
    TRY(direct_begin_chunk(shm, mode));
    for (int from = 0; from < shm->size; from++) {
      size_t bytes = chunk_length(lists->recv_counts[from] * element, offset, chunk);
      if (from == shm->rank || bytes == 0) continue;
      const char *input = shm->views[from].input;
      copy_result(shm, call->dst + lists->recv_offsets[from] * element + offset,
                  input ? input + offset : staging_lane(shm, from, shm->rank), bytes, streaming);
    }
    direct_end_chunk(shm, mode);
  }
  size_t kept = lists->recv_counts[shm->rank] * element;
  if (kept > 0) {
    copy_result(shm, call->dst + lists->recv_offsets[shm->rank] * element,
                call->src + lists->send_offsets[shm->rank] * element, kept, streaming);
  }
  return COT_OK;
}

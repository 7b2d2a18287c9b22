// Blocks far smaller than a cache line, among ranks in teams. Fetching a line from every rank for a few bytes
// of it would cost the most, so blocks are first packed side by side, a team at a time. They are only moved
// on the way: whoever reduces an element still folds all ranks' values in order.
#include "backends/shm/algorithms.h"
#include "backends/shm/copy.h"
#include "backends/shm/staging.h"

// Begins a step, and takes it as far as where each leader has packed its team's blocks, which rank 0 may then
// read. The others may after teams_hear_all.
static cot_status pack_by_team(shm_endpoint *shm, const collective *call, const char *block, size_t bytes) {
  staging_advance(shm);
  copy_bytes(shm, step_draft(shm)->payload, block, bytes);
  step_publish_call(shm, call);
  TRY(teams_hear_members(shm));
  int members = teams_leads(shm, shm->rank) ? team_of(shm, shm->rank).size : 0;
  for (int i = 0; i < members; i++) {
    copy_bytes(shm, staging_block(shm, shm->rank) + (size_t)i * bytes, step_slot(shm, shm->rank + i)->payload,
               bytes);
  }
  return teams_hear_leaders(shm);
}

static bool wants_result(const shm_endpoint *shm, const collective *call) {
  return !operation_has_root(call->op) || shm->rank == call->root;
}

// Lays all ranks' blocks side by side in the output, which may end short of the last.
static cot_status gather(shm_endpoint *shm, const collective *call, const char *block, size_t bytes,
                         size_t output_bytes) {
  TRY(pack_by_team(shm, call, block, bytes));
  TRY(teams_hear_all(shm));
  size_t pack_bytes = (size_t)shm->tuned.team_size * bytes;
  for (size_t at = 0; wants_result(shm, call) && at < output_bytes; at += pack_bytes) {
    copy_bytes(shm, call->dst + at, staging_block(shm, (int)(at / bytes)),
               min_size(pack_bytes, output_bytes - at));
  }
  return COT_OK;
}

static cot_status reduce_on_rank_0(shm_endpoint *shm, const collective *call) {
  TRY(pack_by_team(shm, call, call->src, call->bytes));
  if (shm->rank == 0) {
    for (int from = 0; from < shm->size; from++) {
      int leader = team_of(shm, from).leader;
      shm->sources[from] = staging_block(shm, leader) + (size_t)(from - leader) * call->bytes;
    }
    fold(shm, call, step_own_slot(shm)->payload, shm->sources, call->bytes, false);
  }
  TRY(teams_hear_all(shm));
  if (wants_result(shm, call)) copy_bytes(shm, call->dst, step_slot(shm, 0)->payload, call->bytes);
  return COT_OK;
}

// Where the blocks from the members of `senders` to rank `to` lie, side by side. Each member relays what its
// team has for one other team, or for several if its own is short.
static char *relayed(const shm_endpoint *shm, team senders, int to, size_t bytes) {
  int width = shm->tuned.team_size;
  int duty = to / width;
  size_t place = (size_t)(duty / senders.size) * (size_t)width + (size_t)(to % width);
  return staging_block(shm, senders.leader + duty % senders.size) + place * (size_t)senders.size * bytes;
}

// What an input that may end short has for that rank.
static size_t block_length(size_t input_bytes, size_t bytes, int rank) {
  return min_size(bytes, input_bytes - min_size(input_bytes, (size_t)rank * bytes));
}

// Opens the call, and leaves each rank's block for this one at shm->sources.
static cot_status transpose(shm_endpoint *shm, const collective *call, size_t bytes, size_t input_bytes) {
  staging_advance(shm);
  copy_bytes(shm, staging_block(shm, shm->rank), call->src, input_bytes);
  TRY(step_open(shm, call));

  team own = team_of(shm, shm->rank);
  int width = shm->tuned.team_size;
  for (int i = 0; i < own.size; i++) shm->sources[i] = staging_block(shm, own.leader + i);
  staging_advance(shm);
  for (int leader = (shm->rank - own.leader) * width; leader < shm->size; leader += own.size * width) {
    for (int to = leader; to < leader + team_of(shm, leader).size; to++) {
      char *pack = relayed(shm, own, to, bytes);
      size_t length = block_length(input_bytes, bytes, to);
      for (int i = 0; i < own.size; i++)
        copy_bytes(shm, pack + (size_t)i * bytes, (const char *)shm->sources[i] + (size_t)to * bytes, length);
    }
  }
  TRY(step_take(shm));

  for (int leader = 0; leader < shm->size; leader += width) {
    team senders = team_of(shm, leader);
    const char *pack = relayed(shm, senders, shm->rank, bytes);
    for (int i = 0; i < senders.size; i++) shm->sources[leader + i] = pack + (size_t)i * bytes;
  }
  return COT_OK;
}

static cot_status reduce_in_slices(shm_endpoint *shm, const collective *call) {
  size_t slice_bytes = round_up(divide_up(call->bytes, (size_t)shm->size), dtype_table[call->dtype].size);
  TRY(transpose(shm, call, slice_bytes, call->bytes));
  alignas(PACKED_BYTES) char slice[PACKED_BYTES] = {0};
  size_t own_bytes = block_length(call->bytes, slice_bytes, shm->rank);
  if (own_bytes) fold(shm, call, slice, shm->sources, own_bytes, false);
  return gather(shm, call, slice, slice_bytes, call->bytes);
}

static cot_status scatter(shm_endpoint *shm, const collective *call, size_t input_bytes) {
  staging_advance(shm);
  if (shm->rank == call->root) copy_bytes(shm, staging_block(shm, shm->rank), call->src, input_bytes);
  TRY(step_open(shm, call));
  copy_bytes(shm, call->dst, staging_block(shm, call->root) + (size_t)shm->rank * call->bytes, call->bytes);
  return COT_OK;
}

bool shm_packs(const shm_endpoint *shm, const collective *call) {
  if (call->bytes == 0 || call->op == OP_BROADCAST || call->op == OP_PERMUTE ||
      call->op == OP_RAGGED_ALL_TO_ALL)
    return false;
  bool sliced = call->op == OP_ALL_REDUCE || call->op == OP_REDUCE;
  return call->bytes <= PACKED_BYTES * (sliced ? (size_t)shm->size : 1);
}

cot_status shm_packed(shm_endpoint *shm, const collective *call) {
  size_t all_blocks = (size_t)shm->size * call->bytes;
  switch (call->op) {
    case OP_ALL_REDUCE:
    case OP_REDUCE:
      return call->bytes <= PACKED_BYTES ? reduce_on_rank_0(shm, call) : reduce_in_slices(shm, call);
    case OP_ALL_GATHER:
    case OP_GATHER:
      return gather(shm, call, call->src, call->bytes, all_blocks);
    case OP_SCATTER:
      return scatter(shm, call, all_blocks);
    case OP_REDUCE_SCATTER:
      TRY(transpose(shm, call, call->bytes, all_blocks));
      fold(shm, call, call->dst, shm->sources, call->bytes, false);
      return COT_OK;
    default:
      TRY(transpose(shm, call, call->bytes, all_blocks));
      for (int from = 0; from < shm->size; from++)
        copy_bytes(shm, call->dst + (size_t)from * call->bytes, shm->sources[from], call->bytes);
      return COT_OK;
  }
}

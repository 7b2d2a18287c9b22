#include "backends/shm/algorithms.h"
#include "backends/shm/route.h"
#include "base/clock.h"
#include "base/shared_file.h"
#include "device/stream.h"

// What a rank says about its part in the call.
enum { SOME_PRIVATE = 1, SOME_UNSTABLE = 2, SOME_NOT_REMOTE = 4 };

static bool in_reach(const shm_endpoint *shm, const collective *call, const route *way) {
  if (shm->one_process || !way->offers) return true;
  mapping *map = mapping_containing(call->src, call->bytes * (way->per_peer ? (size_t)shm->size : 1));
  mapping_release(map);
  return map != NULL;
}

static bool could_be_remote(const shm_endpoint *shm, const collective *call, size_t span) {
  return !operation_reduces(call->op) && shm->size > 1 && !shm->plan.remote_refused &&
         !tuning_streams(&shm->tuned, 2 * span);
}

static uint8_t own_flags(const shm_endpoint *shm, const collective *call, size_t span) {
  route way = route_of(call->op, call, shm->rank, shm->size);
  return (in_reach(shm, call, &way) ? 0 : SOME_PRIVATE) | (way.stable ? 0 : SOME_UNSTABLE) |
         (could_be_remote(shm, call, span) && shm_may_read_remote(shm) ? 0 : SOME_NOT_REMOTE);
}

static method choose_method(shm_endpoint *shm, const collective *call, size_t span, uint8_t flags,
                            bool wide) {
  bool remote = flags == SOME_PRIVATE && !wide;
  bool sliced = call->op == OP_ALL_REDUCE && shm->size == 2 && !(flags & SOME_PRIVATE);
  bool streaming = 2 * span >= shm->tuned.try_streaming_from && !tuning_streams(&shm->tuned, 2 * span) &&
                   !(flags & SOME_UNSTABLE);
  uint64_t kind = (uint64_t)__builtin_clzll(span) << 32 | (uint64_t)wide << 24 | (uint64_t)flags << 16 |
                  (uint64_t)call->op << 8 | (operation_reduces(call->op) ? call->dtype : 0);
  return method_choose(&shm->plan.methods, kind,
                       remote << METHOD_REMOTE | sliced << METHOD_SLICED | streaming << METHOD_STREAMING);
}

static cot_status map_staging(shm_endpoint *shm, uint64_t offset, size_t rank_bytes, mapping **out) {
  host_group *group = &shm->group;
  TRY(shared_file_commit(group_descriptor(group), offset + (size_t)shm->rank * rank_bytes, rank_bytes,
                         &group->self->pulse));
  mapping wanted = {
      .key = {group->table->file, offset}, .bytes = (size_t)shm->size * rank_bytes, .owned_descriptor = -1};
  return mapping_open(wanted, group_descriptor(group), out);
}

// If some rank has no memory for it, all keep to the staging that they have. It at least doubles, so that
// what is left behind is less than what is in use.
static cot_status widen_staging(shm_endpoint *shm, int threads) {
  plan_state *plan = &shm->plan;
  if (threads < 2 * plan->wide_threads) threads = 2 * plan->wide_threads;
  size_t rank_bytes = 2 * shm->tuned.row_bytes * (size_t)threads;
  uint64_t offset = shm->rank == 0 ? group_reserve(&shm->group, (size_t)shm->size * rank_bytes) : 0;
  step_draft(shm)->answer = offset;
  TRY(step_take(shm));
  if (shm->rank != 0) offset = step_slot(shm, 0)->answer;
  mapping *map = NULL;
  error_guard guard;
  error_guard_begin(&guard);
  bool mapped = map_staging(shm, offset, rank_bytes, &map) == COT_OK;
  int objector = COT_NO_RANK;
  cot_status status = error_guard_end(&guard, step_vote(shm, !mapped, &objector));
  plan->wide_refused = status != COT_OK || objector != COT_NO_RANK;
  mapping_release(plan->wide_refused ? map : plan->wide_staging);
  if (!plan->wide_refused) plan->wide_staging = map, plan->wide_threads = threads;
  return status;
}

static cot_status run_by_method(shm_endpoint *shm, const collective *call) {
  plan_state *plan = &shm->plan;
  if (plan->current == METHOD_REMOTE) {
    TRY(shm_remote(shm, call, &plan->remote_refused));
    if (!plan->remote_refused) return COT_OK;
  }
  if (call->op == OP_RAGGED_ALL_TO_ALL) return direct_run(shm, call, shm_ragged);
  bool sliced = plan->current == METHOD_SLICED || shm_slices(shm, call);
  return direct_run(shm, call, sliced ? shm_reduce_sliced : shm_chunked);
}

// Only the thread in a collective reads these fields.
static void scale_chunks(tuning *tuned, const tuning *usual, size_t threads, size_t room) {
  tuned->row_bytes = usual->row_bytes * room;
  tuned->chunk_bytes = usual->chunk_bytes * threads;
  tuned->section_bytes = usual->section_bytes * threads;
  tuned->long_chunk_bytes = usual->long_chunk_bytes * threads;
  tuned->direct_chunk_bytes = usual->direct_chunk_bytes * threads;
  tuned->slice_narrow_below = usual->slice_narrow_below * threads;
}

// Chunks are for `width` threads, of which this rank has `own`.
static cot_status run_at_width(shm_endpoint *shm, const collective *call, int width, int own) {
  plan_state *plan = &shm->plan;
  tuning usual = shm->tuned;
  char *usual_staging = shm->staging;
  if (width > 1) {
    scale_chunks(&shm->tuned, &usual, (size_t)width, (size_t)plan->wide_threads);
    shm->staging = plan->wide_staging->base;
  }
  plan->planning = true;
  workers_begin(&shm->threads, own < width ? own : width);
  cot_status status = run_by_method(shm, call);
  workers_end(&shm->threads);
  plan->planning = false;
  plan->current = METHOD_USUAL;
  scale_chunks(&shm->tuned, &usual, 1, 1);
  shm->staging = usual_staging;
  return status;
}

cot_status shm_planned(shm_endpoint *shm, const collective *call, size_t span) {
  plan_state *plan = &shm->plan;
  bool measures = shm->tuned.measures && call->op != OP_RAGGED_ALL_TO_ALL;
  // A stream works beside the program, whose own threads have the cores.
  int own = stream_is_own_thread() ? 1 : workers_available(&shm->threads);
  slot_tally said = {plan->last_cost, (uint64_t)own, measures ? own_flags(shm, call, span) : 0};
  slot_set_tally(step_draft(shm), said);
  TRY(step_open(shm, call));
  slot_tally all = step_total(shm, said);
  method_report(&plan->methods, all.balance);

  int width = (int)max_size(min_size(all.most, span / shm->tuned.bytes_a_thread), 1);
  if (width > 1 && width > plan->wide_threads && !plan->wide_refused) TRY(widen_staging(shm, width));
  if (width > plan->wide_threads) width = plan->wide_threads > 1 ? plan->wide_threads : 1;
  if (measures) plan->current = choose_method(shm, call, span, all.flags, width > 1);
  int64_t begin = clock_nanoseconds();
  TRY(run_at_width(shm, call, width, own));
  plan->last_cost = (uint64_t)(clock_nanoseconds() - begin) * 4096 / (span / 1024 + 1);
  return COT_OK;
}

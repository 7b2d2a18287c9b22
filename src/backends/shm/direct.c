#include "backends/shm/direct.h"

#include <math.h>

void direct_offer(shm_endpoint *shm, direct_mode *mode, const char *input, size_t bytes, bool stable) {
  input_place place = {.kind = input ? INPUT_STAGED : INPUT_NONE};
  bool in_place = input && stable && !mode->forbidden;
  if (in_place && shm->one_process) {
    place = (input_place){.kind = INPUT_ADDRESSED, .at.offset = (uintptr_t)input};
  } else if (in_place) {
    mapping *map = mapping_containing(input, bytes);
    if (map)
      place = (input_place){.kind = INPUT_SYMMETRIC,
                            .at = {map->key.file, map->key.offset + (uint64_t)(input - map->base)}};
    shm->views[shm->rank].pinned = map;
  }
  place.repeatable = mode->repeatable;
  step_draft(shm)->input = place;
  mode->offered = mode->any = place.kind >= INPUT_ADDRESSED;
  mode->all = place.kind != INPUT_STAGED;
  mode->symmetric = place.kind == INPUT_SYMMETRIC;
}

// Inputs usually lie in one allocation, and one reference then keeps it mapped for all of them.
static const char *reach(peer_view *view, const input_place *place, mapping **last) {
  if (!*last || !mapping_holds(*last, place->at)) *last = view->pinned = mapping_find(place->at);
  return *last ? (*last)->base + (place->at.offset - (*last)->key.offset) : NULL;
}

static cot_status vote(shm_endpoint *shm, direct_mode *mode) {
  int objector = COT_NO_RANK;
  TRY(step_vote(shm, mode->refused, &objector));
  mode->refused = objector != COT_NO_RANK;
  return COT_OK;
}

cot_status direct_resolve(shm_endpoint *shm, direct_mode *mode) {
  mapping *last = shm->views[shm->rank].pinned;
  bool out_of_reach = false;
  for (int peer = 0; peer < shm->size; peer++) {
    if (peer == shm->rank) continue;
    const input_place *place = &step_slot(shm, peer)->input;
    peer_view *view = &shm->views[peer];
    mode->repeatable &= place->repeatable;
    mode->all &= place->kind != INPUT_STAGED;
    mode->any |= place->kind >= INPUT_ADDRESSED;
    if (place->kind == INPUT_ADDRESSED)
      view->input = (const char *)(uintptr_t)place->at.offset;  // NOLINT(performance-no-int-to-ptr)
    if (place->kind != INPUT_SYMMETRIC) continue;
    mode->symmetric = true;
    view->input = reach(view, place, &last);
    out_of_reach |= !view->input;
  }
  // A rank may have freed its share of an allocation, or never have had one. If the call can simply be made
  // again, saying so can wait for the closing step; otherwise all must know before anything is overwritten.
  mode->refused = out_of_reach;
  mode->votes_late = mode->all && mode->repeatable;
  return mode->symmetric && !mode->votes_late ? vote(shm, mode) : COT_OK;
}

static void beat(shm_endpoint *shm, memory_order order) {
  atomic_fetch_add_explicit(&shm->group.self->pulse, 1, order);
}

cot_status direct_begin_chunk(shm_endpoint *shm, const direct_mode *mode) {
  if (!mode->any) return COT_OK;
  // Either an owner that fails sees the odd pulse in local_reader, or we see its failure here.
  beat(shm, memory_order_seq_cst);
  cot_status status = step_check_group(shm);
  if (status != COT_OK) direct_end_chunk(shm, mode);
  return status;
}

void direct_end_chunk(shm_endpoint *shm, const direct_mode *mode) {
  if (mode->any) beat(shm, memory_order_release);  // pairs with the load in local_reader
}

static bell *local_reader(void *context) {
  const host_group *group = &((shm_endpoint *)context)->group;
  for (int rank = 0; rank < group->size; rank++) {
    member *peer = &group->table->members[rank];
    if (peer->card.process == group->self->card.process && atomic_load(&peer->pulse) % 2)
      return &peer->stepped;
  }
  return NULL;
}

static cot_status finish(shm_endpoint *shm, direct_mode *mode, cot_status status) {
  if (status == COT_OK && mode->any && (mode->votes_late || !mode->refused)) {
    // An owner in another process may have failed, returned and reused its buffer while we read it. It
    // reported the failure first, so this look, after the reads, finds it.
    atomic_thread_fence(memory_order_acquire);
    status = group_status(&shm->group);
    if (status == COT_OK) status = vote(shm, mode);
  }
  if (status != COT_OK) {
    status = group_fail(&shm->group, status);
    // Readers in this process would fault if the buffer were freed under them. Each fails at its next chunk,
    // and rings its bell when it comes here.
    bell_ring(&shm->group.self->stepped);
    if (mode->offered) wait_until(&(wait_kind){.pending = local_reader}, shm, (wait_limits){INFINITY, true});
  }
  for (int rank = 0; rank < shm->size; rank++) {
    mapping_release(shm->views[rank].pinned);
    shm->views[rank] = (peer_view){0};
  }
  return status;
}

cot_status direct_run(shm_endpoint *shm, const collective *call, direct_algorithm *algorithm) {
  direct_mode mode = {0};
  TRY(finish(shm, &mode, algorithm(shm, call, &mode)));
  if (!mode.refused) return COT_OK;
  mode = (direct_mode){.forbidden = true};
  return finish(shm, &mode, algorithm(shm, call, &mode));
}

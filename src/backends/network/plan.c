#include "backends/network/plan.h"

#include <stdlib.h>
#include <string.h>

cot_status workspace_reserve(workspace *space, size_t bytes) {
  if (space->base && bytes <= space->bytes) return COT_OK;
  free(space->base);
  space->bytes = round_up(bytes + 1, CACHE_LINE);
  space->base = aligned_alloc(CACHE_LINE, space->bytes);
  return space->base ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory for a workspace of %zu bytes", bytes);
}

void plan_reset(net_plan *plan, reduce_kernel *reduce, cot_dtype dtype) {
  plan->sends.count = plan->sends.done = 0;
  plan->receives.count = plan->receives.done = 0;
  plan->released = 0;
  plan->any_order = false;
  plan->reduce = reduce;
  plan->dtype = dtype;
  plan->out_of_memory = false;
}

void plan_free(net_plan *plan) {
  free(plan->sends.moves);
  free(plan->receives.moves);
  free(plan->scratch.base);
}

static void append(net_plan *plan, move_list *list, plan_move next) {
  if (list->count == list->capacity) {
    size_t capacity = max_size(16, 2 * list->capacity);
    plan_move *grown = realloc(list->moves, capacity * sizeof *grown);
    plan->out_of_memory |= !grown;
    if (!grown) return;
    list->moves = grown;
    list->capacity = capacity;
  }
  list->moves[list->count++] = next;
}

void plan_send_and_copy(net_plan *plan, int peer, const char *from, char *to, size_t bytes) {
  append(plan, &plan->sends,
         (plan_move){peer, plan->receives.count, bytes, from, to == from ? NULL : to, 0, 0});
}

void plan_send(net_plan *plan, int peer, const char *from, size_t bytes) {
  plan_send_and_copy(plan, peer, from, NULL, bytes);
}

void plan_receive(net_plan *plan, int peer, char *to, const char *operand, size_t bytes) {
  append(plan, &plan->receives, (plan_move){peer, 0, bytes, operand, to, 0, 0});
}

void plan_copy(net_plan *plan, char *to, const char *from, size_t bytes) {
  if (bytes && to != from) plan_receive(plan, MOVE_LOCAL, to, from, bytes);
}

void plan_fence(net_plan *plan) {
  append(plan, &plan->receives, (plan_move){.peer = MOVE_LOCAL, .after = plan->sends.count});
}

cot_status plan_status(const net_plan *plan) {
  return plan->out_of_memory ? FAIL(COT_OUT_OF_MEMORY, "no memory for the plan of a call") : COT_OK;
}

static const plan_move *ready(const move_list *list, size_t others_done) {
  return list->done < list->count && list->moves[list->done].after <= others_done ? &list->moves[list->done]
                                                                                  : NULL;
}

const plan_move *plan_sending(const net_plan *plan) { return ready(&plan->sends, plan->receives.done); }

const plan_move *plan_receiving(net_plan *plan) {
  const plan_move *next;
  for (; (next = ready(&plan->receives, plan->released)) && next->peer == MOVE_LOCAL; plan->receives.done++) {
    if (next->from) memcpy(next->to, next->from, next->bytes);
    if (!next->from && next->bytes) memset(next->to, 0, next->bytes);
  }
  return next;
}

const plan_move *plan_receiving_from(net_plan *plan, int peer) {
  plan_move *next = (plan_move *)plan_receiving(plan);
  if (!next || next->peer == peer || !plan->any_order) return next;
  for (plan_move *later = next + 1; later < plan->receives.moves + plan->receives.count; later++) {
    if (later->peer != peer) continue;
    plan_move wanted = *later;
    *later = *next;
    *next = wanted;
    break;
  }
  return next;
}

static void step(move_list *list, size_t bytes) {
  plan_move *next = &list->moves[list->done];
  if ((next->moved += bytes) == next->bytes) list->done++;
}

void plan_sent(net_plan *plan, size_t bytes) {
  const plan_move *next = &plan->sends.moves[plan->sends.done];
  if (next->to) memcpy(next->to + next->moved, next->from + next->moved, bytes);
  step(&plan->sends, bytes);
}

void plan_received(net_plan *plan, const char *piece, size_t bytes) {
  const plan_move *next = &plan->receives.moves[plan->receives.done];
  size_t at = next->moved;
  if (bytes && next->from) {
    const void *sources[] = {next->from + at, piece};
    kernels_reduce(plan->reduce, next->to + at, sources, 2, dtype_count(plan->dtype, bytes), false);
  } else if (bytes && piece) {
    memcpy(next->to + at, piece, bytes);
  }
  step(&plan->receives, bytes);
}

#include "backends/ucx/agenda.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

cot_status workspace_reserve(workspace *space, size_t bytes) {
  if (space->base && bytes <= space->bytes) return COT_OK;
  free(space->base);
  space->bytes = round_up(bytes + 1, CACHE_LINE);
  space->base = aligned_alloc(CACHE_LINE, space->bytes);
  return space->base ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory for a workspace of %zu bytes", bytes);
}

void agenda_reset(agenda *plan, reduce_kernel *reduce, cot_dtype dtype) {
  plan->sends.count = plan->sends.done = plan->sends.moved = 0;
  plan->receives.count = plan->receives.done = plan->receives.moved = 0;
  plan->reduce = reduce;
  plan->dtype = dtype;
  plan->out_of_memory = false;
}

void agenda_free(agenda *plan) {
  free(plan->sends.moves);
  free(plan->receives.moves);
  free(plan->scratch.base);
}

static void append(agenda *plan, move_list *list, move next) {
  if (list->count == list->capacity) {
    size_t capacity = max_size(16, 2 * list->capacity);
    move *grown = realloc(list->moves, capacity * sizeof *grown);
    plan->out_of_memory |= !grown;
    if (!grown) return;
    list->moves = grown;
    list->capacity = capacity;
  }
  list->moves[list->count++] = next;
}

void agenda_send(agenda *plan, int peer, const char *from, size_t bytes) {
  append(plan, &plan->sends, (move){peer, plan->receives.count, bytes, from, NULL});
}

void agenda_receive(agenda *plan, int peer, char *to, const char *operand, size_t bytes) {
  append(plan, &plan->receives, (move){peer, 0, bytes, operand, to});
}

void agenda_copy(agenda *plan, char *to, const char *from, size_t bytes) {
  if (bytes && to != from) agenda_receive(plan, MOVE_LOCAL, to, from, bytes);
}

void agenda_fence(agenda *plan) {
  append(plan, &plan->receives, (move){.peer = MOVE_LOCAL, .after = plan->sends.count});
}

cot_status agenda_status(const agenda *plan) {
  return plan->out_of_memory ? FAIL(COT_OUT_OF_MEMORY, "no memory for the agenda of a call") : COT_OK;
}

static const move *ready(const move_list *list, const move_list *other) {
  return list->done < list->count && list->moves[list->done].after <= other->done ? &list->moves[list->done]
                                                                                  : NULL;
}

const move *agenda_sending(const agenda *plan) { return ready(&plan->sends, &plan->receives); }

const move *agenda_receiving(agenda *plan) {
  const move *next;
  for (; (next = ready(&plan->receives, &plan->sends)) && next->peer == MOVE_LOCAL; plan->receives.done++) {
    if (next->from) memcpy(next->to, next->from, next->bytes);
    if (!next->from && next->bytes) memset(next->to, 0, next->bytes);
  }
  return next;
}

static void step(move_list *list, size_t bytes) {
  list->moved += bytes;
  if (list->moved < list->moves[list->done].bytes) return;
  list->moved = 0;
  list->done++;
}

void agenda_sent(agenda *plan, size_t bytes) { step(&plan->sends, bytes); }

// A transport's buffer need not have the elements' alignment, which the kernels ask for.
static void reduce_piece(const agenda *plan, char *to, const char *operand, const char *piece, size_t bytes) {
  alignas(CACHE_LINE) char aligned[8 << 10];
  for (size_t at = 0; at < bytes; at += sizeof aligned) {
    size_t part = min_size(bytes - at, sizeof aligned);
    memcpy(aligned, piece + at, part);
    const void *sources[] = {operand + at, aligned};
    kernels_reduce(plan->reduce, to + at, sources, 2, dtype_count(plan->dtype, part), false);
  }
}

void agenda_received(agenda *plan, const char *piece, size_t bytes) {
  const move *next = &plan->receives.moves[plan->receives.done];
  size_t at = plan->receives.moved;
  if (bytes && next->from) reduce_piece(plan, next->to + at, next->from + at, piece, bytes);
  if (bytes && !next->from) memcpy(next->to + at, piece, bytes);
  step(&plan->receives, bytes);
}

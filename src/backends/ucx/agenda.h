// One rank's part in a collective between hosts, as two lists that each run in order: what it sends, and what
// it takes in. An agenda knows nothing of the transport that carries it out.
#pragma once

#include "kernels/kernels.h"

// The peer of a move that only copies, within this rank.
enum { MOVE_LOCAL = -1 };

typedef struct {
  int peer;
  size_t after;  // how many moves of the other list must be complete first
  size_t bytes;
  const char *from;  // what is sent or copied (NULL: zeros); in a receive, the reduction's operand or NULL
  char *to;
} move;

typedef struct {
  move *moves;
  size_t count, capacity;
  size_t done;   // moves
  size_t moved;  // bytes of the next one
} move_list;

// Memory that is kept from call to call, and grows.
typedef struct {
  char *base;
  size_t bytes;
} workspace;

// Zero-initialised, it is ready for agenda_reset.
typedef struct {
  move_list sends, receives;
  reduce_kernel *reduce;
  cot_dtype dtype;
  workspace scratch;
  bool out_of_memory;
} agenda;

// Makes room for that many bytes, and forgets the contents.
cot_status workspace_reserve(workspace *space, size_t bytes);

void agenda_reset(agenda *plan, reduce_kernel *reduce, cot_dtype dtype);
void agenda_free(agenda *plan);

// These append a move. A send starts once all receives and copies appended so far are complete. A receive or
// a copy waits for the sends appended so far only after agenda_fence.
void agenda_send(agenda *plan, int peer, const char *from, size_t bytes);
void agenda_receive(agenda *plan, int peer, char *to, const char *operand, size_t bytes);
void agenda_copy(agenda *plan, char *to, const char *from, size_t bytes);
void agenda_fence(agenda *plan);

// COT_OK if all moves could be appended.
cot_status agenda_status(const agenda *plan);

// The send or the receive that may proceed now, or NULL. The second first makes the copies that are due.
const move *agenda_sending(const agenda *plan);
const move *agenda_receiving(agenda *plan);

// Account for the next piece, in whole elements, of that send or receive. A move of no bytes has one piece.
void agenda_sent(agenda *plan, size_t bytes);
void agenda_received(agenda *plan, const char *piece, size_t bytes);

static inline bool agenda_done(const agenda *plan) {
  return plan->sends.done == plan->sends.count && plan->receives.done == plan->receives.count;
}

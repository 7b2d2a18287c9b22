// One rank's part in a collective between hosts, as two lists that each run in order: what it sends, and what
// it takes in. A schedule knows nothing of the transport that carries it out.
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

// Zero-initialised, it is ready for schedule_reset.
typedef struct {
  move_list sends, receives;
  reduce_kernel *reduce;
  cot_dtype dtype;
  workspace scratch;
  bool out_of_memory;
} schedule;

// Makes room for that many bytes, and forgets the contents.
cot_status workspace_reserve(workspace *space, size_t bytes);

void schedule_reset(schedule *plan, reduce_kernel *reduce, cot_dtype dtype);
void schedule_free(schedule *plan);

// These append a move. A send starts once all receives and copies appended so far are complete. A receive or
// a copy waits for the sends appended so far only after schedule_fence.
void schedule_send(schedule *plan, int peer, const char *from, size_t bytes);
void schedule_receive(schedule *plan, int peer, char *to, const char *operand, size_t bytes);
void schedule_copy(schedule *plan, char *to, const char *from, size_t bytes);
void schedule_fence(schedule *plan);

// COT_OK if all moves could be appended.
cot_status schedule_status(const schedule *plan);

// The send or the receive that may proceed now, or NULL. The second first makes the copies that are due.
const move *schedule_sending(const schedule *plan);
const move *schedule_receiving(schedule *plan);

// Account for the next piece, in whole elements, of that send or receive. A move of no bytes has one piece.
void schedule_sent(schedule *plan, size_t bytes);
void schedule_received(schedule *plan, const char *piece, size_t bytes);

static inline bool schedule_done(const schedule *plan) {
  return plan->sends.done == plan->sends.count && plan->receives.done == plan->receives.count;
}

// One rank's part in a collective between hosts, as two lists that each run in order: what it sends, and what
// it takes in. A plan knows nothing of the transport that carries it out.
#pragma once

#include "kernels/kernels.h"

// The peer of a move that only copies, within this rank.
enum { MOVE_LOCAL = -1 };

typedef struct {
  int peer;
  size_t after;  // how many moves of the other list must be complete first
  size_t bytes;
  const char *from;  // what is sent or copied (NULL: zeros); in a receive, the reduction's operand or NULL
  char *to;          // in a send, NULL or where a copy goes
  size_t moved;      // bytes so far
  uint64_t mark;     // of a send, for the transport
} plan_move;

typedef struct {
  plan_move *moves;
  size_t count, capacity;
  size_t done;
} move_list;

// Memory that is kept from call to call, and grows.
typedef struct {
  char *base;
  size_t bytes;
} workspace;

// Zero-initialised, it is ready for plan_reset.
typedef struct {
  move_list sends, receives;
  size_t released;  // sends whose data the transport no longer needs; its owner counts them
  bool any_order;   // local copies come first, and then independent receives, one for each peer
  reduce_kernel *reduce;
  cot_dtype dtype;
  workspace scratch;
  bool out_of_memory;
} net_plan;

// Makes room for that many bytes, and forgets the contents.
cot_status workspace_reserve(workspace *space, size_t bytes);

void plan_reset(net_plan *plan, reduce_kernel *reduce, cot_dtype dtype);
void plan_free(net_plan *plan);

// These append a move. A send starts once all receives and copies appended so far are complete. A receive or
// a copy waits for the release of the sends appended so far only after plan_fence.
void plan_send(net_plan *plan, int peer, const char *from, size_t bytes);
void plan_receive(net_plan *plan, int peer, char *to, const char *operand, size_t bytes);
void plan_copy(net_plan *plan, char *to, const char *from, size_t bytes);
void plan_fence(net_plan *plan);

// A send that also copies each piece to `to`, while that is in the cache.
void plan_send_and_copy(net_plan *plan, int peer, const char *from, char *to, size_t bytes);

// COT_OK if all moves could be appended.
cot_status plan_status(const net_plan *plan);

// The send or the receive that may proceed now, or NULL. The second first makes the copies that are due.
const plan_move *plan_sending(const net_plan *plan);
const plan_move *plan_receiving(net_plan *plan);

// plan_receiving, after making that peer's receive the next if the plan allows any order.
const plan_move *plan_receiving_from(net_plan *plan, int peer);

// Account for the next piece, in whole elements, of that send or receive. A move of no bytes has one piece.
void plan_sent(net_plan *plan, size_t bytes);
// A NULL `piece` is in its place already; any other is aligned for its elements.
void plan_received(net_plan *plan, const char *piece, size_t bytes);

static inline bool plan_done(const net_plan *plan) {
  return plan->released == plan->sends.count && plan->receives.done == plan->receives.count;
}

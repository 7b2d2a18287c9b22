// A collective as one rank sees it: what it offers its peers, and whose offers it takes.
#pragma once

#include "backends/shm/pairing.h"

typedef struct {
  operation op;
  bool per_peer;  // an input has a block for each rank, rather than one for all; the same on all ranks
  bool offers;    // some peer needs this rank's input
  bool stable;    // writing the output leaves alone what peers need
  bool reduces;   // the blocks taken are folded into one, rather than laid side by side
  bool zeroes;    // nothing is taken, and the output is cleared
  int first;      // blocks are taken from ranks `first` up to but excluding `end`
  int end;
  uint64_t balance;
} route;

ALWAYS_INLINE route route_of_permute(const collective *call, int rank) {
  int source = call->permute.source;
  route way = {.stable = call->src != call->dst, .zeroes = source == COT_NO_RANK};
  for (size_t i = 0; i < call->permute.target_count; i++) {
    way.offers |= call->permute.targets[i] != rank;
    way.balance += pairing_hash(rank, call->permute.targets[i], 1);
  }
  if (way.zeroes) return way;
  way.first = source;
  way.end = source + 1;
  way.balance -= pairing_hash(source, rank, 1);
  return way;
}

ALWAYS_INLINE route route_without_op(operation op, const collective *call, int rank, int size) {
  bool apart = call->src != call->dst;
  bool root = rank == call->root;
  switch (op) {
    case OP_ALL_REDUCE:
      return (route){.offers = true, .stable = apart, .reduces = true, .end = size};
    case OP_REDUCE:
      return (route){.offers = !root, .stable = true, .reduces = root, .end = root ? size : 0};
    case OP_BROADCAST:
      return (route){.offers = root, .stable = true, .first = call->root, .end = call->root + 1};
    case OP_ALL_GATHER:
      return (route){.offers = true, .stable = true, .end = size};
    case OP_GATHER:
      return (route){.offers = !root, .stable = true, .end = root ? size : 0};
    case OP_SCATTER:
      return (route){
          .per_peer = true, .offers = root, .stable = true, .first = call->root, .end = call->root + 1};
    case OP_REDUCE_SCATTER:
      return (route){.per_peer = true, .offers = true, .stable = true, .reduces = true, .end = size};
    case OP_ALL_TO_ALL:
      return (route){.per_peer = true, .offers = true, .stable = apart, .end = size};
    case OP_PERMUTE:
      return route_of_permute(call, rank);
    default:
      return (route){0};
  }
}

// `op` is the call's. Where it is a constant, so is most of the route.
ALWAYS_INLINE route route_of(operation op, const collective *call, int rank, int size) {
  route way = route_without_op(op, call, rank, size);
  way.op = op;
  return way;
}

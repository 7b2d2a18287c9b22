// The algorithms between hosts. Each appends one rank's moves to an agenda;
// docs/multi-host.md has their costs.
#pragma once

#include "backends/backend.h"
#include "backends/ucx/agenda.h"

// The ranks that take part, by their place in the algorithm.
typedef struct {
  int size;
  int own;
  const int *ranks;  // NULL if places are ranks
  // For gathering and scattering, how many blocks lie before each place's, and then the total;
  // NULL for one each.
  const int *firsts;
} team;

// Any collective, for two places or more, with `call->root` as a place.
// It leaves COT_AVG's division to the caller.
cot_status algorithms_plan(agenda *plan, const team *crew, const collective *call);

// What one rank gives to and takes from one peer, in a call that only moves blocks.
typedef struct {
  const char *from;
  size_t sent;
  char *to;
  size_t received;
} trade;

// For a gather, a scatter, either all-to-all or a permute.
trade algorithms_trade(const collective *call, int rank, int peer);

// Whether algorithms_plan would send each block of such a call straight to its receiver.
bool algorithms_direct(const collective *call, int size);

// Plans such a call, with all ranks in its team, but for the other ranks whose `hosts` entry is this rank's.
// Without `hosts` it leaves out none. If the call is in place, its `src` becomes a copy.
cot_status algorithms_plan_direct(agenda *plan, const team *crew, collective *call, const int *hosts);

// The two backends for several hosts. `tiered` works within each host through the shared-memory backend's
// table, and between hosts on the network. `ucx` is the same on UCX, with every rank counted as a host of its
// own.
#pragma once

#include "backends/network/net_group.h"

extern const backend tiered_backend, ucx_backend;

typedef struct {
  endpoint base;
  net_group net;  // all ranks; `base.host` has those of this host, in the order of their ranks
  const kernel_table *kernels;

  // Hosts are numbered in the order of their lowest ranks.
  int host_count;
  int *hosts;        // for each rank
  int *order;        // all ranks, host by host
  int *firsts;       // where each host starts in `order`, and then the size
  int *leaders;      // for each host, the rank that leads the same chunks as this one in the present call
  int fewest_ranks;  // on any host
  bool ordered;      // `order` is 0, 1, 2...

  size_t *lists;  // for a ragged call within the host
  workspace staging;
  workspace shared;    // all ranks' inputs to a small all-to-all
  workspace operands;  // of an ordered reduction
} tiered_endpoint;

static inline tiered_endpoint *tiered_of(endpoint *self) { return (tiered_endpoint *)self; }

// The ranks of this host, and how many they are.
static inline const int *tiered_neighbours(const tiered_endpoint *self, int *count) {
  const int *first = &self->firsts[self->hosts[self->net.rank]];
  *count = first[1] - first[0];
  return &self->order[*first];
}

// The place of `rank` among the ranks of its host.
static inline int tiered_local_rank(const tiered_endpoint *self, int rank) {
  const int *ranks = &self->order[self->firsts[self->hosts[rank]]];
  int place = 0;
  while (ranks[place] != rank) place++;
  return place;
}

// The lists of a ragged call within the host. The second sets the entries of the rank at `place`.
static inline ragged_lists tiered_lists(const tiered_endpoint *self) {
  int count;
  tiered_neighbours(self, &count);
  const size_t *lists = self->lists;
  return (ragged_lists){lists, lists + count, lists + 2L * count, lists + 3L * count};
}

static inline void tiered_list(tiered_endpoint *self, int place, size_t sent, size_t from, size_t received,
                               size_t to) {
  int count;
  tiered_neighbours(self, &count);
  size_t *entry = self->lists + place;
  entry[0] = sent;
  entry[count] = sent ? from : 0;
  entry[2L * count] = received;
  entry[3L * count] = received ? to : 0;
}

// One step of `call`, with its signature, dtype and timeout.
static inline collective tiered_part(const collective *call, operation op, const char *src, char *dst,
                                     size_t bytes) {
  collective part = *call;
  part.op = op;
  part.src = src;
  part.dst = dst;
  part.bytes = bytes;
  return part;
}

static inline cot_status tiered_run_on_host(tiered_endpoint *self, const collective *part) {
  return self->base.host->backend->run(self->base.host, part);
}

// Waits for the plan that has been launched, as that stage of `call`.
static inline cot_status tiered_await(tiered_endpoint *self, const collective *call, uint8_t stage) {
  return calls_await(&self->net, &(collective){.timeout = call->timeout, .stage = stage}, NULL);
}

// Blocks until all ranks have joined. `chosen` is one of the two.
cot_status tiered_form(const backend *chosen, const join_params *params, endpoint **out);

// These run a call that has begun on the network, and leave reporting a failure to the caller. The second is
// for any call but a reduction whose bits depend on its order, and the third for those.
cot_status tiered_run(tiered_endpoint *self, const collective *call);
cot_status tiered_run_stages(tiered_endpoint *self, const collective *call);
cot_status tiered_reduce_in_order(tiered_endpoint *self, const collective *given);

// Whether the second is the best way for such a reduction.
bool tiered_chains(tiered_endpoint *self, const collective *call);
cot_status tiered_reduce_along_hosts(tiered_endpoint *self, const collective *call);

cot_status tiered_gather_round_hosts(tiered_endpoint *self, const collective *given);

extern const membership_ops tiered_membership;

// A long all-gather, where each host holds consecutive ranks. Each host's blocks go round the ring of hosts,
// a slice by way of each rank, and straight to their place in the output.
#include "backends/tiered/slices.h"

static element_range blocks_of(const tiered_endpoint *self, const collective *call, int host) {
  size_t count = dtype_count(call->dtype, call->bytes);
  const int *first = &self->firsts[host % self->host_count];
  return (element_range){(size_t)first[0] * count, (size_t)(first[1] - first[0]) * count};
}

static char *place_of(const tiered_endpoint *self, const collective *call, element_range blocks) {
  return call->dst + slice_of(self, self->net.rank, blocks).at * dtype_table[call->dtype].size;
}

cot_status tiered_gather_round_hosts(tiered_endpoint *self, const collective *given) {
  collective call = *given;
  net_group *net = &self->net;
  int hosts = self->host_count;
  int host = self->hosts[net->rank];
  for (int step = 0; step < hosts; step++, call.stage = 2) {
    element_range held = blocks_of(self, &call, host + hosts - step);
    element_range coming = blocks_of(self, &call, host + hosts - step - 1);
    char *own = step ? place_of(self, &call, held) : (char *)call.src;
    plan_reset(&net->call.plan, NULL, call.dtype);
    if (step + 1 < hosts) {
      slices_plan(self, COT_SEND, (host + 1) % hosts, held, own, call.dtype);
      slices_plan(self, COT_RECV, (host + hosts - 1) % hosts, coming, place_of(self, &call, coming),
                  call.dtype);
    }
    TRY(plan_status(&net->call.plan));
    calls_launch(net, false);
    TRY(slices_gather(self, &call, held, own));
    TRY(tiered_await(self, &call, 1));
  }
  return COT_OK;
}

#include "backends/tiered/slices.h"

element_range range_overlap(element_range a, element_range b) {
  size_t at = max_size(a.at, b.at);
  size_t end = min_size(a.at + a.count, b.at + b.count);
  return at < end ? (element_range){at, end - at} : (element_range){0};
}

element_range slice_of(const tiered_endpoint *self, int rank, element_range whole) {
  const int *first = &self->firsts[self->hosts[rank]];
  size_t count = divide_up(whole.count, (size_t)(first[1] - first[0]));
  return range_overlap((element_range){whole.at + (size_t)(rank - first[0]) * count, count}, whole);
}

void slices_plan_overlap(tiered_endpoint *self, cot_direction direction, int peer, element_range theirs,
                         element_range own, char *buffer, cot_dtype dtype) {
  element_range common = range_overlap(theirs, own);
  if (common.count == 0) return;
  size_t element = dtype_table[dtype].size;
  char *place = buffer + (common.at - own.at) * element;
  if (direction == COT_SEND) plan_send(&self->net.call.plan, peer, place, common.count * element);
  if (direction == COT_RECV) plan_receive(&self->net.call.plan, peer, place, NULL, common.count * element);
}

void slices_plan(tiered_endpoint *self, cot_direction direction, int host, element_range whole, char *buffer,
                 cot_dtype dtype) {
  element_range own = slice_of(self, self->net.rank, whole);
  for (int peer = self->firsts[host]; own.count && peer < self->firsts[host + 1]; peer++)
    slices_plan_overlap(self, direction, peer, slice_of(self, peer, whole), own, buffer, dtype);
}

static cot_status within_host(tiered_endpoint *self, const collective *call, operation op, const char *src,
                              char *dst, size_t bytes) {
  collective part = tiered_part(call, op, src, dst, bytes);
  part.ragged = tiered_lists(self);
  return tiered_run_on_host(self, &part);
}

cot_status slices_exchange(tiered_endpoint *self, const collective *call, const char *src, char *dst) {
  return within_host(self, call, OP_RAGGED_ALL_TO_ALL, src, dst, 0);
}

cot_status slices_gather(tiered_endpoint *self, const collective *call, element_range whole,
                         const char *own) {
  int count;
  const int *ranks = tiered_neighbours(self, &count);
  size_t element = dtype_table[call->dtype].size;
  size_t own_count = slice_of(self, self->net.rank, whole).count;
  if (whole.count % (size_t)count == 0)
    return within_host(self, call, OP_ALL_GATHER, own, call->dst + whole.at * element, own_count * element);
  for (int place = 0; place < count; place++) {
    bool other = ranks[place] != self->net.rank;
    element_range theirs = slice_of(self, ranks[place], whole);
    tiered_list(self, place, other ? own_count : 0, 0, other ? theirs.count : 0, theirs.at);
  }
  return slices_exchange(self, call, own, call->dst);
}

// Collective thunks, as calls on their clique's communicator: one for each operand.
#include <coterie/collectives.h>

#include "base/digest.h"
#include "comm/comm.h"
#include "program/executor.h"

static cot_status run_operand(const node *self, size_t index, cot_stream *stream) {
  const cot_thunk *spec = &self->thunk->spec;
  const rendezvous *peers = self->peers;
  cot_comm *comm = peers->comm;
  const void *src = self->addresses[index];
  void *dst = self->addresses[spec->source_count + index];
  cot_dtype dtype = node_shape(self, index)->dtype;
  size_t count = node_shape(self, index)->element_count;
  switch (spec->kind) {
    case COT_THUNK_ALL_REDUCE:
      return cot_all_reduce(comm, src, dst, count, dtype, spec->reduction, stream);
    case COT_THUNK_ALL_GATHER:
      return cot_all_gather(comm, src, dst, count, dtype, stream);
    case COT_THUNK_REDUCE_SCATTER:
      return cot_reduce_scatter(comm, src, dst, count / (size_t)comm->size, dtype, spec->reduction, stream);
    case COT_THUNK_ALL_TO_ALL:
      return cot_all_to_all(comm, src, dst, count / (size_t)comm->size, dtype, stream);
    case COT_THUNK_BROADCAST:
      return cot_broadcast(comm, src, dst, count, dtype, 0, stream);
    default:
      return cot_permute(comm, src, dst, count, dtype, peers->source, &peers->target, peers->outward != NULL,
                         stream);
  }
}

cot_status collective_thunk_run(cot_executor *executor, node *self) {
  const cot_thunk *spec = &self->thunk->spec;
  const rendezvous *peers = self->peers;
  if (!peers->comm) {
    for (size_t i = 0; i < spec->destination_count; i++) node_clear(executor, self, spec->source_count + i);
    return COT_OK;
  }
  executor->streams[spec->stream].balance += peers->weight * digest_add(peers->key, peers->comm->calls);
  if (spec->kind == COT_THUNK_RAGGED_ALL_TO_ALL) return ragged_thunk_run(executor, self);
  for (size_t i = 0; i < spec->source_count; i++) TRY(run_operand(self, i, executor->stream));
  return COT_OK;
}

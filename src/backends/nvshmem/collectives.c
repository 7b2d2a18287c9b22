// Each collective in NVSHMEM's terms. Its own need symmetric buffers, which lie apart and alike on all PEs.
// Any others go through the team slot's staging, a chunk at a time.
#include "backends/nvshmem/nvshmem.h"

static shmem_reduction *reduction_of(const collective *call) {
  cot_dtype dtype = call->dtype == COT_PRED ? COT_U8 : call->dtype;
  if (call->dtype == COT_PRED && call->reduction == COT_XOR) return NULL;
  return (call->op == OP_REDUCE_SCATTER ? shmem.reduce_scatter : shmem.reduce)[dtype][gpu_reduction_of(call)];
}

cot_status shmem_admit(endpoint *self, const collective *call) {
  if (operation_reduces(call->op) && !reduction_of(call)) {
    return FAIL(COT_UNSUPPORTED, "the nvshmem backend has no %s of %s", cot_reduction_name(call->reduction),
                cot_dtype_name(call->dtype));
  }
  if (!world.limited || call->op == OP_BARRIER || gpu_of(self)->size == 1) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "NVSHMEM has no collectives while PEs share a GPU without MPS");
}

// A PE may write to a peer's buffer as soon as it has itself begun, so the buffers must be free everywhere.
static cot_status barrier(const shmem_team_slot *team_slot, cu_stream queue) {
  return shmem_check(shmem.nvshmemx_barrier_on_stream(team_slot->team, queue), "launch a barrier");
}

static cot_status launch_native(const shmem_team_slot *team_slot, const collective *call, void *dst,
                                const void *src, size_t bytes, cu_stream queue) {
  TRY(barrier(team_slot, queue));
  shmem_team team = team_slot->team;
  int result =
      operation_reduces(call->op) ? reduction_of(call)(team, dst, src, dtype_count(call->dtype, bytes), queue)
      : call->op == OP_BROADCAST
          ? shmem.nvshmemx_broadcastmem_on_stream(team, dst, src, bytes, call->root, queue)
      : call->op == OP_ALL_GATHER ? shmem.nvshmemx_fcollectmem_on_stream(team, dst, src, bytes, queue)
                                  : shmem.nvshmemx_alltoallmem_on_stream(team, dst, src, bytes, queue);
  return shmem_check(result, "launch a collective");
}

static size_t section_bytes(size_t sections) {
  return SHMEM_STAGING_BYTES / sections / CACHE_LINE * CACHE_LINE;
}

static size_t chunk_of(size_t bytes, size_t offset, size_t section) {
  return offset < bytes ? min_size(section, bytes - offset) : 0;
}

static cot_status reduce_staged(const shmem_endpoint *self, const collective *call, cu_stream queue) {
  const shmem_team_slot *team_slot = self->team_slot;
  size_t blocks = call->op == OP_REDUCE_SCATTER ? (size_t)self->gpu.size : 1;
  size_t section = section_bytes(blocks);
  for (size_t offset = 0; offset < call->bytes; offset += section) {
    size_t bytes = chunk_of(call->bytes, offset, section);
    for (size_t block = 0; block < blocks; block++)
      TRY(cuda_launch_copy(queue, team_slot->outbox + block * bytes, call->src + block * call->bytes + offset,
                           bytes));
    TRY(launch_native(team_slot, call, team_slot->inbox, team_slot->outbox, bytes, queue));
    if (call->op != OP_REDUCE || self->gpu.rank == call->root)
      TRY(cuda_launch_copy(queue, call->dst + offset, team_slot->inbox, bytes));
  }
  return COT_OK;
}

// By put and signal. Each sender has a section of the inbox to itself, and a sole sender has all of it.
static cot_status exchange_chunk(const shmem_endpoint *self, const collective *call, size_t offset,
                                 size_t section, cu_stream queue) {
  const gpu_endpoint *gpu = &self->gpu;
  shmem_team_slot *team_slot = self->team_slot;
  size_t stride = section == SHMEM_STAGING_BYTES ? 0 : section;
  TRY(barrier(team_slot, queue));
  for (int peer = 0; peer < gpu->size; peer++) {
    gpu_route route = peer == gpu->rank ? (gpu_route){0} : gpu_route_to(gpu, call, peer);
    team_slot->expected += chunk_of(route.recv_bytes, offset, section) > 0;
    size_t bytes = chunk_of(route.send_bytes, offset, section);
    if (bytes == 0) continue;
    char *staged = team_slot->outbox + (size_t)peer * stride;
    TRY(cuda_launch_copy(queue, staged, route.src + offset, bytes));
    shmem.nvshmemx_putmem_signal_on_stream(team_slot->inbox + (size_t)gpu->rank * stride, staged, bytes,
                                           team_slot->arrivals, 1, SHMEM_ADD, self->pes[peer], queue);
  }
  shmem.nvshmemx_signal_wait_until_on_stream(team_slot->arrivals, SHMEM_GE, team_slot->expected, queue);
  for (int peer = 0; peer < gpu->size; peer++) {
    gpu_route route = peer == gpu->rank ? (gpu_route){0} : gpu_route_to(gpu, call, peer);
    size_t bytes = chunk_of(route.recv_bytes, offset, section);
    if (bytes)
      TRY(cuda_launch_copy(queue, route.dst + offset, team_slot->inbox + (size_t)peer * stride, bytes));
  }
  return COT_OK;
}

static cot_status launch_locked(shmem_endpoint *self, const collective *call, const gpu_agreement *agreement,
                                cu_stream queue) {
  operation op = call->op;
  if (op == OP_BARRIER && self->team_slot) return barrier(self->team_slot, queue);
  if (op == OP_BARRIER) {
    shmem.nvshmemx_quiet_on_stream(queue);
    return COT_OK;
  }
  if (!self->team_slot) return gpu_launch_local(&self->gpu, call, queue);
  bool direct =
      agreement->alike && agreement->src_symmetric && agreement->dst_symmetric && !agreement->in_place;
  if (direct && op != OP_REDUCE && op != OP_GATHER && op != OP_SCATTER)
    return launch_native(self->team_slot, call, call->dst, call->src, call->bytes, queue);
  if (operation_reduces(op)) return reduce_staged(self, call, queue);
  bool one_sender = op == OP_PERMUTE || op == OP_BROADCAST || op == OP_SCATTER;
  size_t section = section_bytes(one_sender ? 1 : (size_t)self->gpu.size);
  for (size_t offset = 0; offset < agreement->longest; offset += section)
    TRY(exchange_chunk(self, call, offset, section, queue));
  return gpu_launch_local(&self->gpu, call, queue);
}

cot_status shmem_launch(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                        cu_stream queue) {
  TRY(shmem_lock(gpu));
  cot_status status = launch_locked(shmem_of(gpu), call, agreement, queue);
  pthread_mutex_unlock(&world.lock);
  return status;
}

#include "backends/nccl/collectives.h"

#include <math.h>

#include "backends/nccl/endpoint.h"

typedef struct {
  bool exists;
  unsigned type;
  unsigned op;
  size_t count;
} native_reduction;

static native_reduction translate(const collective *call) {
  static const struct {
    bool exists;
    uint8_t type;
  } types[DTYPE_COUNT] = {
      [COT_PRED] = {true, NCCL_U8},  [COT_S8] = {true, NCCL_S8},           [COT_U8] = {true, NCCL_U8},
      [COT_S32] = {true, NCCL_S32},  [COT_U32] = {true, NCCL_U32},         [COT_S64] = {true, NCCL_S64},
      [COT_U64] = {true, NCCL_U64},  [COT_F16] = {true, NCCL_F16},         [COT_BF16] = {true, NCCL_BF16},
      [COT_F32] = {true, NCCL_F32},  [COT_F64] = {true, NCCL_F64},         [COT_C64] = {true, NCCL_F32},
      [COT_C128] = {true, NCCL_F64}, [COT_F8E4M3FN] = {true, NCCL_F8E4M3}, [COT_F8E5M2] = {true, NCCL_F8E5M2},
  };
  static const uint8_t ops[REDUCTION_COUNT] = {[COT_SUM] = NCCL_SUM,
                                               [COT_PROD] = NCCL_PROD,
                                               [COT_MIN] = NCCL_MIN,
                                               [COT_MAX] = NCCL_MAX,
                                               [COT_AVG] = NCCL_AVG};
  cot_reduction reduction = gpu_reduction_of(call);
  bool pairs = dtype_table[call->dtype].family == DTYPE_COMPLEX;
  return (native_reduction){
      .exists = types[call->dtype].exists && reduction <= COT_AVG && !(pairs && reduction == COT_PROD),
      .type = types[call->dtype].type,
      .op = ops[reduction],
      .count = dtype_count(call->dtype, call->bytes) * (pairs ? 2 : 1)};
}

cot_status nccl_admit(endpoint *self, const collective *call) {
  if (!operation_reduces(call->op)) return COT_OK;
  native_reduction native = translate(call);
  if (!native.exists) {
    return FAIL(COT_UNSUPPORTED, "the nccl backend has no %s of %s", cot_reduction_name(call->reduction),
                cot_dtype_name(call->dtype));
  }
  if (native.type < NCCL_F8E4M3 || nccl_of(gpu_of(self))->reduces_f8) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "reducing %s takes NCCL 2.24 and compute capability 9.0 on every rank",
              cot_dtype_name(call->dtype));
}

static nccl_result exchange(gpu_endpoint *gpu, const collective *call, nccl_handle handle, cu_stream queue) {
  nccl_result result = nccl.ncclGroupStart();
  if (result != NCCL_OK) return result;
  for (int peer = 0; peer < gpu->size && (result == NCCL_OK || result == NCCL_IN_PROGRESS); peer++) {
    gpu_route route = peer == gpu->rank ? (gpu_route){0} : gpu_route_to(gpu, call, peer);
    if (route.send_bytes) result = nccl.ncclSend(route.src, route.send_bytes, NCCL_U8, peer, handle, queue);
    if (route.recv_bytes && (result == NCCL_OK || result == NCCL_IN_PROGRESS))
      result = nccl.ncclRecv(route.dst, route.recv_bytes, NCCL_U8, peer, handle, queue);
  }
  nccl_result ended = nccl.ncclGroupEnd();
  return result == NCCL_OK || result == NCCL_IN_PROGRESS ? ended : result;
}

static bool by_exchange(operation op) {
  return !operation_reduces(op) && op != OP_BARRIER && op != OP_BROADCAST && op != OP_ALL_GATHER;
}

static nccl_result issue(gpu_endpoint *gpu, const collective *call, nccl_handle handle, cu_stream queue) {
  native_reduction as = translate(call);
  switch (call->op) {
    case OP_BARRIER:
      return nccl.ncclAllReduce(nccl_of(gpu)->token, nccl_of(gpu)->token, 1, NCCL_U8, NCCL_MAX, handle,
                                queue);
    case OP_ALL_REDUCE:
      return nccl.ncclAllReduce(call->src, call->dst, as.count, as.type, as.op, handle, queue);
    case OP_REDUCE:
      return nccl.ncclReduce(call->src, gpu->rank == call->root ? call->dst : (void *)call->src, as.count,
                             as.type, as.op, call->root, handle, queue);
    case OP_REDUCE_SCATTER:
      return nccl.ncclReduceScatter(call->src, call->dst, as.count, as.type, as.op, handle, queue);
    case OP_BROADCAST:
      return nccl.ncclBroadcast(gpu->rank == call->root ? call->src : call->dst, call->dst, call->bytes,
                                NCCL_U8, call->root, handle, queue);
    case OP_ALL_GATHER:
      return nccl.ncclAllGather(call->src, call->dst, call->bytes, NCCL_U8, handle, queue);
    default:
      return exchange(gpu, call, handle, queue);
  }
}

static cot_status launch_as_given(gpu_endpoint *gpu, const collective *call, cu_stream queue) {
  nccl_session *session = &nccl_of(gpu)->collectives;
  TRY(session_enter(session, gpu));
  nccl_result result = issue(gpu, call, session->handle, queue);
  TRY(session_leave(session, session_finish(session, gpu, GPU_ALL_RANKS, result, "launch a collective")));
  return by_exchange(call->op) ? gpu_launch_local(gpu, call, queue) : COT_OK;
}

// Each rank picks the kernels for windows by its own buffers, and they assume that all buffers of all ranks
// are windows, and lie alike. Off the root, a rooted call gives NCCL one buffer twice.
static bool misuses_windows(const collective *call, const gpu_agreement *agreement) {
  if (by_exchange(call->op) || !(agreement->src_symmetric || agreement->dst_symmetric)) return false;
  return !agreement->alike || !agreement->src_symmetric || !agreement->dst_symmetric ||
         (operation_has_root(call->op) && call->src != call->dst);
}

static cot_status launch_with_peers(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                                    cu_stream queue) {
  bool stray_window = misuses_windows(call, agreement);
  // A receive could overwrite what has yet to be sent.
  bool overwrites = agreement->in_place && by_exchange(call->op) && !operation_has_root(call->op);
  if (LIKELY(!stray_window && !overwrites)) return launch_as_given(gpu, call, queue);

  gpu_spans spans = gpu_spans_of(gpu, call);
  size_t dst_offset = round_up(spans.src, CACHE_LINE_PAIR);
  char *scratch;
  TRY(gpu_scratch_for(gpu, agreement, dst_offset + (stray_window ? spans.dst : 0), &scratch));
  collective staged = *call;
  staged.src = scratch;
  if (stray_window) staged.dst = scratch + dst_offset;
  TRY(cuda_launch_copy(queue, scratch, call->src, spans.src));
  TRY(launch_as_given(gpu, &staged, queue));
  return cuda_launch_copy(queue, call->dst, staged.dst, spans.dst);
}

cot_status nccl_launch(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                       cu_stream queue) {
  // NCCL would refuse a single rank its average of f8.
  if (gpu->size == 1) return gpu_launch_local(gpu, call, queue);
  if (LIKELY(!agreement->captured) || isinf(endpoint_timeout(&gpu->base, call)))
    return launch_with_peers(gpu, call, agreement, queue);
  replay_flags *flags;
  TRY(replays_begin(&nccl_of(gpu)->replays, gpu->device, queue, &flags));
  TRY(launch_with_peers(gpu, call, agreement, queue));
  return replays_end(flags, queue);
}

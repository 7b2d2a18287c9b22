#include "backends/gpu/collectives.h"

#include <inttypes.h>
#include <string.h>

#include "backends/gpu/regions.h"
#include "base/extent.h"
#include "device/stream.h"

static cot_status reserve(gpu_endpoint *gpu, gpu_scratch *scratch, size_t bytes) {
  if (bytes <= scratch->bytes) return COT_OK;
  bytes = round_up(max_size(bytes, scratch->bytes + scratch->bytes / 2), 1 << 16);
  if (scratch->base) {
    TRY(gpu_settle(gpu));
    cuda_free(gpu->device, scratch->space, scratch->base);
  }
  *scratch = (gpu_scratch){.space = scratch->space};
  void *base;
  TRY(cuda_allocate(gpu->device, scratch->space, bytes, &base));
  *scratch = (gpu_scratch){scratch->space, base, bytes};
  return COT_OK;
}

// A graph keeps the address, and may be replayed beside any other call.
cot_status gpu_scratch_for(gpu_endpoint *gpu, const gpu_agreement *agreement, size_t bytes, char **out) {
  if (!agreement->captured) {
    TRY(reserve(gpu, &gpu->on_device, bytes));
    *out = gpu->on_device.base;
    return COT_OK;
  }
  void *own;
  TRY(LIST_RESERVE(&gpu->for_graphs));
  TRY(cuda_allocate(gpu->device, COT_SPACE_DEVICE, max_size(bytes, 1), &own));
  LIST_PUSH(&gpu->for_graphs, own);
  *out = own;
  return COT_OK;
}

static cot_status agree_on_counts(gpu_endpoint *gpu, const collective *call, gpu_agreement *agreement) {
  typedef struct {
    uint64_t count, most;
  } tally;
  tally *told = (tally *)gpu->tallies;
  tally *heard = told + gpu->size;
  size_t most = 0;
  for (int rank = 0; rank < gpu->size; rank++) most = max_size(most, call->ragged.send_counts[rank]);
  for (int rank = 0; rank < gpu->size; rank++) told[rank] = (tally){call->ragged.send_counts[rank], most};
  TRY(gpu_consult(gpu, &call->signature,
                  (collective){.op = OP_ALL_TO_ALL,
                               .dtype = COT_U8,
                               .bytes = sizeof(tally),
                               .src = (char *)told,
                               .dst = (char *)heard}));
  for (int rank = 0; rank < gpu->size; rank++) {
    agreement->longest = max_size(agreement->longest, heard[rank].most * dtype_table[call->dtype].size);
    if (heard[rank].count == call->ragged.recv_counts[rank]) continue;
    return FAIL(COT_MISMATCH,
                "call %" PRIu64 ": rank %d called ragged_all_to_all sending %" PRIu64
                " elements to rank %d, which expects %zu",
                call->signature.number, rank, heard[rank].count, gpu->rank, call->ragged.recv_counts[rank]);
  }
  return COT_OK;
}

static cot_status agree_on_pairs(gpu_endpoint *gpu, const collective *call) {
  char *told = memset(gpu->tallies, 0, (size_t)gpu->size), *heard = told + gpu->size;
  const permute_peers *peers = &call->permute;
  for (size_t i = 0; i < peers->target_count; i++) told[peers->targets[i]] = true;
  TRY(gpu_consult(gpu, &call->signature,
                  (collective){.op = OP_ALL_TO_ALL, .dtype = COT_U8, .bytes = 1, .src = told, .dst = heard}));
  for (int rank = 0; rank < gpu->size; rank++) {
    if (heard[rank] == (rank == peers->source)) continue;
    return FAIL_ABOUT(COT_MISMATCH, COT_CAUSE_CALLS_DIFFER, rank, gpu->rank,
                      "call %" PRIu64
                      ": in permute, rank %d %s rank %d as its source, which %s it as a target",
                      call->signature.number, gpu->rank, heard[rank] ? "does not name" : "names", rank,
                      heard[rank] ? "names" : "does not name");
  }
  return COT_OK;
}

// The last step also keeps the others from launching what one rank has just found wrong.
static cot_status agree(gpu_endpoint *gpu, const collective *call, gpu_spans spans,
                        gpu_agreement *agreement) {
  extent src = {(uintptr_t)call->src, spans.src}, dst = {(uintptr_t)call->dst, spans.dst};
  agreement->longest = call->bytes;
  agreement->in_place = extents_overlap(src, dst);
  uint64_t src_place = 0, dst_place = 0;
  if (call->op == OP_RAGGED_ALL_TO_ALL) {
    TRY(agree_on_counts(gpu, call, agreement));
  } else if (call->op == OP_PERMUTE) {
    TRY(agree_on_pairs(gpu, call));
  } else {
    src_place = regions_place(gpu, call->src, max_size(spans.src, call->bytes));
    dst_place = regions_place(gpu, call->dst, max_size(spans.dst, call->bytes));
  }
  agreement->src_symmetric = src_place;
  agreement->dst_symmetric = dst_place;
  // In place, the smaller buffer's place follows from the rank.
  if (agreement->in_place && src_place && dst_place) *(spans.src < spans.dst ? &src_place : &dst_place) = 1;
  uint64_t own = (uint64_t)gpu->rank + 1;
  uint64_t words[] = {src_place,
                      dst_place,
                      ~src_place,
                      ~dst_place,
                      agreement->captured ? own : 0,
                      agreement->captured ? 0 : own};
  TRY(gpu_conclude(gpu, &call->signature, words, LENGTH_OF(words)));
  agreement->alike = words[0] == ~words[2] && words[1] == ~words[3];
  if (LIKELY(!words[4] || !words[5])) return COT_OK;
  return FAIL(COT_MISMATCH, "call %" PRIu64 ": rank %d is capturing %s in a CUDA graph, but rank %d is not",
              call->signature.number, (int)words[4] - 1, operation_name(call->op), (int)words[5] - 1);
}

static cot_status launch(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                         cot_stream *stream) {
  void *queue = stream ? stream_native(stream) : gpu->queue;
  if (agreement->captured) {
    atomic_store(&gpu->captured, true);
    return gpu->library->launch(gpu, call, agreement, queue);
  }
  if (gpu->last && gpu->last_queue != queue) TRY(mark_follow(gpu->last, gpu->device, queue));
  cot_status status = gpu->library->launch(gpu, call, agreement, queue);
  gpu_flight flight = {.gpu = gpu, .needed = GPU_ALL_RANKS, .timeout = call->timeout};
  cot_status marked = mark_record(gpu->device, queue, &flight.end);
  if (flight.end) {
    mark_release(gpu->last);
    gpu->last = mark_retain(flight.end);
    gpu->last_queue = queue;
  }
  return gpu_see_through(flight, marked == COT_OK ? status : marked, stream);
}

// A kernel that touched pageable memory would bring the whole context down.
static cot_status launch_through_pinned(gpu_endpoint *gpu, const collective *call,
                                        const gpu_agreement *agreement, gpu_spans pageable) {
  size_t dst_offset = round_up(pageable.src, CACHE_LINE);
  TRY(reserve(gpu, &gpu->pinned, dst_offset + pageable.dst));
  collective staged = *call;
  if (pageable.src) staged.src = memcpy(gpu->pinned.base, call->src, pageable.src);
  if (pageable.dst) staged.dst = gpu->pinned.base + dst_offset;
  TRY(launch(gpu, &staged, agreement, NULL));
  if (call->op != OP_RAGGED_ALL_TO_ALL && pageable.dst) memcpy(call->dst, staged.dst, pageable.dst);
  for (int peer = 0; call->op == OP_RAGGED_ALL_TO_ALL && pageable.dst && peer < gpu->size; peer++) {
    gpu_route route = gpu_route_to(gpu, call, peer);
    if (route.recv_bytes) memcpy(route.dst, staged.dst + (route.dst - call->dst), route.recv_bytes);
  }
  return COT_OK;
}

// Gives the spans that lie in pageable memory. The driver's answers are not kept for later calls, since an
// address may be freed and then used for pageable memory.
static cot_status check_buffers(gpu_endpoint *gpu, const collective *call, gpu_spans spans, gpu_spans *out) {
  extent src = {(uintptr_t)call->src, spans.src}, dst = {(uintptr_t)call->dst, spans.dst};
  cuda_buffer_place of_src = {0}, of_dst = {0};
  if (spans.src && !regions_hold(gpu->device, call->src, spans.src))
    TRY(cuda_check_buffer(gpu->device, "src", call->src, &of_src));
  if (extents_overlap(src, dst) || extents_overlap(of_src.allocation, dst)) {
    of_dst = of_src;
  } else if (spans.dst && !regions_hold(gpu->device, call->dst, spans.dst)) {
    TRY(cuda_check_buffer(gpu->device, "dst", call->dst, &of_dst));
  }
  *out = (gpu_spans){of_src.pageable ? spans.src : 0, of_dst.pageable ? spans.dst : 0};
  return COT_OK;
}

static cot_status check_capture(const gpu_endpoint *gpu, gpu_spans pageable) {
  if (!gpu->library->captures)
    return FAIL(COT_UNSUPPORTED, "the %s backend cannot be captured in a CUDA graph",
                gpu->base.backend->name);
  if (!pageable.src && !pageable.dst) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "a call on pageable memory cannot be captured in a CUDA graph");
}

static cot_status perform(gpu_endpoint *gpu, const collective *call) {
  cot_stream *stream = gpu_own_stream(gpu, call->stream);
  gpu_spans spans = gpu_spans_of(gpu, call), pageable;
  gpu_agreement agreement = {0};
  if (stream) TRY(stream_capturing(stream, &agreement.captured));
  TRY(check_buffers(gpu, call, spans, &pageable));
  if (agreement.captured) TRY(check_capture(gpu, pageable));
  if (call->op == OP_BARRIER && gpu->library->host_barrier && gpu->library->host_barrier(gpu)) {
    TRY(launch(gpu, call, &agreement, stream));
    TRY(gpu_settle_stream(stream));
    return agree(gpu, call, spans, &agreement);
  }
  TRY(agree(gpu, call, spans, &agreement));
  if (agreement.longest == 0 && call->op != OP_BARRIER) return stream ? COT_OK : gpu_settle(gpu);
  if (LIKELY(!pageable.src && !pageable.dst)) return launch(gpu, call, &agreement, stream);
  TRY(gpu_settle_stream(stream));
  return launch_through_pinned(gpu, call, &agreement, pageable);
}

cot_status gpu_run(endpoint *self, const collective *call) {
  gpu_endpoint *gpu = gpu_of(self);
  TRY(endpoint_status(self));
  atomic_store_explicit(&gpu->call_timeout, call->timeout, memory_order_relaxed);
  cot_status status;
  if (call_operation(&call->signature) == OP_SPLIT) {
    status = gpu_settle(gpu);
    if (status == COT_OK) status = gpu_consult(gpu, &call->signature, *call);
  } else {
    status = cuda_enter_to_launch(gpu->device);
    if (status == COT_OK) status = cuda_leave(perform(gpu, call));
  }
  atomic_store_explicit(&gpu->call_timeout, 0, memory_order_relaxed);
  return LIKELY(status == COT_OK) ? COT_OK : gpu_fail(gpu, status);
}

cot_status gpu_finish_split(endpoint *self, const call_signature *signature, const gpu_split *part) {
  gpu_endpoint *gpu = gpu_of(self);
  cot_status status = cuda_enter(gpu->device);
  if (status == COT_OK)
    status = cuda_leave(gpu->library->split ? gpu->library->split(gpu, signature, part) : COT_OK);
  if (status == COT_OK) status = gpu_conclude(gpu, signature, NULL, 0);
  return status == COT_OK ? COT_OK : gpu_fail(gpu, status);
}

#include "device/cuda/queues.h"

#include "device/mark.h"

static cot_status open_queue(cot_device *device, void **queue) {
  cu_stream made = NULL;
  TRY(cuda_enter(device));
  cu_result result = cuda.cuStreamCreate(&made, CU_NON_BLOCKING);
  *queue = made;
  return cuda_leave(cuda_check(result, "create a CUDA stream"));
}

static cot_status check_queue(cot_device *device, void *queue) {
  if (queue == CU_PER_THREAD_STREAM) {
    return FAIL(COT_INVALID_ARGUMENT,
                "CU_STREAM_PER_THREAD is a different stream on each thread; wrap one from cuStreamCreate");
  }
  cu_context owner = NULL;
  TRY(cuda_enter(device));
  TRY(cuda_leave(cuda_check(cuda.cuStreamGetCtx(queue, &owner), "ask for the CUDA stream's context")));
  if (owner == cuda_of(device)->context) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "the CUDA stream is not in the primary context of %s", device->name);
}

static void close_queue(cot_device *device, void *queue) {
  if (cuda_enter(device) != COT_OK) return;
  cuda.cuStreamDestroy_v2(queue);
  IGNORE(cuda_leave(COT_OK));
}

static cot_status ask_capturing(cot_device *device, void *queue, bool *capturing) {
  unsigned state = 0;
  *capturing = false;
  if (!queue || queue == CU_LEGACY_STREAM) return COT_OK;  // it cannot be captured
  TRY(cuda_enter_to_launch(device));
  cu_result result = cuda.cuStreamIsCapturing(queue, &state);
  *capturing = state;
  return cuda_leave(cuda_check(result, "ask whether the CUDA stream is capturing"));
}

// A wait keeps the record that it was issued after, so an event may be recorded again while some are queued.
static cot_status record(cot_device *device, void *queue, void **marker) {
  TRY(cuda_enter_to_launch(device));
  cu_event event = *marker;
  cu_result result = event ? CU_OK : cuda.cuEventCreate(&event, CU_NO_TIMING);
  if (result == CU_OK) result = cuda.cuEventRecord(*marker = event, queue);
  return cuda_leave(cuda_check(result, "record a CUDA event"));
}

// After a fault in a kernel this is what fails: a host function would simply never be called.
static cot_status query(cot_device *device, void *marker, bool *reached) {
  TRY(cuda_enter(device));
  cu_result result = cuda.cuEventQuery(marker);
  *reached = result == CU_OK;
  return cuda_leave(result == CU_NOT_READY ? COT_OK : cuda_check(result, "finish the GPU's work"));
}

static cot_status follow(cot_device *device, void *queue, void *marker) {
  TRY(cuda_enter_to_launch(device));
  return cuda_leave(cuda_check(cuda.cuStreamWaitEvent(queue, marker, 0), "make a CUDA stream wait"));
}

cot_status cuda_launch_copy(cu_stream queue, void *dst, const void *src, size_t bytes) {
  if (bytes == 0 || dst == src) return COT_OK;
  if (!src)
    return cuda_check(cuda.cuMemsetD8Async((cu_address)dst, 0, bytes, queue), "write zeros on the GPU");
  return cuda_check(cuda.cuMemcpyAsync((cu_address)dst, (cu_address)src, bytes, queue), "copy on the GPU");
}

static cot_status copy(cot_device *device, void *queue, void *dst, const void *src, size_t bytes) {
  TRY(cuda_enter_to_launch(device));
  return cuda_leave(cuda_launch_copy(queue, dst, src, bytes));
}

const queue_ops cuda_queue_ops = {open_queue, check_queue, close_queue, ask_capturing,
                                  record,     query,       follow,      copy};

cot_status cuda_drain(cot_device *device, cu_stream queue) {
  mark *end;
  TRY(mark_record(device, queue, &end));
  cot_status status = mark_wait(end, (poll_limits){0});
  mark_release(end);
  return status;
}

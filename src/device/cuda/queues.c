// CUDA's streams and events, as a device's queues and markers.
#include <math.h>

#include "device/cuda/cuda.h"
#include "device/mark.h"

static cot_status open_queue(cot_device *device, void **queue) {
  cu_stream made = NULL;
  TRY(cuda_enter(device));
  cu_result result = cuda.cuStreamCreate(&made, CU_NON_BLOCKING);
  *queue = made;
  return cuda_leave(cuda_check(result, "create a CUDA stream"));
}

static cot_status check_queue(cot_device *device, void *queue) {
  cu_context owner = NULL;
  TRY(cuda_enter(device));
  TRY(cuda_leave(cuda_check(cuda.cuStreamGetCtx(queue, &owner), "ask for the CUDA stream's context")));
  if (owner == cuda_of(device)->context) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "the CUDA stream is not in the primary context of %s", device->name);
}

static void close_queue(cot_device *device, void *queue) {
  if (cuda_enter(device) != COT_OK) return;
  cuda.cuStreamDestroy_v2(queue);
  cuda_leave(COT_OK);
}

// A wait captures the record that it was issued after,
// so an event may be recorded again while some are queued.
static void recycle(cot_device *base, void *marker) {
  cuda_device *device = cuda_of(base);
  pthread_mutex_lock(&device->lock);
  bool kept = device->spare_event_count < LENGTH_OF(device->spare_events);
  if (kept) device->spare_events[device->spare_event_count++] = marker;
  pthread_mutex_unlock(&device->lock);
  if (kept || cuda_enter(base) != COT_OK) return;
  cuda.cuEventDestroy_v2(marker);
  cuda_leave(COT_OK);
}

static cot_status record(cot_device *base, void *queue, void **marker) {
  cuda_device *device = cuda_of(base);
  TRY(cuda_enter(base));
  pthread_mutex_lock(&device->lock);
  cu_event event = device->spare_event_count ? device->spare_events[--device->spare_event_count] : NULL;
  pthread_mutex_unlock(&device->lock);
  cu_result result = event ? CU_OK : cuda.cuEventCreate(&event, CU_NO_TIMING);
  if (result == CU_OK) result = cuda.cuEventRecord(event, queue);
  if (result != CU_OK && event) recycle(base, event);
  *marker = event;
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
  TRY(cuda_enter(device));
  return cuda_leave(cuda_check(cuda.cuStreamWaitEvent(queue, marker, 0), "make a CUDA stream wait"));
}

const queue_ops cuda_queue_ops = {open_queue, check_queue, close_queue, record, query, follow, recycle};

cot_status cuda_drain(cot_device *device, cu_stream queue) {
  mark *end;
  TRY(mark_record(device, queue, &end));
  cot_status status = mark_wait(end, NULL, NULL, INFINITY);
  mark_release(end);
  return status;
}

#include "backends/gpu/endpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "base/reference.h"
#include "device/chore.h"

void gpu_describe(const char *topic, text *found, cot_fact_callback *callback, void *context) {
  int gpus = 0;
  if (found->length == 0) {
    text_append(found, "%s", cot_last_error());
  } else if (cot_device_cuda_count(&gpus) != COT_OK) {
    text_append(found, ", but there is no GPU to use");
  }
  callback(context, topic, gpus ? "available" : "unavailable", found->chars);
}

static cot_status run_step(gpu_endpoint *gpu, const call_signature *signature, collective call, bool last) {
  call.signature = signature ? *signature : (call_signature){.kind = OP_BARRIER};
  call.continues = !last;
  call.timeout = gpu->call_timeout;
  return gpu->control->backend->run(gpu->control, &call);
}

static collective maximum_of(uint64_t *words, size_t count) {
  collective call = {
      .op = OP_ALL_REDUCE, .dtype = COT_U64, .reduction = COT_MAX, .bytes = count * sizeof *words};
  call.src = call.dst = (char *)words;
  return call;
}

cot_status gpu_consult(gpu_endpoint *gpu, const call_signature *signature, collective call) {
  return run_step(gpu, signature, call, false);
}

cot_status gpu_consult_max(gpu_endpoint *gpu, const call_signature *signature, uint64_t *words,
                           size_t count) {
  return run_step(gpu, signature, maximum_of(words, count), false);
}

cot_status gpu_conclude(gpu_endpoint *gpu, const call_signature *signature, uint64_t *words, size_t count) {
  return run_step(gpu, signature, count ? maximum_of(words, count) : (collective){.op = OP_BARRIER}, true);
}

cot_status gpu_share(gpu_endpoint *gpu, void *bytes, size_t count) {
  return gpu_consult(
      gpu, NULL,
      (collective){.op = OP_BROADCAST, .dtype = COT_U8, .bytes = count, .src = bytes, .dst = bytes});
}

static cot_status check_open(gpu_endpoint *gpu) {
  if (!atomic_load(&gpu->closing)) return COT_OK;
  return FAIL(COT_CANCELLED, "the communicator was destroyed with this still in flight");
}

cot_status gpu_status(gpu_endpoint *gpu) {
  TRY(check_open(gpu));
  return endpoint_status(gpu->control);
}

static void report(gpu_endpoint *gpu, cot_status status, failure_facts facts, const text *message) {
  failure cause = {.status = status, .facts = facts};
  memcpy(cause.message, message->chars, sizeof cause.message);
  endpoint_fail(gpu->control, &cause);
}

static failure_facts own_doing(const gpu_endpoint *gpu, cot_cause cause) {
  return (failure_facts){cause, gpu->rank, COT_NO_RANK, 0};
}

cot_status gpu_fail(gpu_endpoint *gpu, cot_status status) {
  failure own;
  failure_capture(&own, status);
  text message = {0};
  bool leaving = atomic_load(&gpu->closing);
  if (leaving) {
    text_append(&message, "rank %d has left, with work still in flight", gpu->rank);
  } else {
    text_append(&message, "on rank %d: %s", gpu->rank, own.message);
  }
  report(gpu, leaving ? COT_PEER_LOST : status, leaving ? own_doing(gpu, COT_CAUSE_LEFT) : own.facts,
         &message);
  bell_ring(&gpu->changed);
  TRY(gpu_status(gpu));
  return failure_raise(&own);
}

static void gpu_drop(gpu_endpoint *gpu) {
  if (!reference_drop(&gpu->references)) return;
  gpu->control->backend->release(gpu->control, false);
  free(gpu->tallies);
  free(gpu);
}

static void close_library(void *context) {
  gpu_endpoint *gpu = context;
  cot_device *device = gpu->device;
  // The thread that queued the last message may still hold the lock.
  pthread_mutex_lock(&gpu->order_lock);
  pthread_mutex_unlock(&gpu->order_lock);
  cot_stream_destroy(gpu->carrier);
  if (cuda_enter(device) == COT_OK) {
    gpu->library->close(gpu);
    IGNORE(cuda_leave(COT_OK));
  }
  mark_release(gpu->last);
  if (gpu->queue) cuda_queue_ops.close(device, gpu->queue);
  // A kernel that would not stop may still be using these, and freeing them would wait for it.
  if (gpu->on_device.base && !gpu->stuck) cuda_free(device, COT_SPACE_DEVICE, gpu->on_device.base);
  if (gpu->pinned.base && !gpu->stuck) cuda_free(device, COT_SPACE_PINNED, gpu->pinned.base);
  for (size_t i = 0; i < gpu->for_graphs.count && !gpu->stuck; i++)
    cuda_free(device, COT_SPACE_DEVICE, gpu->for_graphs.items[i]);
  free(gpu->for_graphs.items);
  gpu_drop(gpu);
}

bool gpu_try_use(gpu_endpoint *gpu) {
  size_t users = atomic_load(&gpu->users);
  while (users && !atomic_compare_exchange_weak(&gpu->users, &users, users + 1)) continue;
  return users;
}

cot_status gpu_begin_use(gpu_endpoint *gpu) {
  TRY(check_open(gpu));
  return gpu_try_use(gpu) ? COT_OK : check_open(gpu);
}

void gpu_end_use(gpu_endpoint *gpu) {
  if (atomic_fetch_sub(&gpu->users, 1) == 1) chore_start(close_library, gpu);
}

void gpu_interrupt(endpoint *self) {
  gpu_endpoint *gpu = gpu_of(self);
  atomic_store(&gpu->closing, true);
  gpu->control->backend->interrupt(gpu->control);
}

static bell *outcome_unknown(void *context) {
  gpu_endpoint *gpu = context;
  return atomic_load(&gpu->launched) && endpoint_status(gpu->control) == COT_OK ? &gpu->changed : NULL;
}

void gpu_leave(endpoint *self) {
  gpu_endpoint *gpu = gpu_of(self);
  // A caller that has waited for its own CUDA stream is ahead of the watchers. At its next look each of them
  // either finds its work finished or fails the group.
  IGNORE(
      wait_until(&(wait_kind){.pending = outcome_unknown, .idle = true}, gpu, (wait_limits){.timeout = 1}));
  // Peers take a rank that has left without a failure to have done its part.
  text message = {0};
  text_append(&message, "rank %d has left, with calls still queued", gpu->rank);
  if (atomic_load(&gpu->launched)) report(gpu, COT_PEER_LOST, own_doing(gpu, COT_CAUSE_LEFT), &message);
  gpu->control->backend->leave(gpu->control);
  gpu_end_use(gpu);
}

void gpu_release(endpoint *self, bool inherited) {
  gpu_endpoint *gpu = gpu_of(self);
  // A forked child may not call CUDA.
  if (inherited) {
    gpu->control->backend->release(gpu->control, true);
  } else {
    gpu_drop(gpu);
  }
}

static cot_status open_library(gpu_endpoint *gpu, const join_params *params) {
  gpu->tallies = calloc(4 * (size_t)gpu->size, sizeof *gpu->tallies);
  if (!gpu->tallies) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  TRY(cuda_queue_ops.open(gpu->device, &gpu->queue));
  TRY(cuda_enter(gpu->device));
  TRY(cuda_leave(gpu->library->open(gpu, params)));
  return gpu_conclude(gpu, NULL, NULL, 0);
}

static void cancel_set_up(void *context) {
  gpu_endpoint *gpu = context;
  text message = {0};
  text_append(&message, "set-up: rank %d was cancelled by its token", gpu->rank);
  report(gpu, COT_CANCELLED, own_doing(gpu, COT_CAUSE_GAVE_UP), &message);
}

cot_status gpu_join(const gpu_library *library, const join_params *params, endpoint **out) {
  endpoint *control = params->control;
  gpu_endpoint *gpu = calloc(1, library->endpoint_bytes);
  if (!gpu) {
    endpoint_close(control);
    return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  }
  *gpu = (gpu_endpoint){
      .base = {library->backend, control->calls, control->crowded, params->limits.timeout, .host = control},
      .library = library,
      .control = control,
      .device = params->device,
      .rank = params->rank,
      .size = params->size,
      .scope = gpu,
      .on_device.space = COT_SPACE_DEVICE,
      .pinned.space = COT_SPACE_PINNED,
      .users = 1,
      .references = 2,
      .order_lock = PTHREAD_MUTEX_INITIALIZER};
  cancel_listener on_cancel;
  cancel_listen(&on_cancel, (cot_cancel *)params->cancel, cancel_set_up, gpu);
  cot_status status = open_library(gpu, params);
  cancel_unlisten(&on_cancel);
  if (status == COT_OK) {
    *out = &gpu->base;
    return COT_OK;
  }
  failure first;
  failure_capture(&first, gpu_fail(gpu, status));
  gpu_interrupt(&gpu->base);
  gpu_leave(&gpu->base);
  gpu_drop(gpu);
  return failure_raise(&first);
}

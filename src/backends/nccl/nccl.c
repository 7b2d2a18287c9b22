// The backend's table of functions, and the carrying of large messages.
#include "backends/nccl/nccl.h"

#include "backends/nccl/collectives.h"
#include "backends/nccl/life.h"
#include "backends/nccl/memory.h"

static cot_status probe(uint64_t *abilities) {
  int gpus;
  TRY(cot_device_cuda_count(&gpus));
  TRY(nccl_load());
  if (nccl.version >= NCCL_WITH_DEVICE_COMM) *abilities |= COT_ABILITY_DEVICE_COMM;
  return COT_OK;
}

static void describe(cot_fact_callback *callback, void *context) {
  text found = {0};
  if (nccl_load() == COT_OK) {
    text_append(&found, "%s is version %d.%d.%d, %s device communicators", library_path(nccl.library),
                nccl.version / 10000, nccl.version / 100 % 100, nccl.version % 100,
                nccl.version >= NCCL_WITH_DEVICE_COMM ? "with" : "without");
  }
  gpu_describe("backend nccl", &found, callback, context);
}

static cot_status health(gpu_endpoint *gpu) { return session_health(&nccl_of(gpu)->collectives); }

static cot_status check_message(void *waiter) {
  TRY(gpu_check_waiter(waiter));
  return session_health(&nccl_of(((gpu_waiter *)waiter)->gpu)->messages);
}

static cot_status move_message(nccl_endpoint *self, const transfer *request, mark **end) {
  gpu_endpoint *gpu = &self->gpu;
  nccl_session *session = &self->messages;
  if (!self->message_queue) TRY(cuda_queue_ops.open(gpu->device, &self->message_queue));
  cu_stream queue = self->message_queue;
  int peer = request->peer;
  TRY(session_enter(session, gpu));
  atomic_store(&session->in_flight, true);
  nccl_result result =
      request->direction == COT_SEND
          ? nccl.ncclSend(request->buffer, request->bytes, NCCL_U8, peer, session->handle, queue)
          : nccl.ncclRecv(request->buffer, request->bytes, NCCL_U8, peer, session->handle, queue);
  TRY(session_leave(session, session_finish(session, gpu, peer, result, "move a message")));
  TRY(mark_record(gpu->device, queue, end));
  gpu_waiter waiter = {.gpu = gpu, .needed = peer};
  TRY(mark_wait(*end, (poll_limits){check_message, &waiter, 0, &gpu->base.timeout}));
  atomic_store(&session->in_flight, false);
  return gpu_status(gpu);
}

static cot_status carry(gpu_endpoint *gpu, const transfer *request) {
  mark *end = NULL;
  cot_status status = move_message(nccl_of(gpu), request, &end);
  if (status != COT_OK) {
    status = gpu_fail(gpu, status);
    session_abort(&nccl_of(gpu)->messages, NULL);
    if (end) mark_wait_briefly(end);
  }
  mark_release(end);
  return status;
}

static cot_status join(const join_params *params, endpoint **out) {
  static const gpu_library library = {.backend = &nccl_backend,
                                      .endpoint_bytes = sizeof(nccl_endpoint),
                                      .open = nccl_open,
                                      .launch = nccl_launch,
                                      .close = nccl_close,
                                      .captures = true,
                                      .split = nccl_split,
                                      .health = health,
                                      .halt = nccl_halt,
                                      .carry = carry};
  return gpu_join(&library, params, out);
}

static cot_status refuse_access(endpoint *self, const remote_access *access) {
  (void)self, (void)access;
  return FAIL(COT_UNSUPPORTED, "the nccl backend has no one-sided access; the nvshmem backend has");
}

static cot_status locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                         void **out) {
  (void)name, (void)memory, (void)bytes, (void)rank, (void)out;
  return refuse_access(self, NULL);
}

const backend nccl_backend = {
    .name = "nccl",
    .abilities = COT_ABILITY_DEVICE_MEMORY | COT_ABILITY_SYMMETRIC_MEMORY | COT_ABILITY_SHRINK |
                 COT_ABILITY_SEND_RECV | COT_ABILITY_MANY_HOSTS,
    .probe = probe,
    .describe = describe,
    .join = join,
    .admit = nccl_admit,
    .alloc = nccl_alloc,
    .free = nccl_free,
    .locate = locate,
    .access = refuse_access,
    .admit_access = refuse_access,
    GPU_BACKEND_ENTRIES,
};

// Puts, gets and signals.
#include "backends/gpu/regions.h"
#include "backends/nvshmem/nvshmem.h"
#include "device/stream.h"

static cot_status check_symmetric(const gpu_endpoint *gpu, const char *name, const void *memory,
                                  size_t bytes) {
  if (regions_place(gpu, memory, bytes)) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "%s does not lie within symmetric memory from cot_alloc", name);
}

cot_status shmem_locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                        void **out) {
  gpu_endpoint *gpu = gpu_of(self);
  TRY(check_symmetric(gpu, name, memory, bytes));
  // It only reads a table that is constant once NVSHMEM has started.
  *out = shmem.nvshmem_ptr(memory, shmem_of(gpu)->pes[rank]);
  return COT_OK;
}

static const char *local_buffer(const remote_access *access) {
  return access->kind == ACCESS_PUT ? access->src : access->dst;
}

static const char *remote_buffer(const remote_access *access) {
  return access->kind == ACCESS_PUT ? access->dst : access->src;
}

cot_status shmem_admit_access(endpoint *self, const remote_access *access) {
  gpu_endpoint *gpu = gpu_of(self);
  if (access->signal) TRY(check_symmetric(gpu, "signal", access->signal, sizeof *access->signal));
  if (access->bytes == 0) return COT_OK;
  void *mapped;
  TRY(shmem_locate(self, access->kind == ACCESS_PUT ? "dst" : "src", remote_buffer(access), access->bytes,
                   access->peer, &mapped));
  if (mapped || regions_place(gpu, local_buffer(access), access->bytes)) return COT_OK;
  return FAIL(COT_UNSUPPORTED,
              "rank %d is beyond this GPU's reach, so NVSHMEM needs the local buffer to be symmetric too",
              access->peer);
}

static cot_status launch_access(shmem_endpoint *self, const remote_access *access, cu_stream queue) {
  static const int comparisons[] = {[COT_EQ] = SHMEM_EQ, [COT_NE] = SHMEM_NE, [COT_LT] = SHMEM_LT,
                                    [COT_LE] = SHMEM_LE, [COT_GT] = SHMEM_GT, [COT_GE] = SHMEM_GE};
  if (access->kind == ACCESS_QUIET) shmem.nvshmemx_quiet_on_stream(queue);
  if (access->kind == ACCESS_WAIT)
    shmem.nvshmemx_signal_wait_until_on_stream(access->signal, comparisons[access->comparison], access->value,
                                               queue);
  if (access->kind == ACCESS_QUIET || access->kind == ACCESS_WAIT) return COT_OK;

  int pe = self->pes[access->peer];
  int op = access->op == COT_SIGNAL_SET ? SHMEM_SET : SHMEM_ADD;
  bool puts = access->kind == ACCESS_PUT;
  bool native = access->bytes && regions_place(&self->gpu, local_buffer(access), access->bytes);
  // A signal also vouches for this rank's earlier puts.
  if (access->signal) shmem.nvshmemx_quiet_on_stream(queue);
  if (native && access->signal) {
    shmem.nvshmemx_putmem_signal_on_stream(access->dst, access->src, access->bytes, access->signal,
                                           access->value, op, pe, queue);
    return COT_OK;
  }
  if (native) {
    (puts ? shmem.nvshmemx_putmem_on_stream : shmem.nvshmemx_getmem_on_stream)(access->dst, access->src,
                                                                               access->bytes, pe, queue);
  } else if (access->bytes) {
    char *mapped = shmem.nvshmem_ptr(remote_buffer(access), pe);
    TRY(cuda_launch_copy(queue, puts ? mapped : access->dst, puts ? access->src : mapped, access->bytes));
  }
  if (access->signal) shmem.nvshmemx_signal_op_on_stream(access->signal, access->value, op, pe, queue);
  return COT_OK;
}

typedef struct {
  cot_device *device;
  const remote_access *access;
} signal_watch;

static cot_status poll_signal(void *subject, bool *done) {
  const signal_watch *watch = subject;
  uint64_t seen;
  TRY(cuda_move(watch->device, &seen, watch->access->signal, sizeof seen));
  *done = access_satisfied(watch->access, seen);
  return COT_OK;
}

// A wait on the GPU would hold up other threads' calls, and ends the process in a limited world.
static cot_status wait_on_host(gpu_endpoint *gpu, const remote_access *access, cot_stream *stream) {
  TRY(gpu_settle_stream(stream));
  gpu_waiter waiter = {.gpu = gpu, .needed = access->peer};
  return poll_until(poll_signal, &(signal_watch){gpu->device, access}, "a signal has not come",
                    gpu_limits(&waiter, 0));
}

static cot_status perform(gpu_endpoint *gpu, const remote_access *access) {
  cot_stream *stream = gpu_own_stream(gpu, access->stream);
  bool waits = access->kind == ACCESS_WAIT, captured = false;
  if (stream) TRY(stream_capturing(stream, &captured));
  if (captured) return FAIL(COT_UNSUPPORTED, "the nvshmem backend cannot be captured in a CUDA graph");
  if (waits && (!stream || world.limited)) return wait_on_host(gpu, access, stream);
  // The driver copies pageable memory before it returns, and would wait unwatched for what is queued.
  if (access->bytes && !cuda_reaches(gpu->device, local_buffer(access))) TRY(gpu_settle_stream(stream));
  void *queue = stream ? stream_native(stream) : shmem_of(gpu)->access_queue;
  TRY(shmem_lock(gpu));
  cot_status status = launch_access(shmem_of(gpu), access, queue);
  pthread_mutex_unlock(&world.lock);
  gpu_flight flight = {.gpu = gpu, .needed = waits ? access->peer : GPU_ALL_RANKS};
  if (waits) {
    cot_comparison comparison = access->comparison;
    flight.signal = access->signal;
    flight.release = access->value + (comparison == COT_NE || comparison == COT_GT) - (comparison == COT_LT);
  }
  cot_status marked = mark_record(gpu->device, queue, &flight.end);
  return gpu_see_through(flight, marked == COT_OK ? status : marked, stream);
}

cot_status shmem_access(endpoint *self, const remote_access *access) {
  gpu_endpoint *gpu = gpu_of(self);
  TRY(shmem_admit_access(self, access));
  TRY(gpu_status(gpu));
  cot_status status = cuda_enter(gpu->device);
  if (status == COT_OK) status = cuda_leave(perform(gpu, access));
  return status == COT_OK ? COT_OK : gpu_fail(gpu, status);
}

// The public one-sided calls: each fills in one descriptor, which is checked and then run or queued.
#include <coterie/one_sided.h>

#include "comm/check.h"
#include "comm/ordering.h"
#include "device/stream.h"

typedef struct {
  cot_comm *comm;
  remote_access access;
} queued_access;

static cot_status run_queued(void *arguments, const failure *earlier) {
  queued_access *queued = arguments;
  cot_comm *comm = queued->comm;
  cot_status status = ordering_enter(comm, earlier, "a one-sided call");
  if (status == COT_OK) status = comm->endpoint->backend->access(comm->endpoint, &queued->access);
  ordering_exit(comm);
  comm_release(comm);
  return status;
}

static cot_status enqueue(cot_comm *comm, const remote_access *access, cot_stream *stream) {
  endpoint *self = comm->endpoint;
  bool puts = access->kind == ACCESS_PUT;
  void *address = NULL;
  if (comm->gpu) TRY(self->backend->admit_access(self, access));
  if (access->bytes)
    TRY(self->backend->locate(self, puts ? "dst" : "src", puts ? access->dst : access->src, access->bytes,
                              comm->rank, &address));
  if (access->signal)
    TRY(self->backend->locate(self, "signal", access->signal, sizeof(uint64_t), comm->rank, &address));
  reference_add(&comm->references);
  queued_access queued = {comm, *access};
  queued.access.stream = stream;
  cot_status status = stream_enqueue(stream, run_queued, &queued, sizeof queued);
  if (status != COT_OK) comm_release(comm);
  return status;
}

static inline cot_status submit(cot_comm *comm, const remote_access *access, cot_stream *stream) {
  return stream ? enqueue(comm, access, stream) : comm->endpoint->backend->access(comm->endpoint, access);
}

ALWAYS_INLINE cot_status check_copy(const cot_comm *comm, remote_access *access, size_t count,
                                    cot_dtype dtype) {
  TRY(comm_check(comm));
  TRY(check_rank(comm, access->kind == ACCESS_PUT ? "target" : "source", access->peer));
  TRY(check_dtype(dtype));
  TRY(check_count(count, dtype, 1, &access->bytes));
  TRY(check_buffer("src", (extent){(uintptr_t)access->src, access->bytes}, dtype));
  return check_buffer("dst", (extent){(uintptr_t)access->dst, access->bytes}, dtype);
}

static inline cot_status check_signal(const uint64_t *signal) {
  return check_buffer("signal", (extent){(uintptr_t)signal, sizeof *signal}, COT_U64);
}

cot_status cot_put(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype, int target,
                   cot_stream *stream) {
  remote_access access = {.kind = ACCESS_PUT, .peer = target, .src = src, .dst = dst};
  TRY(check_copy(comm, &access, count, dtype));
  return submit(comm, &access, stream);
}

cot_status cot_get(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype, int source,
                   cot_stream *stream) {
  remote_access access = {.kind = ACCESS_GET, .peer = source, .src = src, .dst = dst};
  TRY(check_copy(comm, &access, count, dtype));
  return submit(comm, &access, stream);
}

cot_status cot_put_signal(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype,
                          uint64_t *signal, cot_signal_op op, uint64_t value, int target,
                          cot_stream *stream) {
  remote_access access = {
      .kind = ACCESS_PUT, .peer = target, .src = src, .dst = dst, .value = value, .op = op};
  access.signal = signal;
  TRY(check_copy(comm, &access, count, dtype));
  TRY(check_signal(signal));
  if (UNLIKELY((unsigned)op > COT_SIGNAL_ADD))
    return FAIL(COT_INVALID_ARGUMENT, "op %d is not a cot_signal_op", (int)op);
  return submit(comm, &access, stream);
}

cot_status cot_signal(cot_comm *comm, uint64_t *signal, cot_signal_op op, uint64_t value, int target,
                      cot_stream *stream) {
  return cot_put_signal(comm, NULL, NULL, 0, COT_U8, signal, op, value, target, stream);
}

cot_status cot_signal_wait(cot_comm *comm, const uint64_t *signal, cot_comparison comparison, uint64_t value,
                           int source, cot_stream *stream) {
  TRY(comm_check(comm));
  TRY(check_signal(signal));
  if (source != COT_ANY_RANK) TRY(check_rank(comm, "source", source));
  if (UNLIKELY((unsigned)comparison > COT_GE))
    return FAIL(COT_INVALID_ARGUMENT, "comparison %d is not a cot_comparison", (int)comparison);
  remote_access access = {.kind = ACCESS_WAIT,
                          .peer = source,
                          .signal = (uint64_t *)signal,
                          .value = value,
                          .comparison = comparison};
  return submit(comm, &access, stream);
}

cot_status cot_quiet(cot_comm *comm, cot_stream *stream) {
  TRY(comm_check(comm));
  return submit(comm, &(remote_access){.kind = ACCESS_QUIET}, stream);
}

cot_status cot_peer_address(cot_comm *comm, const void *memory, int rank, void **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(comm_check(comm));
  TRY(check_rank(comm, "rank", rank));
  return comm->endpoint->backend->locate(comm->endpoint, "memory", memory, 0, rank, out);
}

#include "backends/gpu/flight.h"

#include "base/clock.h"
#include "base/reference.h"
#include "device/chore.h"
#include "device/stream.h"

// A peer may end as soon as its own part is done, which is a moment before ours is.
enum { GRACE_NANOSECONDS = 200000000, HALT_SECONDS = 10 };

static cot_status check_peers(const gpu_endpoint *gpu, int needed) {
  endpoint *control = gpu->control;
  if (needed == COT_NO_RANK) return COT_OK;
  if (needed >= 0) return endpoint_check_rank(control, 0, needed);
  int departed = 0;
  for (int rank = 0; rank < gpu->size; rank++) {
    if (rank == gpu->rank || endpoint_check_rank(control, 0, rank) == COT_OK) continue;
    if (failure_last_facts().cause != COT_CAUSE_LEFT) return COT_PEER_LOST;
    if (++departed == gpu->size - 1 && needed == COT_ANY_RANK) return COT_PEER_LOST;
  }
  return COT_OK;
}

static cot_status check_health(gpu_endpoint *gpu) {
  TRY(endpoint_status(gpu->control));
  if (!gpu->library->health) return COT_OK;
  TRY(cuda_enter(gpu->device));
  return cuda_leave(gpu->library->health(gpu));
}

cot_status gpu_check_waiter(void *waiter) {
  gpu_waiter *self = waiter;
  TRY(gpu_status(self->gpu));
  TRY(check_health(self->gpu));
  cot_status status = check_peers(self->gpu, self->needed);
  if (status == COT_OK) return COT_OK;
  int64_t now = clock_nanoseconds();
  if (!self->lost_since) self->lost_since = now;
  return now - self->lost_since < GRACE_NANOSECONDS ? COT_OK : status;
}

static void halt(void *context) {
  gpu_endpoint *gpu = context;
  if (cuda_enter(gpu->device) == COT_OK) {
    gpu->library->halt(gpu);
    IGNORE(cuda_leave(COT_OK));
  }
  atomic_store(&gpu->halted, true);
  bell_ring(&gpu->changed);
  gpu_end_use(gpu);
}

static bell *not_halted(void *context) {
  gpu_endpoint *gpu = context;
  return atomic_load(&gpu->halted) ? NULL : &gpu->changed;
}

cot_status gpu_stop(gpu_endpoint *gpu, cot_status status) {
  // The group fails first: a kernel that is told to stop may hand its peers anything.
  failure first;
  failure_capture(&first, gpu_fail(gpu, status));
  if (gpu->library->halt && !atomic_exchange(&gpu->halting, true)) {
    reference_add(&gpu->users);
    chore_start(halt, gpu);
  }
  return failure_raise(&first);
}

static cot_status give_up(const gpu_flight *flight, cot_status status) {
  gpu_endpoint *gpu = flight->gpu;
  failure first;
  failure_capture(&first, gpu_stop(gpu, status));
  // NCCL stops its kernels at once, but returns only when its graphs have been destroyed.
  if (gpu->library->halt && !atomic_load(&gpu->stuck) && !atomic_load(&gpu->captured))
    IGNORE(wait_until(&(wait_kind){.pending = not_halted, .idle = true}, gpu,
                      (wait_limits){.timeout = HALT_SECONDS}));
  if (flight->signal)
    IGNORE(cuda_move(gpu->device, flight->signal, &flight->release, sizeof flight->release));
  if (flight->end && !atomic_load(&gpu->stuck) && !mark_wait_briefly(flight->end))
    atomic_store(&gpu->stuck, true);
  return failure_raise(&first);
}

// Work that has finished counts, even if the communicator is being destroyed.
static cot_status await(const gpu_flight *flight) {
  gpu_waiter waiter = {.gpu = flight->gpu, .needed = flight->needed};
  TRY(cuda_enter(flight->gpu->device));
  cot_status status = mark_wait(flight->end, gpu_limits(&waiter, flight->timeout));
  return cuda_leave(status == COT_OK ? check_health(flight->gpu) : status);
}

static cot_status land(const gpu_flight *flight, cot_status status) {
  if (status == COT_OK) status = await(flight);
  if (status != COT_OK) status = give_up(flight, status);
  mark_release(flight->end);
  return status;
}

static cot_status watch(void *arguments, const failure *earlier) {
  const gpu_flight *flight = arguments;
  cot_status status = land(
      flight, earlier ? FAIL(earlier->status, "a call's stream had failed: %s", earlier->message) : COT_OK);
  atomic_fetch_sub(&flight->gpu->launched, 1);
  if (atomic_load(&flight->gpu->closing)) bell_ring(&flight->gpu->changed);
  gpu_end_use(flight->gpu);
  return status;
}

cot_status gpu_see_through(gpu_flight flight, cot_status launch, cot_stream *stream) {
  if (launch != COT_OK || !stream) return land(&flight, launch);
  gpu_endpoint *gpu = flight.gpu;
  reference_add(&gpu->users);
  atomic_fetch_add(&gpu->launched, 1);
  cot_status status = stream_watch(stream, watch, &flight, sizeof flight);
  if (status == COT_OK) return COT_OK;
  atomic_fetch_sub(&gpu->launched, 1);
  gpu_end_use(gpu);
  return land(&flight, status);
}

cot_status gpu_settle(gpu_endpoint *gpu) {
  if (!gpu->last) return COT_OK;
  return gpu_see_through((gpu_flight){gpu, GPU_ALL_RANKS, gpu->call_timeout, mark_retain(gpu->last), NULL, 0},
                         COT_OK, NULL);
}

cot_status gpu_settle_stream(cot_stream *stream) {
  const failure *earlier = stream ? stream_settle(stream) : NULL;
  return earlier ? failure_raise(earlier) : COT_OK;
}

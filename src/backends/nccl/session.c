#include "backends/nccl/session.h"

typedef struct {
  nccl_handle handle;
  const char *what;
} pending_call;

static cot_status poll_call(void *subject, bool *done) {
  const pending_call *call = subject;
  nccl_result state = NCCL_OK;
  TRY(nccl_check(nccl.ncclCommGetAsyncError(call->handle, &state), call->what));
  *done = state != NCCL_IN_PROGRESS;
  return nccl_check(state, call->what);
}

// Success may mean only that the call has begun, as it does for set-up, a split and a window.
static cot_status await(nccl_session *session, nccl_result result, const char *what, poll_limits limits) {
  cot_status status = nccl_check(result, what);
  if (status == COT_OK)
    status =
        poll_until(poll_call, &(pending_call){session->handle, what}, "NCCL is still in progress", limits);
  session->unsettled |= status != COT_OK;
  return status;
}

cot_status session_enter(nccl_session *session, gpu_endpoint *gpu) {
  pthread_mutex_lock(&session->lock);
  atomic_fetch_add(&session->turns, 1);
  // A session is only ever aborted after a failure.
  cot_status status = gpu_status(gpu);
  return status == COT_OK ? COT_OK : session_leave(session, status);
}

bool session_enter_idle(nccl_session *session) {
  if (pthread_mutex_trylock(&session->lock) != 0) return false;
  atomic_fetch_add(&session->turns, 1);
  nccl_result state = NCCL_OK;
  bool idle = session->handle && !session->unsettled && !atomic_load(&session->in_flight) &&
              nccl.ncclCommGetAsyncError(session->handle, &state) == NCCL_OK && state == NCCL_OK;
  if (!idle) IGNORE(session_leave(session, COT_OK));
  return idle;
}

cot_status session_leave(nccl_session *session, cot_status status) {
  atomic_fetch_add(&session->turns, 1);
  pthread_mutex_unlock(&session->lock);
  return status;
}

cot_status session_finish(nccl_session *session, gpu_endpoint *gpu, int needed, nccl_result result,
                          const char *what) {
  gpu_waiter waiter = {.gpu = gpu, .needed = needed};
  return await(session, result, what, gpu_limits(&waiter, needed == GPU_ALL_RANKS ? gpu->call_timeout : 0));
}

cot_status session_finish_child(nccl_session *session, gpu_endpoint *gpu, nccl_result result,
                                const char *what, nccl_handle *out) {
  TRY(session_finish(session, gpu, GPU_ALL_RANKS, result, what));
  *out = session->child;
  session->child = NULL;
  return COT_OK;
}

cot_status session_open(nccl_session *session, gpu_endpoint *gpu, nccl_config config) {
  nccl_id id = {{0}};
  if (gpu->rank == 0) TRY(nccl_check(nccl.ncclGetUniqueId(&id), "make a unique id"));
  TRY(gpu_share(gpu, &id, sizeof id));
  TRY(session_enter(session, gpu));
  nccl_result result = nccl.ncclCommInitRankConfig(&session->handle, gpu->size, id, gpu->rank, &config);
  return session_leave(session, session_finish(session, gpu, GPU_ALL_RANKS, result, "set up"));
}

cot_status session_health(nccl_session *session) {
  nccl_result state = NCCL_OK;
  if (pthread_mutex_trylock(&session->lock) != 0) return COT_OK;
  if (session->handle) nccl.ncclCommGetAsyncError(session->handle, &state);
  pthread_mutex_unlock(&session->lock);
  return nccl_check(state, "go on");
}

bool session_close(nccl_session *session, gpu_endpoint *gpu) {
  enum { FLUSH_SECONDS = 10 };
  if (!session->handle) return true;
  if (session->unsettled || endpoint_status(&gpu->base) != COT_OK) return false;
  if (await(session, nccl.ncclCommFinalize(session->handle), "finish",
            (poll_limits){.timeout = FLUSH_SECONDS}) != COT_OK)
    return false;
  nccl.ncclCommDestroy(session->handle);
  session->handle = NULL;
  return true;
}

// An abort would free the communicator under a thread that is in it. ncclCommRevoke is no better: it closes
// the sockets and memory that the thread may be using, and then lowers the abort flag again.
void session_abort(nccl_session *session, nccl_session *owner) {
  if (pthread_mutex_trylock(&session->lock) != 0) {
    if (owner) session_abort(owner, NULL);
    pthread_mutex_lock(&session->lock);
  }
  nccl_handle handle = session->handle;
  session->handle = NULL;
  pthread_mutex_unlock(&session->lock);
  if (!handle) return;
  nccl.ncclCommAbort(handle);
  if (session->child) nccl.ncclCommAbort(session->child);
}

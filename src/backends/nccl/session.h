// One of NCCL's communicators. Callers make the GPU's context current.
//
// On a non-blocking one, NCCL starts a thread for each call, which must be polled to its end before the next.
// On a blocking one a call may wait for a peer, and only another thread can end that; see watchdog.h.
#pragma once

#include "backends/gpu/flight.h"
#include "backends/nccl/api.h"

typedef struct {
  pthread_mutex_t lock;    // NCCL allows one thread in a communicator, and none while it is aborted
  nccl_handle handle;      // NULL before it is opened and after it is closed
  nccl_handle child;       // NCCL may write the result of a split here until `handle` is aborted
  bool unsettled;          // a call failed, or was given up while in progress
  atomic_bool in_flight;   // its user says that a kernel may be running
  _Atomic uint64_t turns;  // odd between session_enter and session_leave
} nccl_session;

// These bracket calls on `handle`. The first fails instead if the endpoint has. The second returns `status`.
cot_status session_enter(nccl_session *session, gpu_endpoint *gpu);
cot_status session_leave(nccl_session *session, cot_status status);

// A session_enter that never waits, and ignores the endpoint's failure. Returns false, not having entered,
// unless the communicator is idle and healthy, as it must be for a split or a shrink.
bool session_enter_idle(nccl_session *session);

// Waits for the call that has just given `result`. Only then is its work on the stream. `needed` is as in a
// gpu_waiter.
cot_status session_finish(nccl_session *session, gpu_endpoint *gpu, int needed, nccl_result result,
                          const char *what);

// session_finish for a split or a shrink into `session->child`, which it then moves to `*out`.
cot_status session_finish_child(nccl_session *session, gpu_endpoint *gpu, nccl_result result,
                                const char *what, nccl_handle *out);

// Makes one of all the endpoint's ranks, from a new id.
cot_status session_open(nccl_session *session, gpu_endpoint *gpu, nccl_config config);

// Its asynchronous error, unless another thread is in it, which is then about to hear of any.
cot_status session_health(nccl_session *session);

// Flushes and frees it, and returns true; or returns false if it has to be aborted. May block.
bool session_close(nccl_session *session, gpu_endpoint *gpu);

// Makes its kernels give up, and frees it. Aborting `owner`, which is NULL or shares its resources, is how a
// thread is got out of it first. May block.
void session_abort(nccl_session *session, nccl_session *owner);

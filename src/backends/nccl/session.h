// One of NCCL's communicators, in its non-blocking mode: any call may answer "in progress", and must then be
// polled to its end before the next. Callers make the GPU's context current, and serialise.
#pragma once

#include "backends/gpu/gpu.h"
#include "backends/nccl/api.h"

typedef struct {
  nccl_handle handle;  // NULL before it is opened and after it is closed
  bool unsettled;      // a call failed, or was given up while in progress
} nccl_session;

// `needed` is as in a gpu_vigil.
cot_status session_open(nccl_session *session, gpu_endpoint *gpu, int needed, const void *id, int size,
                        int rank);

// Waits for the call that has just given `result`. Only then is its work on the stream.
cot_status session_finish(nccl_session *session, gpu_endpoint *gpu, int needed, nccl_result result,
                          const char *what);

// Makes its kernels give up, and frees it. May block.
void session_abort(nccl_session *session);

// Flushes and frees it if all is well, and otherwise aborts it. May block.
void session_close(nccl_session *session, gpu_endpoint *gpu);

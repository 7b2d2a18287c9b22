// The part of CUDA's driver API that is used, under the symbols' own versioned names. tests/gpu/abi.c
// compares all of it with cuda.h.
#pragma once

#include "base/library.h"

typedef unsigned cu_result;
typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUevent_st *cu_event;
typedef struct CUstream_st *cu_stream;

enum {
  CU_OK = 0,
  CU_OUT_OF_MEMORY = 2,
  CU_NOT_READY = 600,
  CU_COMPUTE_MAJOR = 75,
  CU_HAS_MULTICAST = 132,
  CU_MEMORY_TYPE = 2,
  CU_IS_MANAGED = 8,
  CU_ORDINAL = 9,
  CU_RANGE_START = 11,
  CU_RANGE_SIZE = 12,
  CU_DEVICE_MEMORY = 2,
  CU_RELAXED = 2,
  CU_NON_BLOCKING = 1,
  CU_NO_TIMING = 2,
  CU_PORTABLE = 1,
};

#define CU_LEGACY_STREAM ((cu_stream)1)
#define CU_PER_THREAD_STREAM ((cu_stream)2)

// clang-format off
#define CUDA_FUNCTIONS(X)                                                       \
  X(cu_result, cuInit, (unsigned))                                              \
  X(cu_result, cuDriverGetVersion, (int *))                                     \
  X(cu_result, cuGetErrorName, (cu_result, const char **))                      \
  X(cu_result, cuDeviceGetCount, (int *))                                       \
  X(cu_result, cuDeviceGet, (int *, int))                                       \
  X(cu_result, cuDeviceGetName, (char *, int, int))                             \
  X(cu_result, cuDeviceGetAttribute, (int *, unsigned, int))                    \
  X(cu_result, cuDevicePrimaryCtxRetain, (cu_context *, int))                   \
  X(cu_result, cuCtxGetCurrent, (cu_context *))                                 \
  X(cu_result, cuCtxSetCurrent, (cu_context))                                   \
  X(cu_result, cuThreadExchangeStreamCaptureMode, (unsigned *))                 \
  X(cu_result, cuCtxPushCurrent_v2, (cu_context))                               \
  X(cu_result, cuCtxPopCurrent_v2, (cu_context *))                              \
  X(cu_result, cuMemAlloc_v2, (cu_address *, size_t))                           \
  X(cu_result, cuMemFree_v2, (cu_address))                                      \
  X(cu_result, cuMemHostAlloc, (void **, size_t, unsigned))                     \
  X(cu_result, cuMemFreeHost, (void *))                                         \
  X(cu_result, cuMemGetInfo_v2, (size_t *, size_t *))                           \
  X(cu_result, cuPointerGetAttributes, (unsigned, unsigned *, void **, cu_address)) \
  X(cu_result, cuMemcpyAsync, (cu_address, cu_address, size_t, cu_stream))      \
  X(cu_result, cuMemsetD8Async, (cu_address, unsigned char, size_t, cu_stream)) \
  X(cu_result, cuStreamCreate, (cu_stream *, unsigned))                         \
  X(cu_result, cuStreamDestroy_v2, (cu_stream))                                 \
  X(cu_result, cuStreamGetCtx, (cu_stream, cu_context *))                       \
  X(cu_result, cuStreamIsCapturing, (cu_stream, unsigned *))                    \
  X(cu_result, cuStreamWaitEvent, (cu_stream, cu_event, unsigned))              \
  X(cu_result, cuEventCreate, (cu_event *, unsigned))                           \
  X(cu_result, cuEventRecord, (cu_event, cu_stream))                            \
  X(cu_result, cuEventQuery, (cu_event))
// clang-format on

typedef struct {
  CUDA_FUNCTIONS(LIBRARY_FIELD)
  void *library;
  int count;  // of GPUs
} cuda_api;

// Filled in by cuda_load, which tries only once, and fails in a child of the process that has.
extern cuda_api cuda;
cot_status cuda_load(void);

// COT_OK, or "cannot <what>: <the result's name>".
cot_status cuda_check(cu_result result, const char *what);

// The part of NCCL's API that is used. tests/gpu/abi.c compares all of it with nccl.h.
#pragma once

#include <limits.h>

#include "device/cuda/api.h"

typedef unsigned nccl_result;
typedef struct ncclComm *nccl_handle;
typedef struct ncclWindow_vidmem *nccl_window;

typedef struct {
  char bytes[128];
} nccl_id;

// NCCL copies only `size` bytes, over its defaults, so the first fields of its configuration will do.
typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cluster_size, min_ctas, max_ctas;
  const char *net_name;
  int split_share;
} nccl_config;

#define NCCL_MAGIC 0xcafebeefU
#define NCCL_UNSET INT_MIN

enum {
  NCCL_OLDEST = 21900,  // versions
  NCCL_WITH_F8 = 22400,
  NCCL_WITH_SHRINK = 22700,
  NCCL_WITH_DEVICE_COMM = 22800,
  NCCL_WITH_SAFE_WINDOWS = 22907,  // before it, an abort does not stop the kernels for symmetric windows
};

enum { NCCL_OK = 0, NCCL_INVALID_USAGE = 5, NCCL_REMOTE_ERROR = 6, NCCL_IN_PROGRESS = 7 };
enum { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG };
enum {
  NCCL_S8,
  NCCL_U8,
  NCCL_S32,
  NCCL_U32,
  NCCL_S64,
  NCCL_U64,
  NCCL_F16,
  NCCL_F32,
  NCCL_F64,
  NCCL_BF16,
  NCCL_F8E4M3,
  NCCL_F8E5M2
};
enum { NCCL_SYMMETRIC_WINDOW = 1, NCCL_AFTER_FAULT = 1, NCCL_NO_COLOR = -1 };

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NCCL_FUNCTIONS(X, id, config)                                                                        \
  X(nccl_result, ncclGetVersion, (int *))                                                                    \
  X(const char *, ncclGetErrorString, (nccl_result))                                                         \
  X(const char *, ncclGetLastError, (nccl_handle))                                                           \
  X(nccl_result, ncclGetUniqueId, (id *))                                                                    \
  X(nccl_result, ncclCommInitRankConfig, (nccl_handle *, int, id, int, config *))                            \
  X(nccl_result, ncclCommSplit, (nccl_handle, int, int, nccl_handle *, config *))                            \
  X(nccl_result, ncclCommGetAsyncError, (nccl_handle, nccl_result *))                                        \
  X(nccl_result, ncclCommFinalize, (nccl_handle))                                                            \
  X(nccl_result, ncclCommDestroy, (nccl_handle))                                                             \
  X(nccl_result, ncclCommAbort, (nccl_handle))                                                               \
  X(nccl_result, ncclMemAlloc, (void **, size_t))                                                            \
  X(nccl_result, ncclMemFree, (void *))                                                                      \
  X(nccl_result, ncclGroupStart, (void))                                                                     \
  X(nccl_result, ncclGroupEnd, (void))                                                                       \
  X(nccl_result, ncclSend, (const void *, size_t, unsigned, int, nccl_handle, cu_stream))                    \
  X(nccl_result, ncclRecv, (void *, size_t, unsigned, int, nccl_handle, cu_stream))                          \
  X(nccl_result, ncclAllReduce, (const void *, void *, size_t, unsigned, unsigned, nccl_handle, cu_stream))  \
  X(nccl_result, ncclReduce, (const void *, void *, size_t, unsigned, unsigned, int, nccl_handle, cu_stream)) \
  X(nccl_result, ncclReduceScatter, (const void *, void *, size_t, unsigned, unsigned, nccl_handle, cu_stream)) \
  X(nccl_result, ncclBroadcast, (const void *, void *, size_t, unsigned, int, nccl_handle, cu_stream))       \
  X(nccl_result, ncclAllGather, (const void *, void *, size_t, unsigned, nccl_handle, cu_stream))

// All of these are there from NCCL_WITH_SHRINK.
#define NCCL_OPTIONAL_FUNCTIONS(X, config)                                                  \
  X(nccl_result, ncclCommShrink, (nccl_handle, int *, int, nccl_handle *, config *, int))   \
  X(nccl_result, ncclCommWindowRegister, (nccl_handle, void *, size_t, nccl_window *, int)) \
  X(nccl_result, ncclCommWindowDeregister, (nccl_handle, nccl_window))
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

typedef struct {
  NCCL_FUNCTIONS(LIBRARY_FIELD, nccl_id, nccl_config)
  NCCL_OPTIONAL_FUNCTIONS(LIBRARY_FIELD, nccl_config)
  void *library;
  int version;
} nccl_api;

// Filled in by nccl_load, which needs no GPU and tries only once.
extern nccl_api nccl;
cot_status nccl_load(void);

// COT_OK if the call has succeeded or is in progress; otherwise "NCCL cannot <what>: <its own words>".
cot_status nccl_check(nccl_result result, const char *what);

// A configuration that leaves all else to NCCL. A `max_ctas` of 0 does so too.
nccl_config nccl_configure(bool blocking, int max_ctas, bool split_share);

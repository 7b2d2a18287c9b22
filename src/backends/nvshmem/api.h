// The part of NVSHMEM's host API that is used. tests/gpu/abi.c compares all of it with NVSHMEM's headers.
#pragma once

#include "base/dtype.h"
#include "device/cuda/api.h"

// Each struct opens with its version and its size.
#define SHMEM_STAMP(version, type) ((version) << 16 | (int)sizeof(type))

typedef struct {
  int stamp;
  char bytes[124];
} shmem_id;

typedef struct {
  int stamp;
  shmem_id *id;
  int rank;
  int size;
} shmem_id_arguments;

typedef struct {
  int stamp;
  shmem_id_arguments by_id;
  char padding[96];
} shmem_init_arguments;

typedef struct {
  int stamp;
  void *mpi_comm;
  shmem_init_arguments arguments;
} shmem_attributes;

typedef struct {
  int stamp;
  int contexts;
  uint64_t id;
  char padding[48];
} shmem_team_config;

typedef int32_t shmem_team;

enum { SHMEM_OLDEST = 30300 };
enum { SHMEM_WITH_ID = 8, SHMEM_WORLD = 0, SHMEM_CONFIG_HAS_ID = 2, SHMEM_CONFIG_UNSET = -1 };
enum { SHMEM_UNSTARTED = 0, SHMEM_READY = 2, SHMEM_LIMITED = 3, SHMEM_SHARING = 4 };
enum { SHMEM_SET = 9, SHMEM_ADD = 10 };
enum { SHMEM_EQ, SHMEM_NE, SHMEM_GT, SHMEM_LE, SHMEM_LT, SHMEM_GE };

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHMEM_FUNCTIONS(X, id, attributes, team_config)                                                       \
  X(void, nvshmemx_vendor_get_version_info, (int *, int *, int *))                                            \
  X(int, nvshmemx_get_uniqueid, (id *))                                                                       \
  X(int, nvshmemx_set_attr_uniqueid_args, (int, int, const id *, attributes *))                               \
  X(int, nvshmemx_hostlib_init_attr, (unsigned, attributes *))                                                \
  X(int, nvshmemx_init_status, (void))                                                                        \
  X(int, nvshmemx_team_get_uniqueid, (uint64_t *))                                                            \
  X(int, nvshmemx_team_init, (shmem_team *, team_config *, long, int, int))                                   \
  X(void *, nvshmem_align, (size_t, size_t))                                                                  \
  X(void, nvshmem_free, (void *))                                                                             \
  X(void *, nvshmem_ptr, (const void *, int))                                                                 \
  X(void, nvshmemx_putmem_on_stream, (void *, const void *, size_t, int, cu_stream))                          \
  X(void, nvshmemx_getmem_on_stream, (void *, const void *, size_t, int, cu_stream))                          \
  X(void, nvshmemx_putmem_signal_on_stream,                                                                   \
    (void *, const void *, size_t, uint64_t *, uint64_t, int, int, cu_stream))                                \
  X(void, nvshmemx_signal_op_on_stream, (uint64_t *, uint64_t, int, int, cu_stream))                          \
  X(void, nvshmemx_signal_wait_until_on_stream, (uint64_t *, int, uint64_t, cu_stream))                       \
  X(void, nvshmemx_quiet_on_stream, (cu_stream))                                                              \
  X(int, nvshmemx_barrier_on_stream, (shmem_team, cu_stream))                                                 \
  X(int, nvshmemx_broadcastmem_on_stream, (shmem_team, void *, const void *, size_t, int, cu_stream))         \
  X(int, nvshmemx_fcollectmem_on_stream, (shmem_team, void *, const void *, size_t, cu_stream))               \
  X(int, nvshmemx_alltoallmem_on_stream, (shmem_team, void *, const void *, size_t, cu_stream))

// The types that XLA's IsValidNvshmemOperand lets NVSHMEM reduce, but for pred: X(dtype, NVSHMEM's name).
#define SHMEM_INTEGERS(X)                                                     \
  X(COT_S8, int8) X(COT_U8, uint8) X(COT_S32, int32) X(COT_U32, uint32) X(COT_S64, int64) X(COT_U64, uint64)
#define SHMEM_FLOATS(X) X(COT_F16, half) X(COT_BF16, bfloat16) X(COT_F32, float) X(COT_F64, double)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

// There is one for each type and operator, and they differ only in what their pointers point to.
typedef int shmem_reduction(shmem_team team, void *dst, const void *src, size_t count, cu_stream stream);

typedef struct {
  SHMEM_FUNCTIONS(LIBRARY_FIELD, shmem_id, shmem_attributes, shmem_team_config)
  shmem_reduction *reduce[DTYPE_COUNT][REDUCTION_COUNT];  // NULL where there is none
  shmem_reduction *reduce_scatter[DTYPE_COUNT][REDUCTION_COUNT];
  void *library;
  int major, minor, patch;
} shmem_api;

// Filled in by shmem_load, which needs no GPU and tries only once.
extern shmem_api shmem;
cot_status shmem_load(void);

// COT_OK for 0; otherwise "NVSHMEM cannot <what>: error N".
cot_status shmem_check(int result, const char *what);

// Fails to compile if anything that the library declares for itself differs from NVIDIA's headers.
#include <cuda.h>
#include <nccl.h>

#include "backends/nccl/api.h"
#include "backends/nvshmem/api.h"
#include "gpu/doubles/nvshmem_headers.h"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours " is not " #theirs)
#define SAME_SIZE(ours, theirs)       \
  SAME(sizeof(ours), sizeof(theirs)); \
  SAME(_Alignof(ours), _Alignof(theirs))
#define SAME_FIELD(ours, our_field, theirs, their_field)          \
  SAME(offsetof(ours, our_field), offsetof(theirs, their_field)); \
  SAME(sizeof(((ours *)0)->our_field), sizeof(((theirs *)0)->their_field))
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SAME_FUNCTION(result, name, parameters) \
  _Static_assert(__builtin_types_compatible_p(result parameters, __typeof__(name)), #name " differs");

CUDA_FUNCTIONS(SAME_FUNCTION)
SAME(CU_OK, CUDA_SUCCESS);
SAME(CU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CU_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(CU_COMPUTE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(CU_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(CU_HAS_MULTICAST, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
SAME(CU_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME(CU_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CU_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(CU_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(CU_DEVICE_MEMORY, CU_MEMORYTYPE_DEVICE);
SAME(CU_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(0, CU_STREAM_CAPTURE_STATUS_NONE);
SAME(CU_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(CU_NO_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(CU_PORTABLE, CU_MEMHOSTALLOC_PORTABLE);

NCCL_FUNCTIONS(SAME_FUNCTION, ncclUniqueId, ncclConfig_t)
NCCL_OPTIONAL_FUNCTIONS(SAME_FUNCTION, ncclConfig_t)
SAME_SIZE(nccl_id, ncclUniqueId);
SAME_FIELD(nccl_config, size, ncclConfig_t, size);
SAME_FIELD(nccl_config, magic, ncclConfig_t, magic);
SAME_FIELD(nccl_config, version, ncclConfig_t, version);
SAME_FIELD(nccl_config, blocking, ncclConfig_t, blocking);
SAME_FIELD(nccl_config, cluster_size, ncclConfig_t, cgaClusterSize);
SAME_FIELD(nccl_config, min_ctas, ncclConfig_t, minCTAs);
SAME_FIELD(nccl_config, max_ctas, ncclConfig_t, maxCTAs);
SAME_FIELD(nccl_config, net_name, ncclConfig_t, netName);
SAME_FIELD(nccl_config, split_share, ncclConfig_t, splitShare);
SAME(NCCL_UNSET, NCCL_CONFIG_UNDEF_INT);
SAME(NCCL_NO_COLOR, NCCL_SPLIT_NOCOLOR);
SAME(NCCL_AFTER_FAULT, NCCL_SHRINK_ABORT);
SAME(NCCL_WITH_SHRINK, NCCL_VERSION(2, 27, 0));
SAME(NCCL_WITH_SAFE_WINDOWS, NCCL_VERSION(2, 29, 7));
SAME(NCCL_OLDEST, NCCL_VERSION(2, 19, 0));
SAME(NCCL_WITH_F8, NCCL_VERSION(2, 24, 0));
SAME(NCCL_WITH_DEVICE_COMM, NCCL_VERSION(2, 28, 0));
SAME(NCCL_OK, ncclSuccess);
SAME(NCCL_INVALID_USAGE, ncclInvalidUsage);
SAME(NCCL_REMOTE_ERROR, ncclRemoteError);
SAME(NCCL_IN_PROGRESS, ncclInProgress);
SAME(NCCL_SUM, ncclSum);
SAME(NCCL_PROD, ncclProd);
SAME(NCCL_MAX, ncclMax);
SAME(NCCL_MIN, ncclMin);
SAME(NCCL_AVG, ncclAvg);
SAME(NCCL_S8, ncclInt8);
SAME(NCCL_U8, ncclUint8);
SAME(NCCL_S32, ncclInt32);
SAME(NCCL_U32, ncclUint32);
SAME(NCCL_S64, ncclInt64);
SAME(NCCL_U64, ncclUint64);
SAME(NCCL_F16, ncclFloat16);
SAME(NCCL_F32, ncclFloat32);
SAME(NCCL_F64, ncclFloat64);
SAME(NCCL_BF16, ncclBfloat16);
SAME(NCCL_F8E4M3, ncclFloat8e4m3);
SAME(NCCL_F8E5M2, ncclFloat8e5m2);
SAME(NCCL_SYMMETRIC_WINDOW, NCCL_WIN_COLL_SYMMETRIC);

SHMEM_FUNCTIONS(SAME_FUNCTION, nvshmemx_uniqueid_t, nvshmemx_init_attr_t, nvshmem_team_config_t)
SAME_SIZE(shmem_id, nvshmemx_uniqueid_v1);
SAME_SIZE(shmem_id_arguments, nvshmemx_uniqueid_args_v1);
SAME_FIELD(shmem_id_arguments, id, nvshmemx_uniqueid_args_v1, id);
SAME_FIELD(shmem_id_arguments, rank, nvshmemx_uniqueid_args_v1, myrank);
SAME_FIELD(shmem_id_arguments, size, nvshmemx_uniqueid_args_v1, nranks);
SAME_SIZE(shmem_init_arguments, nvshmemx_init_args_v1);
SAME_FIELD(shmem_init_arguments, by_id, nvshmemx_init_args_v1, uid_args);
SAME_SIZE(shmem_attributes, nvshmemx_init_attr_v1);
SAME_FIELD(shmem_attributes, arguments, nvshmemx_init_attr_v1, args);
SAME_SIZE(shmem_team_config, nvshmem_team_config_v2);
SAME_FIELD(shmem_team_config, contexts, nvshmem_team_config_v2, num_contexts);
SAME_FIELD(shmem_team_config, id, nvshmem_team_config_v2, uniqueid);
SAME(SHMEM_STAMP(1, shmem_attributes), NVSHMEM_INIT_ATTR_V1_IDENTIFIER);
SAME(SHMEM_STAMP(2, shmem_team_config), NVSHMEMI_TEAM_CONFIG_VERSION_2_IDENTIFIER);
SAME(SHMEM_WITH_ID, NVSHMEMX_INIT_WITH_UNIQUEID);
SAME(SHMEM_WORLD, NVSHMEM_TEAM_WORLD);
SAME(SHMEM_CONFIG_HAS_ID, NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID);
SAME(SHMEM_CONFIG_UNSET, TEAM_CONFIG_SCALAR_INVALID);
SAME(SHMEM_UNSTARTED, NVSHMEM_STATUS_NOT_INITIALIZED);
SAME(SHMEM_READY, NVSHMEM_STATUS_IS_INITIALIZED);
SAME(SHMEM_LIMITED, NVSHMEM_STATUS_LIMITED_MPG);
SAME(SHMEM_SHARING, NVSHMEM_STATUS_FULL_MPG);
SAME(SHMEM_SET, NVSHMEM_SIGNAL_SET);
SAME(SHMEM_ADD, NVSHMEM_SIGNAL_ADD);
SAME(SHMEM_EQ, NVSHMEM_CMP_EQ);
SAME(SHMEM_NE, NVSHMEM_CMP_NE);
SAME(SHMEM_GT, NVSHMEM_CMP_GT);
SAME(SHMEM_LE, NVSHMEM_CMP_LE);
SAME(SHMEM_LT, NVSHMEM_CMP_LT);
SAME(SHMEM_GE, NVSHMEM_CMP_GE);

// The reductions all come from one macro in NVSHMEM's header; the double defines each against it.
_Static_assert(__builtin_types_compatible_p(shmem_reduction, __typeof__(nvshmemx_fcollectmem_on_stream)),
               "a reduction differs");
SAME_FUNCTION(int, nvshmemx_float_sum_reduce_on_stream,
              (shmem_team, float *, const float *, size_t, cu_stream))
SAME_FUNCTION(int, nvshmemx_float_sum_reducescatter_on_stream,
              (shmem_team, float *, const float *, size_t, cu_stream))

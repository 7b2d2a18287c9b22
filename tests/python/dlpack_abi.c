// Compiles only if the extension's declarations agree with DLPack's own header, which PyTorch ships.
#include <ATen/dlpack.h>
#include <stddef.h>

#include "../../python/core/dlpack.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_FIELD(ours, theirs, field)                 \
  SAME(offsetof(ours, field), offsetof(theirs, field)); \
  SAME(sizeof((ours *)0)->field, sizeof((theirs *)0)->field)

SAME(DL_MAJOR, DLPACK_MAJOR_VERSION);
SAME(DL_CPU, kDLCPU);
SAME(DL_CUDA, kDLCUDA);
SAME(DL_CUDA_HOST, kDLCUDAHost);
SAME(DL_CUDA_MANAGED, kDLCUDAManaged);
SAME(DL_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME(DL_COPIED, DLPACK_FLAG_BITMASK_IS_COPIED);

SAME_FIELD(dl_version, DLPackVersion, major);
SAME_FIELD(dl_version, DLPackVersion, minor);
SAME_FIELD(dl_device, DLDevice, device_type);
SAME_FIELD(dl_device, DLDevice, device_id);
SAME_FIELD(dl_dtype, DLDataType, code);
SAME_FIELD(dl_dtype, DLDataType, bits);
SAME_FIELD(dl_dtype, DLDataType, lanes);
SAME_FIELD(dl_tensor, DLTensor, data);
SAME_FIELD(dl_tensor, DLTensor, device);
SAME_FIELD(dl_tensor, DLTensor, ndim);
SAME_FIELD(dl_tensor, DLTensor, dtype);
SAME_FIELD(dl_tensor, DLTensor, shape);
SAME_FIELD(dl_tensor, DLTensor, strides);
SAME_FIELD(dl_tensor, DLTensor, byte_offset);
SAME_FIELD(dl_legacy, DLManagedTensor, dl_tensor);
SAME_FIELD(dl_legacy, DLManagedTensor, manager_ctx);
SAME_FIELD(dl_legacy, DLManagedTensor, deleter);
SAME_FIELD(dl_versioned, DLManagedTensorVersioned, version);
SAME_FIELD(dl_versioned, DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(dl_versioned, DLManagedTensorVersioned, deleter);
SAME_FIELD(dl_versioned, DLManagedTensorVersioned, flags);
SAME_FIELD(dl_versioned, DLManagedTensorVersioned, dl_tensor);
SAME(offsetof(dl_exchange, version), offsetof(DLPackExchangeAPI, header.version));
SAME_FIELD(dl_exchange, DLPackExchangeAPI, dltensor_from_py_object_no_sync);

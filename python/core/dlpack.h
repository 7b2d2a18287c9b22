// The part of DLPack's ABI that we use. tests/python/dlpack_abi.c compares it with the real header.
#pragma once

#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_READ_ONLY = 1, DL_COPIED = 2 };

typedef enum {
  DL_INT = 0,
  DL_UINT = 1,
  DL_FLOAT = 2,
  DL_BFLOAT = 4,
  DL_COMPLEX = 5,
  DL_BOOL = 6,
  DL_F8E4M3FN = 10,
  DL_F8E4M3FNUZ = 11,
  DL_F8E5M2 = 12,
  DL_F8E5M2FNUZ = 13,
} dl_code;

typedef struct {
  uint32_t major, minor;
} dl_version;

typedef struct {
  int32_t device_type, device_id;
} dl_device;

typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} dl_dtype;

typedef struct {
  void *data;
  dl_device device;
  int32_t ndim;
  dl_dtype dtype;
  int64_t *shape;
  int64_t *strides;  // in elements; NULL means row-major
  uint64_t byte_offset;
} dl_tensor;

#define DL_LEGACY_CAPSULE "dltensor"
typedef struct dl_legacy {
  dl_tensor dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct dl_legacy *self);
} dl_legacy;

#define DL_VERSIONED_CAPSULE "dltensor_versioned"
typedef struct dl_versioned {
  dl_version version;
  void *manager_ctx;
  void (*deleter)(struct dl_versioned *self);
  uint64_t flags;
  dl_tensor dl_tensor;
} dl_versioned;

// What a type's __dlpack_c_exchange_api__ holds.
#define DL_EXCHANGE_CAPSULE "dlpack_exchange_api"
typedef struct {
  dl_version version;
  void *unused[4];
  int (*dltensor_from_py_object_no_sync)(void *object, dl_tensor *out);  // may be NULL
} dl_exchange;

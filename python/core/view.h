// A caller's array as the library sees it: an address, a count and a dtype. Nothing is ever copied.
#pragma once

#include "binding.h"

typedef struct {
  void *data;
  size_t count;
  cot_dtype dtype;
} elements;

// The memory stays valid until view_release.
typedef struct {
  elements items;
  bool awaits_gpu;   // its producer has made the request's CUDA stream wait for it
  PyObject *owner;   // or NULL
  Py_buffer buffer;  // held unless `obj` is NULL
} view;

typedef struct {
  const char *name;  // of the parameter
  bool writes;
  int device;        // the communicator's
  void *gpu_stream;  // NULL for CUDA's legacy default stream
} view_request;

// After a failure there is nothing to release.
bool view_read(PyObject *object, const view_request *request, view *out);

// May run any Python code.
static inline void view_release(view *held) {
  if (held->buffer.obj) PyBuffer_Release(&held->buffer);
  Py_CLEAR(held->owner);
}

// For the readers of each protocol.
bool view_check_layout(const view_request *request, bool contiguous, bool read_only);
bool view_check_device(const view_request *request, int found);

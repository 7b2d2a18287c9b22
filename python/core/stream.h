// coterie.Stream.
#pragma once

#include "devices.h"

typedef struct {
  PyObject ob_base;
  cot_stream *handle;
  device place;
  bool wrapped;  // the caller's own CUDA stream, on which queueing may block
  void *native;
  bool closed;
  size_t users;  // calls in progress; if it is closed meanwhile, the last one destroys the handle
} Stream;

extern PyTypeObject *stream_type;

bool stream_init(PyObject *module);

// Keeps the handle valid until stream_unpin, unless the stream is closed.
bool stream_pin(Stream *self);
void stream_unpin(Stream *self);

// Span(address, count, dtype, owner): memory that the caller vouches for, and that lasts as long as `owner`.
#pragma once

#include "view.h"

typedef struct {
  PyObject ob_base;
  elements items;
  PyObject *owner;
} Span;

extern PyTypeObject *span_type;

// A Span of a DLPack array that a call on the host could write as it is, or else None. Unlike a call that
// refuses an array, this leaves no trace on a communicator.
PyObject *span_of(PyObject *module, PyObject *array);

bool span_init(PyObject *module);

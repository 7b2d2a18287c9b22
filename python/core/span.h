// Span(address, count, dtype, owner): memory that the caller vouches for, and that lasts as long as `owner`.
#pragma once

#include "view.h"

typedef struct {
  PyObject ob_base;
  elements items;
  PyObject *owner;
} Span;

extern PyTypeObject *span_type;

bool span_init(PyObject *module);

// A Python object with `set` and `get`, as a cot_store for one blocking call.
#pragma once

#include "blocking.h"

typedef struct {
  PyObject *object;  // borrowed
  blocking *call;    // an exception from the object ends it, and comes out of it
} python_store;

bool store_check(PyObject *object);

// `store` must outlive the result, which the caller releases.
bool store_wrap(python_store *store, cot_store **out);

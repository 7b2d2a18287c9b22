// Reads an array through DLPack.
#pragma once

#include "dlpack.h"
#include "view.h"

bool view_dlpack_init(void);

// The type's table of C functions, or NULL if it has none that we can use. Raises nothing.
const dl_exchange *dlpack_exchange_of(PyObject *type);

// `exchange` may be NULL. The caller releases `out` after a failure too.
bool view_dlpack(PyObject *object, const dl_exchange *exchange, const view_request *request, view *out);

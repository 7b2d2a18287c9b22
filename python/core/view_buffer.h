// Reads an array through the buffer protocol.
#pragma once

#include "view.h"

bool view_buffer_init(void);

// The caller releases `out` after a failure too.
bool view_buffer(PyObject *object, bool has_dtype, const view_request *request, view *out);

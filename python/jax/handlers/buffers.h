// XLA's buffers as arrays of Coterie's types.
#pragma once

#include <xla/ffi/api/c_api.h>

#include "call.h"

// Elements of less than a byte are widened into a copy, which buffer_close packs again if it is an output.
// `*out` is to be closed even after a failure.
cot_status buffer_open(const XLA_FFI_Buffer *buffer, bool output, array *out);
void buffer_close(const XLA_FFI_Buffer *buffer, const array *opened, bool output);

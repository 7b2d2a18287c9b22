// The functions that XLA calls.
#pragma once

#include <stdatomic.h>
#include <xla/ffi/api/c_api.h>

#include "call.h"

typedef struct {
  const char *name;
  XLA_FFI_Handler *entry;
  call_function *function;  // NULL for the link, which only takes a place in the order
  atomic_ullong completed;  // calls, by all devices
} handler;

enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, RAGGED_ALL_TO_ALL, PERMUTE, LINK, HANDLER_COUNT };
extern handler handlers[HANDLER_COUNT];

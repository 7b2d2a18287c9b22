#include "call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cot_status call_fail(cot_status status, const char *format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return cot_fail(status, message);
}

cot_status call_allocate(size_t bytes, void *out) {
  void *memory = malloc(bytes ? bytes : 1);
  memcpy(out, &memory, sizeof memory);
  if (memory) return COT_OK;
  call_fail(COT_OUT_OF_MEMORY, "no memory for %zu bytes", bytes);
  return COT_OUT_OF_MEMORY;
}

// A message under construction, in fixed storage, so that reporting a failure cannot itself fail.
#pragma once

#include <stdarg.h>

#include "base/compiler.h"

enum { TEXT_CAPACITY = 1024 };

// Zero-initialised, it is empty.
typedef struct {
  size_t length;
  char chars[TEXT_CAPACITY];
} text;

// What does not fit is cut, and the text then ends in "...".
void text_append(text *out, const char *format, ...) PRINTF_LIKE(2);
void text_append_list(text *out, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

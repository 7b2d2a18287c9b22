#include "base/text.h"

#include <stdio.h>
#include <string.h>

void text_append_list(text *out, const char *format, va_list arguments) {
  size_t room = TEXT_CAPACITY - out->length;
  int wanted = vsnprintf(out->chars + out->length, room, format, arguments);
  if (wanted < 0) return;
  if ((size_t)wanted < room) {
    out->length += (size_t)wanted;
    return;
  }
  out->length = TEXT_CAPACITY - 1;
  memcpy(out->chars + TEXT_CAPACITY - sizeof "...", "...", sizeof "...");
}

void text_append(text *out, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_append_list(out, format, arguments);
  va_end(arguments);
}

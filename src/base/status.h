// Reporting a failure: the status goes to the caller and the sentence to cot_last_error.
#pragma once

#include <coterie/status.h>

#include "base/text.h"

// Returns from the calling function unless `expression` is COT_OK.
#define TRY(expression)                                    \
  do {                                                     \
    cot_status try_status = (expression);                  \
    if (UNLIKELY(try_status != COT_OK)) return try_status; \
  } while (0)

// Sets this thread's message and yields `status`. The arguments may include cot_last_error(), to add context.
// A macro, so that static analysis sees which status comes back.
#define FAIL(status, ...) (set_last_error(__VA_ARGS__), (status))

// Refuses a NULL output, by the name that it has here, and otherwise zeroes it.
#define CLEAR_OUTPUT(out) ((out) ? (*(out) = 0, COT_OK) : FAIL(COT_INVALID_ARGUMENT, #out " is NULL"))

COLD void set_last_error(const char *format, ...) PRINTF_LIKE(1);

// For a refused system call: says "cannot <format>:
// <error's text>", and which limit to raise if there is one.
#define FAIL_ERRNO(error, ...) \
  (set_last_error_from_errno(error, __VA_ARGS__) ? COT_OUT_OF_MEMORY : COT_SYSTEM_ERROR)

// Returns whether `error` means that memory ran out.
COLD bool set_last_error_from_errno(int error, const char *format, ...) PRINTF_LIKE(2);

// Brackets work that may meet failures which are not its caller's.
// Guards nest, and copy nothing until a failure comes.
typedef struct error_guard {
  struct error_guard *outer;
  bool replaced;
  char message[TEXT_CAPACITY];
} error_guard;

extern _Thread_local error_guard *error_guard_innermost;

static inline void error_guard_begin(error_guard *guard) {
  guard->outer = error_guard_innermost;
  guard->replaced = false;
  error_guard_innermost = guard;
}

// Returns `status`. If that is COT_OK, this thread's message is again what it was at the beginning.
static inline cot_status error_guard_end(error_guard *guard, cot_status status) {
  error_guard_innermost = guard->outer;
  if (UNLIKELY(guard->replaced) && status == COT_OK) set_last_error("%s", guard->message);
  return status;
}

// A status with its sentence, for keeping a failure or carrying it to another thread.
typedef struct {
  cot_status status;
  char message[TEXT_CAPACITY];
} failure;

// Keeps `status` and, unless that is COT_OK, this thread's message.
void failure_capture(failure *out, cot_status status);

// Returns the status and, unless that is COT_OK, makes the sentence this thread's message.
cot_status failure_raise(const failure *kept);

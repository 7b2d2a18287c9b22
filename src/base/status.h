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

// Drops a status on purpose.
#define IGNORE(expression) ((void)!(expression))

// An invariant of the library's own, which the sanitized builds check. The others never abort.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())
#else
#define ASSERT(condition) ((void)sizeof(!(condition)))
#endif

// What a failure says besides its sentence; see cot_failure. Zero-initialised, it says nothing.
typedef struct {
  cot_cause cause;
  int rank, other_rank;
  uint64_t call;
} failure_facts;

// Sets this thread's message and yields `status`. The arguments may include cot_last_error(), to add context.
// A macro, so that static analysis sees which status comes back.
#define FAIL(status, ...) (set_last_error(__VA_ARGS__), (status))

// The same, for a failure that is about particular ranks.
#define FAIL_ABOUT(status, cause, rank, other_rank, ...) \
  (set_last_error(__VA_ARGS__), failure_blame(cause, rank, other_rank), (status))

// Puts "<format>: " before this thread's message, keeps its facts, and yields `status`.
#define FAIL_WITHIN(status, ...) (prefix_last_error(__VA_ARGS__), (status))

// Refuses a NULL output, by the name that it has here, and otherwise zeroes it.
#define CLEAR_OUTPUT(out) ((out) ? (*(out) = 0, COT_OK) : FAIL(COT_INVALID_ARGUMENT, #out " is NULL"))

COLD void set_last_error(const char *format, ...) PRINTF_LIKE(1);

COLD void prefix_last_error(const char *format, ...) PRINTF_LIKE(1);

// These add to, and give, the facts of this thread's latest failure. The second keeps a number that is there.
COLD void failure_blame(cot_cause cause, int rank, int other_rank);
COLD void failure_note_call(uint64_t number);
failure_facts failure_last_facts(void);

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
  failure_facts facts;
  char message[TEXT_CAPACITY];
} error_guard;

extern _Thread_local error_guard *error_guard_innermost;

static inline void error_guard_begin(error_guard *guard) {
  guard->outer = error_guard_innermost;
  guard->replaced = false;
  error_guard_innermost = guard;
}

COLD void error_guard_restore(const error_guard *guard);

// Returns `status`. If that is COT_OK, this thread's message is again what it was at the beginning.
static inline cot_status error_guard_end(error_guard *guard, cot_status status) {
  error_guard_innermost = guard->outer;
  if (UNLIKELY(guard->replaced) && status == COT_OK) error_guard_restore(guard);
  return status;
}

// A status with its facts and its sentence, for keeping a failure or carrying it to another thread.
typedef struct {
  cot_status status;
  // Whether the sentence says where in a program it began. No bool, since the network may give any byte.
  uint8_t located;
  failure_facts facts;
  char message[TEXT_CAPACITY];
} failure;

// Keeps `status` and, unless that is COT_OK, this thread's message.
void failure_capture(failure *out, cot_status status);

// Returns the status and, unless that is COT_OK, makes the sentence this thread's message.
cot_status failure_raise(const failure *kept);

#include "base/status.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[TEXT_CAPACITY];
static _Thread_local failure_facts last_facts;
static _Thread_local bool last_located;
_Thread_local error_guard *error_guard_innermost;

const char *cot_last_error(void) { return last_error; }

const char *cot_status_name(cot_status status) {
  static const char *const names[] = {
      [COT_OK] = "COT_OK",
      [COT_INVALID_ARGUMENT] = "COT_INVALID_ARGUMENT",
      [COT_UNSUPPORTED] = "COT_UNSUPPORTED",
      [COT_OUT_OF_MEMORY] = "COT_OUT_OF_MEMORY",
      [COT_MISMATCH] = "COT_MISMATCH",
      [COT_PEER_LOST] = "COT_PEER_LOST",
      [COT_TIMEOUT] = "COT_TIMEOUT",
      [COT_CANCELLED] = "COT_CANCELLED",
      [COT_EXCLUDED] = "COT_EXCLUDED",
      [COT_SYSTEM_ERROR] = "COT_SYSTEM_ERROR",
      [COT_NOT_FOUND] = "COT_NOT_FOUND",
  };
  return (size_t)status < LENGTH_OF(names) ? names[status] : "an unknown status";
}

void set_last_error(const char *format, ...) {
  text message = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&message, format, arguments);
  va_end(arguments);
  for (error_guard *guard = error_guard_innermost; guard && !guard->replaced; guard = guard->outer) {
    memcpy(guard->message, last_error, sizeof last_error);
    guard->facts = last_facts;
    guard->replaced = true;
  }
  memcpy(last_error, message.chars, message.length + 1);
  last_facts = (failure_facts){0};
  last_located = false;
}

void prefix_last_error(const char *format, ...) {
  text prefix = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&prefix, format, arguments);
  va_end(arguments);
  failure_facts facts = last_facts;
  set_last_error("%s: %s", prefix.chars, last_error);
  last_facts = facts;
}

void failure_blame(cot_cause cause, int rank, int other_rank) {
  last_facts = (failure_facts){cause, rank, other_rank, last_facts.call};
}

void failure_note_call(uint64_t number) {
  if (last_facts.call == 0) last_facts.call = number;
}

failure_facts failure_last_facts(void) { return last_facts; }

void error_guard_restore(const error_guard *guard) {
  set_last_error("%s", guard->message);
  last_facts = guard->facts;
}

static const char *remedy(int error) {
  switch (error) {
    case EMFILE:
      return "; set-up needs 4 free descriptors, a communicator keeps 1 and the process 1 more (see ulimit "
             "-n)";
    case ENOMEM:
    case ENOSPC:
      return " (see ulimit -v and the memory limit)";
    case EFBIG:
      return "; shared memory counts as a file (see ulimit -f)";
    default:
      return "";
  }
}

bool set_last_error_from_errno(int error, const char *format, ...) {
  text action = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&action, format, arguments);
  va_end(arguments);
  errno = error;
  set_last_error("cannot %s: %m%s", action.chars, remedy(error));
  return error == ENOMEM || error == ENOSPC;
}

void failure_capture(failure *out, cot_status status) {
  out->status = status;
  out->located = status != COT_OK && last_located;
  out->facts = status == COT_OK ? (failure_facts){0} : last_facts;
  snprintf(out->message, sizeof out->message, "%s", status == COT_OK ? "" : last_error);
}

cot_status failure_raise(const failure *kept) {
  if (kept->status == COT_OK) return COT_OK;
  set_last_error("%s", kept->message);
  last_facts = kept->facts;
  last_located = kept->located;
  return kept->status;
}

cot_status cot_fail(cot_status status, const char *message) {
  return FAIL(status, "%s", message ? message : "");
}

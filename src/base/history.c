#include "base/history.h"

#include <inttypes.h>

bool history_find(const history *log, uint64_t before, call_signature *out) {
  *out = (call_signature){0};
  for (size_t at = 0; at < HISTORY_LENGTH; at++) {
    call_signature call = {atomic_load_explicit(&log->calls[at].number, memory_order_relaxed),
                           atomic_load_explicit(&log->calls[at].count, memory_order_relaxed),
                           atomic_load_explicit(&log->calls[at].kind, memory_order_relaxed)};
    if (call.number < before && call.number > out->number) *out = call;
  }
  return out->number != 0;
}

uint64_t history_current(const history *log) {
  uint64_t finished = atomic_load_explicit(&log->finished, memory_order_relaxed);
  call_signature call = {.number = UINT64_MAX};
  while (history_find(log, call.number, &call) && call.number > finished) {
    if (!(call.kind & CALL_REFUSED)) return call.number;
  }
  return 0;
}

uint64_t history_describe_latest(const history *log, bool gone, text *out) {
  uint64_t current = history_current(log);
  call_signature call;
  if (!history_find(log, current ? current + 1 : UINT64_MAX, &call)) {
    text_append(out, "%s made no call", gone ? "had" : "has");
    return 0;
  }
  text_append(out, "%s call %" PRIu64 ", ",
              !current ? "last finished"
              : gone   ? "was in"
                       : "is in",
              call.number);
  call_describe(&call, out);
  return call.number;
}

void history_quote(const history *log, uint64_t before, int most, text *out) {
  call_signature call = {.number = before};
  for (int quoted = 0; quoted < most && history_find(log, call.number, &call); quoted++) {
    text_append(out, "%s#%" PRIu64 " ", quoted ? ", " : "", call.number);
    call_describe(&call, out);
  }
}

// A rank's last few calls. It lies in shared memory,
// where others read it only to explain a failure or a stall.
#pragma once

#include <stdatomic.h>

#include "base/call.h"

enum { HISTORY_LENGTH = 8 };

// All accesses are relaxed: a reader that races with the owner gets a stale quotation, nothing worse.
typedef struct {
  _Atomic uint64_t finished;  // the number of the last call that has returned
  struct {
    _Atomic uint64_t number, count, kind;
  } calls[HISTORY_LENGTH];
} history;

static inline void history_begin(history *log, const call_signature *call) {
  size_t at = call->number % HISTORY_LENGTH;
  atomic_store_explicit(&log->calls[at].count, call->count, memory_order_relaxed);
  atomic_store_explicit(&log->calls[at].kind, call->kind, memory_order_relaxed);
  atomic_store_explicit(&log->calls[at].number, call->number, memory_order_relaxed);
}

static inline void history_finish(history *log, uint64_t number) {
  atomic_store_explicit(&log->finished, number, memory_order_relaxed);
}

// Finds the latest call numbered below `before`.
bool history_find(const history *log, uint64_t before, call_signature *out);

// The number of the call that the rank is in, or 0 if it is in none.
uint64_t history_current(const history *log);

// Appends "is in call 9, barrier()", "last finished call 8, ..." or "has made no call", in the past tense if
// the rank is `gone`. Returns that call's number, or 0.
uint64_t history_describe_latest(const history *log, bool gone, text *out);

// Appends up to `most` calls numbered below `before`, latest first: "#8 barrier(), #7 ...".
void history_quote(const history *log, uint64_t before, int most, text *out);

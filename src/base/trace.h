// Perfetto traces: one file for each process in the folder COTERIE_TRACE, all on the host's monotonic clock.
#pragma once

#include <stdatomic.h>

#include "base/status.h"

extern atomic_bool trace_on;

static inline bool trace_enabled(void) {
  return UNLIKELY(atomic_load_explicit(&trace_on, memory_order_relaxed));
}

// Starts tracing if COTERIE_TRACE asks for it and it has not started. The process is named after `rank`.
cot_status trace_start(int rank);

// Records a span of this thread from `begin` (clock_nanoseconds) until now. `category` is a plain word;
// `name` and `detail`, which may be NULL, are any text.
COLD void trace_span(const char *category, const char *name, const char *detail, int64_t begin);

// Writes out what has been recorded. The file is whole JSON after each flush, and there is one at exit.
void trace_flush(void);

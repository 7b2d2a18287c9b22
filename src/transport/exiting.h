// From `exit` on, the progress thread leaves UCX alone, whose destructors are about to run. A call from a
// later exit handler brings the thread back until that handler returns. These need no lock.
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

extern atomic_bool network_exiting;

COLD void network_postpone_exit(void);

// For the start of every call on a communicator.
static inline void network_note_call(void) {
  if (UNLIKELY(atomic_load_explicit(&network_exiting, memory_order_relaxed))) network_postpone_exit();
}

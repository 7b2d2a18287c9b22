// Counted references.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

static inline void reference_add(atomic_size_t *count) {
  atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

// Returns whether that was the last one, in which case the caller frees the object.
static inline bool reference_drop(atomic_size_t *count) {
  // Each holder's release pairs with the acquire of the last. The only holder need not write at all.
  return atomic_load_explicit(count, memory_order_acquire) == 1 ||
         atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

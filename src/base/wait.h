// The one way to wait: spin briefly, then yield, then sleep on a futex. Deadlines, liveness checks and the
// warning about a long wait all live in its slow path. tests/model/slots.pml checks the protocol.
#pragma once

#include <stdatomic.h>

#include "base/status.h"

// Where waiters sleep, in private or shared memory.
// Bit 0 says that someone may be asleep; the rest counts rings.
typedef struct {
  _Atomic uint32_t word;
} bell;

COLD void bell_wake(bell *target);

// Call after the store that ends somebody's wait. Enters the kernel only if somebody sleeps.
static inline void bell_ring(bell *target) {
  // Pairs with the fence in bell_arm: either we see the sleeper's bit, or it sees our store.
  atomic_thread_fence(memory_order_seq_cst);
  if (UNLIKELY(atomic_load_explicit(&target->word, memory_order_relaxed) & 1)) bell_wake(target);
}

// What one kind of wait means. Only `pending` is required; each function gets the wait's context.
typedef struct {
  // NULL once the wait is over. Until then, the bell that rings when it is worth asking again.
  bell *(*pending)(void *context);
  // A failure that ends the wait: a dead peer, a cancellation. Asked before each sleep, so at least once a
  // tick. It is ignored if `pending` then says that the wait is over.
  cot_status (*check)(void *context);
  // A number that changes when those waited for get work done, which restarts the timeout.
  uint64_t (*progress)(void *context);
  // Completes "... after 30 s: " with who is missing. Waits that have it show in traces.
  void (*describe)(void *context, text *out);
  // Whether this waiter is the one to warn on stderr about a long wait. Without it there is no warning.
  bool (*claim_warning)(void *context);
  // Replaces the futex, and the spinning before it, for a wait on descriptors or on the caller's store.
  void (*sleep)(void *context, int milliseconds);
  // The wait is expected to be long, so it goes straight to sleep.
  bool idle;
} wait_kind;

typedef struct {
  double timeout;  // seconds without progress, or INFINITY
  bool crowded;    // more ranks than cores: spinning would keep the awaited rank off its core
} wait_limits;

// Returns COT_OK once nothing is pending, or else the failure from `check`, or COT_TIMEOUT. A wait with no
// `check` and no timeout looks only once a second unless its bell rings.
cot_status wait_until(const wait_kind *kind, void *context, wait_limits limits);

// The first phase of wait_until, a few microseconds long; returns whether the wait is over. The shortest
// waits try it by itself first, so that `pending` is inlined.
ALWAYS_INLINE bool wait_spin(bell *(*pending)(void *context), void *context) {
  enum { SPINS = 128 };
  for (int spin = 0; spin < SPINS; spin++) {
    if (!pending(context)) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
  }
  return false;
}

// A word in shared memory that the kernel marks when its owner dies.
//
// A sleeping thread holds the word as a robust futex. That works across pid namespaces, needs no descriptor,
// is not inherited by a forked child, and shows the death before the process's memory has been torn down.
#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include "base/wait.h"

// 0 before its owner joins, then the keeper's thread id, or LIFE_UNWATCHED where robust futexes are refused.
typedef _Atomic uint32_t life_word;

enum { LIFE_UNWATCHED = FUTEX_TID_MASK };

typedef struct {
  life_word *word;
  pthread_t thread;
  struct robust_list_head list;
  struct robust_list entry;
  void (*job)(void *context);
  void *job_context;
  atomic_bool released;  // to do its job, if it has one, and then to end
  bell changed;
} life_keeper;

// Returns once the word is set. `keeper` is zeroed, and must stay where it is until life_end.
cot_status life_begin(life_keeper *keeper, life_word *word);

// Has the thread run `job`, rather than sleep, for the rest of its life. The job may free the keeper.
void life_assign(life_keeper *keeper, void (*job)(void *context), void *context);

// Ends the thread, whose job must be returning, and marks the word. The job itself may call this. Does
// nothing unless life_begin succeeded.
void life_end(life_keeper *keeper);

static inline bool life_over(uint32_t word) { return word & FUTEX_OWNER_DIED; }

// Whether the word alone shows that its owner lives.
static inline bool life_watched(uint32_t word) { return word < LIFE_UNWATCHED; }

#include "bootstrap/life.h"

#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.h"

static const wait_limits unlimited = {.timeout = INFINITY, .crowded = true};

static bell *word_unset(void *context) {
  life_keeper *keeper = context;
  return atomic_load(keeper->word) ? NULL : &keeper->changed;
}

static bell *not_released(void *context) {
  life_keeper *keeper = context;
  return atomic_load(&keeper->released) ? NULL : &keeper->changed;
}

// This thread locks no robust mutex, so it can replace the C library's list with one of its own.
static void *keep(void *context) {
  life_keeper *keeper = context;
  keeper->list.list.next = &keeper->entry;
  keeper->entry.next = &keeper->list.list;
  keeper->list.futex_offset = (long)((uintptr_t)keeper->word - (uintptr_t)&keeper->entry);
  bool watched = syscall(SYS_set_robust_list, &keeper->list, sizeof keeper->list) == 0;
  atomic_store(keeper->word, watched ? (uint32_t)gettid() : LIFE_UNWATCHED);
  bell_ring(&keeper->changed);
  wait_until(&(wait_kind){.pending = not_released, .idle = true}, keeper, unlimited);
  if (keeper->job) keeper->job(keeper->job_context);
  return NULL;
}

cot_status life_begin(life_keeper *keeper, life_word *word) {
  keeper->word = word;
  cot_status status = process_start_thread(&keeper->thread, "coterie-life", keep, keeper);
  if (status == COT_OK) return wait_until(&(wait_kind){.pending = word_unset}, keeper, unlimited);
  keeper->word = NULL;
  return status;
}

static void release(life_keeper *keeper) {
  atomic_store(&keeper->released, true);
  bell_ring(&keeper->changed);
}

void life_assign(life_keeper *keeper, void (*job)(void *context), void *context) {
  keeper->job = job;
  keeper->job_context = context;
  release(keeper);
}

void life_end(life_keeper *keeper) {
  if (!keeper->word) return;
  release(keeper);
  if (pthread_equal(pthread_self(), keeper->thread)) {
    // The list will be freed before this thread ends.
    syscall(SYS_set_robust_list, NULL, sizeof keeper->list);
    pthread_detach(keeper->thread);
  } else {
    pthread_join(keeper->thread, NULL);
  }
  atomic_store(keeper->word, FUTEX_OWNER_DIED);
  keeper->word = NULL;
}

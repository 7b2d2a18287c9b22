// This process's identity, which a fork changes, and the threads that the library starts in it.
#pragma once

#include <pthread.h>

#include "base/status.h"

// Counts the forks between the program's start and this process. A handle remembers the value that it was
// made under, and refuses to work under another.
extern unsigned process_generation;

// COT_OK unless `what` (such as "communicator") was made before a fork, in the parent.
static inline cot_status process_check_owner(unsigned generation, const char *what) {
  if (LIKELY(generation == process_generation)) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "this %s belongs to the parent process and cannot be used after fork",
              what);
}

// Guards the library's few process-wide tables. It is held across fork, so that a child finds them whole.
void process_lock(void);
void process_unlock(void);

// Starts a thread that receives no signals, so that the program's handlers run where it expects them.
cot_status process_start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

// Fills `out` with up to 256 bytes from the kernel's random source.
cot_status process_random(void *out, size_t bytes);

// A random number that tells this process from every other, in whatever pid namespace.
cot_status process_identity(uint64_t *out);

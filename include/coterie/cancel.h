// Cancellation tokens: a one-way flag that interrupts set-up and then fails the communicators made with it.
#ifndef COTERIE_CANCEL_H
#define COTERIE_CANCEL_H

#include <coterie/status.h>

// Makes a token, which the caller releases. Never blocks; any thread.
COT_API cot_status cot_cancel_create(cot_cancel **out);

// Sets the flag for good. Never waits for another rank; any thread, but not a signal handler.
COT_API void cot_cancel_trigger(cot_cancel *cancel);

// Whether the flag is set. Never blocks; any thread.
COT_API bool cot_cancel_triggered(const cot_cancel *cancel);

// Drops the caller's reference; communicators hold their own. NULL is ignored. Never blocks; any thread.
COT_API void cot_cancel_release(cot_cancel *cancel);

typedef void cot_wait_callback(void *context);

// Has this thread run `callback` about every 20 ms while it sleeps in a call, until this is called with NULL.
// That is where an interpreter runs its signal handlers. To end the wait, the callback aborts the
// communicator or triggers the token; it makes no other call that the waiting one excludes. Its own waits do
// not run it again. Never blocks.
COT_API void cot_on_long_wait(cot_wait_callback *callback, void *context);

#endif

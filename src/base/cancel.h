// The library's side of a cancellation token.
#pragma once

#include <coterie/cancel.h>

// Adds a reference. NULL is ignored.
void cancel_retain(cot_cancel *cancel);

// COT_CANCELLED if `cancel`, which may be NULL, has been triggered.
cot_status cancel_check(const cot_cancel *cancel);

typedef struct cancel_listener {
  void (*notify)(void *context);  // runs under process_lock, so it must be brief and must not take that lock
  void *context;
  cot_cancel *token;
  struct cancel_listener *next;
} cancel_listener;

// Has `listener` notified when `cancel` is triggered, or now if it has been. Holds a reference to the token
// until cancel_unlisten. With a NULL token, both do nothing.
void cancel_listen(cancel_listener *listener, cot_cancel *cancel, void (*notify)(void *), void *context);

// Once this returns, `notify` is not running and will not run.
void cancel_unlisten(cancel_listener *listener);

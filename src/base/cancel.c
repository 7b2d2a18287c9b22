#include "base/cancel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/process.h"
#include "base/reference.h"

struct cot_cancel {
  atomic_bool triggered;
  atomic_size_t references;
  cancel_listener *listeners;  // guarded by process_lock
};

cot_status cot_cancel_create(cot_cancel **out) {
  TRY(CLEAR_OUTPUT(out));
  *out = calloc(1, sizeof **out);
  if (!*out) return FAIL(COT_OUT_OF_MEMORY, "no memory for a cancellation token");
  atomic_init(&(*out)->references, 1);
  return COT_OK;
}

void cot_cancel_trigger(cot_cancel *cancel) {
  if (!cancel) return;
  process_lock();
  if (!atomic_exchange(&cancel->triggered, true)) {
    for (cancel_listener *each = cancel->listeners; each; each = each->next) each->notify(each->context);
  }
  process_unlock();
}

bool cot_cancel_triggered(const cot_cancel *cancel) { return cancel && atomic_load(&cancel->triggered); }

void cancel_retain(cot_cancel *cancel) {
  if (cancel) reference_add(&cancel->references);
}

void cot_cancel_release(cot_cancel *cancel) {
  if (cancel && reference_drop(&cancel->references)) free(cancel);
}

cot_status cancel_check(const cot_cancel *cancel) {
  return cot_cancel_triggered(cancel) ? FAIL(COT_CANCELLED, "the cancellation token was triggered") : COT_OK;
}

void cancel_listen(cancel_listener *listener, cot_cancel *cancel, void (*notify)(void *), void *context) {
  *listener = (cancel_listener){.notify = notify, .context = context, .token = cancel};
  if (!cancel) return;
  reference_add(&cancel->references);
  process_lock();
  listener->next = cancel->listeners;
  cancel->listeners = listener;
  if (cot_cancel_triggered(cancel)) notify(context);
  process_unlock();
}

void cancel_unlisten(cancel_listener *listener) {
  if (!listener->token) return;
  process_lock();
  cancel_listener **link = &listener->token->listeners;
  while (*link != listener) link = &(*link)->next;
  *link = listener->next;
  process_unlock();
  cot_cancel_release(listener->token);
  listener->token = NULL;
}

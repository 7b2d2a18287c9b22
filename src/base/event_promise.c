// Events that the caller, or other events, complete: promises and joins.
#include "base/event.h"
#include "base/process.h"
#include "base/reference.h"

// Lives in its event's storage, and holds a reference to it.
struct cot_promise {
  event_listener source;
  atomic_bool set;
};

cot_status cot_promise_create(cot_promise **promise, cot_event **event) {
  if (promise) *promise = NULL;
  if (event) *event = NULL;
  if (!promise || !event) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", promise ? "event" : "promise");
  TRY(event_create(NULL, sizeof(cot_promise), event));
  *promise = event_storage(cot_event_retain(*event));
  atomic_init(&(*promise)->set, false);
  return COT_OK;
}

// Wins the right to complete the event.
static cot_status claim(cot_promise *promise) {
  if (!promise) return FAIL(COT_INVALID_ARGUMENT, "promise is NULL");
  TRY(process_check_owner(event_of_storage(promise)->generation, "promise"));
  if (atomic_exchange(&promise->set, true)) return FAIL(COT_INVALID_ARGUMENT, "the promise is already set");
  return COT_OK;
}

cot_status cot_promise_set_ready(cot_promise *promise) {
  TRY(claim(promise));
  event_complete(event_of_storage(promise), COT_OK, NULL);
  return COT_OK;
}

cot_status cot_promise_set_error(cot_promise *promise, cot_status status, const char *message) {
  if (status == COT_OK) return FAIL(COT_INVALID_ARGUMENT, "COT_OK is no error; use cot_promise_set_ready");
  if (!message) return FAIL(COT_INVALID_ARGUMENT, "message is NULL");
  TRY(claim(promise));
  event_complete(event_of_storage(promise), status, message);
  return COT_OK;
}

static void forward(event_listener *source, cot_event *done) {
  event_complete(event_of_storage(source), done->status, event_message(done));
}

cot_status cot_promise_set_from(cot_promise *promise, cot_event *source) {
  TRY(event_check(source, "source"));
  if (promise == event_storage(source)) {
    return FAIL(COT_INVALID_ARGUMENT, "a promise cannot be set from its own event");
  }
  TRY(claim(promise));
  event_listen(source, &promise->source, forward);
  return COT_OK;
}

void cot_promise_destroy(cot_promise *promise) {
  if (!promise) return;
  cot_event *event = event_of_storage(promise);
  if (event->generation != process_generation) return;
  bool was_set = atomic_exchange(&promise->set, true);
  if (!was_set) event_complete(event, COT_CANCELLED, "the event's promise was destroyed without being set");
  cot_event_release(event);
}

typedef struct join join;

typedef struct {
  event_listener listener;
  join *whole;
} join_part;

struct join {
  atomic_size_t pending;
  size_t count;
  join_part parts[];
};

static void finish_part(event_listener *listener, cot_event *done) {
  join *whole = ((join_part *)listener)->whole;
  cot_event_retain(done);
  if (!reference_drop(&whole->pending)) return;
  cot_event *failed = NULL;
  for (size_t i = 0; i < whole->count; i++) {
    cot_event *part = whole->parts[i].listener.event;
    if (!failed && part->status != COT_OK) {
      failed = part;
    } else {
      cot_event_release(part);
    }
  }
  event_complete(event_of_storage(whole), failed ? failed->status : COT_OK,
                 failed ? event_message(failed) : NULL);
  cot_event_release(failed);
}

cot_status cot_event_join(cot_event *const *events, size_t count, cot_event **out) {
  TRY(CLEAR_OUTPUT(out));
  if (count == 0) return event_create_ready(out);
  if (!events) return FAIL(COT_INVALID_ARGUMENT, "events is NULL");
  for (size_t i = 0; i < count; i++) TRY(event_check(events[i], "an entry of events"));
  TRY(event_create(NULL, sizeof(join) + count * sizeof(join_part), out));
  join *whole = event_storage(*out);
  atomic_init(&whole->pending, count);
  whole->count = count;
  for (size_t i = 0; i < count; i++) {
    whole->parts[i].whole = whole;
    event_listen(events[i], &whole->parts[i].listener, finish_part);
  }
  return COT_OK;
}

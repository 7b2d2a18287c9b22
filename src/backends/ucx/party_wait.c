// Waiting on the network. A caller works the hub itself while it spins, and leaves that to the hub's thread
// once it sleeps.
#include "backends/ucx/party.h"

typedef struct {
  party *self;
  const party_wait_kind *kind;
  void *context;
  uint64_t progress;
  bool over, asleep;
} waiter;

static bell *pending(void *context) {
  waiter *wait = context;
  party *self = wait->self;
  hub *station = self->hub;
  hub_lock(station);
  wait->over = !station->wire || wait->kind->over(self, wait->context);
  if (!wait->over && !wait->asleep) {
    hub_visit(station);
    wait->over = wait->kind->over(self, wait->context);
  }
  uint64_t before = wait->progress;
  if (wait->kind->progress) wait->progress = wait->kind->progress(self, wait->context);
  if (wait->kind->completes_events) hub_complete(station);
  hub_unlock(station);
  return wait->over || wait->progress != before ? NULL : &station->changed;
}

static cot_status check(void *context) {
  waiter *wait = context;
  party *self = wait->self;
  if (!wait->kind->despite_failure) TRY(party_status(self));
  if (wait->kind->check_unlocked) TRY(wait->kind->check_unlocked(self, wait->context));
  if (!wait->asleep) hub_delegate(self->hub, true);
  wait->asleep = true;
  hub_lock(self->hub);
  // The hub's thread may be held up in a callback.
  hub_turn(self->hub, true);
  failure verdict = {COT_OK, ""};
  if (wait->kind->check && !wait->kind->over(self, wait->context))
    failure_capture(&verdict, wait->kind->check(self, wait->context));
  hub_unlock(self->hub);
  return failure_raise(&verdict);
}

static void describe(void *context, text *out) {
  waiter *wait = context;
  hub_lock(wait->self->hub);
  if (wait->kind->describe) wait->kind->describe(wait->self, wait->context, out);
  hub_unlock(wait->self->hub);
}

// Ranks on different hosts cannot cheaply agree who speaks, so each does.
static bool claim_warning(void *context) { return ((waiter *)context)->kind->describe; }

cot_status party_await(party *self, const party_wait_kind *kind, void *context, double timeout) {
  static const wait_kind for_network = {
      .pending = pending, .check = check, .describe = describe, .claim_warning = claim_warning};
  waiter wait = {.self = self, .kind = kind, .context = context};
  cot_status status = COT_OK;
  // Working the hub, this thread may come upon the failures of other communicators.
  error_guard guard;
  error_guard_begin(&guard);
  // Progress ends one wait and starts the next, with a fresh spin and a fresh timeout.
  while (status == COT_OK && !wait.over) {
    status = wait_until(&for_network, &wait, (wait_limits){timeout, self->hub->crowded});
    if (wait.asleep) hub_delegate(self->hub, false);
    wait.asleep = false;
  }
  return error_guard_end(&guard, status);
}

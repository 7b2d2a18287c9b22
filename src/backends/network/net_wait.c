// Waiting on the network. A caller polls it while it is awake, and leaves that to the progress thread once it
// sleeps.
#include "backends/network/net_group.h"

typedef struct {
  net_group *group;
  const net_wait_kind *kind;
  void *context;
  const collective *limits;
  uint64_t progress;
  bool over, asleep;
} net_waiter;

static int source_of(const net_waiter *waiter) {
  return waiter->kind->source ? waiter->kind->source(waiter->group, waiter->context) : COT_NO_RANK;
}

// Progress ends one wait and starts the next, with a fresh spin and a fresh timeout.
static bell *pending(void *context) {
  net_waiter *waiter = context;
  net_group *self = waiter->group;
  network_lock();
  waiter->over = waiter->kind->over(self, waiter->context);
  if (!waiter->over) {
    int source = source_of(waiter);
    network_poll(self->context.net, source < 0 ? source : self->members[source].network_rank);
    waiter->over = waiter->kind->over(self, waiter->context);
  }
  uint64_t before = waiter->progress;
  if (waiter->kind->progress) waiter->progress = waiter->kind->progress(self, waiter->context);
  if (waiter->progress != before && waiter->kind->holds_up_host && self->neighbours)
    atomic_fetch_add_explicit(&self->neighbours->group->self->pulse, 2, memory_order_relaxed);
  bell *wake_up = self->wake_up;
  network_unlock();
  return waiter->over || waiter->progress != before ? NULL : wake_up;
}

static cot_status check(void *context) {
  net_waiter *waiter = context;
  net_group *self = waiter->group;
  if (!waiter->kind->despite_failure) TRY(net_group_status(self));
  if (waiter->kind->check_unlocked) TRY(waiter->kind->check_unlocked(self, waiter->context));
  network_lock();
  if (!waiter->asleep) network_delegate(true);
  waiter->asleep = true;
  // The progress thread may be held up in a callback.
  network_poll(self->context.net, COT_NO_RANK);
  bool over = waiter->kind->over(self, waiter->context);
  if (over) bell_wake(self->wake_up);
  failure verdict = {.status = COT_OK};
  if (waiter->kind->check && !over) failure_capture(&verdict, waiter->kind->check(self, waiter->context));
  network_unlock();
  return failure_raise(&verdict);
}

static double timeout(void *context) {
  const net_waiter *waiter = context;
  return endpoint_timeout(waiter->group->owner, waiter->limits);
}

static void describe(void *context, text *out) {
  net_waiter *waiter = context;
  network_lock();
  if (waiter->kind->describe) waiter->kind->describe(waiter->group, waiter->context, out);
  network_unlock();
}

// Ranks on different hosts cannot cheaply agree who speaks, so each does.
static bool claim_warning(void *context) { return ((net_waiter *)context)->kind->describe; }

cot_status net_await(net_group *self, const net_wait_kind *kind, void *context, const collective *limits) {
  static const wait_kind for_network = {.pending = pending,
                                        .check = check,
                                        .timeout = timeout,
                                        .describe = describe,
                                        .claim_warning = claim_warning};
  net_waiter waiter = {.group = self, .kind = kind, .context = context, .limits = limits};
  cot_status status = COT_OK;
  // Polling the network, this thread may come upon the failures of other communicators.
  error_guard guard;
  error_guard_begin(&guard);
  while (status == COT_OK && !waiter.over) {
    status = wait_until(&for_network, &waiter, (wait_limits){.crowded = self->crowded});
    if (!waiter.asleep) continue;
    waiter.asleep = false;
    network_lock();
    network_delegate(false);
    if (status == COT_TIMEOUT && !net_group_stopped(self))
      failure_blame(COT_CAUSE_LATE, net_stalls_culprit(self, source_of(&waiter)), self->rank);
    network_unlock();
  }
  return error_guard_end(&guard, status);
}

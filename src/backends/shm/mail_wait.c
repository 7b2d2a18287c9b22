// Waiting for transfers, and moving along those that nobody waits for.
//
// Waking a thread costs more than a short message does. So the background thread is woken only by the first
// of a run of transfers, and then looks in every millisecond; it takes over when no caller has been by.
#include <math.h>

#include "backends/shm/shm.h"
#include "base/clock.h"
#include "bootstrap/diagnosis.h"

#define NAP_SECONDS 0.001
enum { NAPS_BEFORE_SLEEP = 50 };

typedef struct {
  shm_endpoint *shm;
  transfer_batch *batch;  // NULL for the background thread
  uint64_t caller_visits;
  double gives_up_at;  // in the clock's seconds, or 0 for never
} mail_waiter;

static bool any_unattended(mailbox *box) {
  pthread_mutex_lock(&box->lock);
  bool any = box->unattended > 0;
  pthread_mutex_unlock(&box->lock);
  return any;
}

static const transfer_batch *own_batch(const mail_waiter *waiter) {
  return waiter->batch && !waiter->batch->event ? waiter->batch : NULL;
}

// An event may also be failed by its stream, before the batch has started.
static bool wait_over(const mail_waiter *waiter) {
  const transfer_batch *batch = waiter->batch;
  if (waiter->gives_up_at > 0 && clock_seconds() >= waiter->gives_up_at) return true;
  if (batch) return mailbox_done(batch) || (batch->event && event_is_done(batch->event));
  mailbox *box = &waiter->shm->mail;
  return atomic_load(&box->caller_visits) != waiter->caller_visits || !any_unattended(box);
}

static bell *unfinished(void *context) {
  mail_waiter *waiter = context;
  bool failed = atomic_load(&waiter->shm->closing) || group_failed(&waiter->shm->group);
  for (bool moved = true; moved && !wait_over(waiter);) {
    moved = mailbox_pump(waiter->shm, waiter->batch ? PUMP_QUICK : PUMP_BACKGROUND, own_batch(waiter));
  }
  if (wait_over(waiter)) return NULL;
  // After a failure nothing more will come, and a stream may fail the event without ringing for mail.
  cot_event *event = waiter->batch ? waiter->batch->event : NULL;
  return event && failed ? &event->completed : &waiter->shm->group.self->mail;
}

// A peer that has nothing in flight is not reading its channels, so its background thread must be called.
static void summon_full_channels(shm_endpoint *shm) {
  mailbox *box = &shm->mail;
  pthread_mutex_lock(&box->lock);
  for (int i = 0; i < box->link_count; i++) {
    const peer_link *link = box->links[i];
    if (!link->sending.first && !link->accepting.first) continue;
    member *peer = &shm->group.table->members[link->peer];
    atomic_store(&peer->summoned, true);
    bell_ring(&peer->summons);
  }
  pthread_mutex_unlock(&box->lock);
}

static uint64_t records_for(const mailbox *box, const transfer *request) {
  if (request->peer == COT_ANY_RANK) return atomic_load(&box->records_moved);
  const peer_link *link = box->by_rank[request->peer];
  return link ? link->in.records + (request->direction == COT_SEND ? link->out.records : 0) : 0;
}

// Only the ranks that the batch needs count, or a talkative rank would hide a late one for ever.
static uint64_t batch_progress(const mailbox *box, const transfer_batch *batch) {
  uint64_t records = 0;
  for (size_t i = 0; i < batch->count; i++) {
    if (batch->transfers[i].stage != STAGE_DONE) records += records_for(box, &batch->transfers[i]);
  }
  return records;
}

static uint64_t progress(void *context) {
  mail_waiter *waiter = context;
  mailbox *box = &waiter->shm->mail;
  if (!waiter->batch) return atomic_load(&box->records_moved);
  pthread_mutex_lock(&box->lock);
  const transfer_batch *batch = box->batches;
  while (batch && batch != waiter->batch) batch = batch->next;
  // Nobody is late for a batch that its stream has yet to start.
  uint64_t records = batch ? batch_progress(box, batch) : (uint64_t)clock_nanoseconds();
  pthread_mutex_unlock(&box->lock);
  return records;
}

static const transfer *oldest_unfinished(const mail_waiter *waiter) {
  const transfer *oldest = NULL;
  for (const transfer_batch *batch = waiter->shm->mail.batches; batch; batch = batch->next) {
    if (waiter->batch ? batch != waiter->batch : !batch->event) continue;
    for (size_t i = batch->count; i-- > 0;) {
      if (batch->transfers[i].stage != STAGE_DONE) oldest = &batch->transfers[i];
    }
  }
  return oldest;
}

static void describe(void *context, text *out) {
  mail_waiter *waiter = context;
  shm_endpoint *shm = waiter->shm;
  pthread_mutex_lock(&shm->mail.lock);
  const transfer *request = oldest_unfinished(waiter);
  if (request) {
    transfer_describe(request, out);
    describe_awaited_source(&shm->group, request->peer, out);
    // The commonest cause is a wrong tag.
    for (const transfer *kept = shm->mail.unexpected.first; kept && request->direction == COT_RECV;
         kept = kept->next) {
      if (request->peer != COT_ANY_RANK && request->peer != kept->peer) continue;
      text_append(out, "; a message from rank %d with tag %d has not been received", kept->peer, kept->tag);
      break;
    }
  }
  pthread_mutex_unlock(&shm->mail.lock);
}

// A batch with an event may have no waiter, so the background thread keeps a clock for each.
static void fail_if_overdue(shm_endpoint *shm) {
  mail_waiter late = {.shm = shm};
  pthread_mutex_lock(&shm->mail.lock);
  double now = clock_seconds();
  for (transfer_batch *batch = shm->mail.batches; batch; batch = batch->next) {
    if (!batch->event) continue;
    uint64_t records = batch_progress(&shm->mail, batch);
    if (transfer_batch_stalled(batch, records, now) >= shm->timeout) late.batch = batch;
  }
  pthread_mutex_unlock(&shm->mail.lock);
  if (!late.batch) return;
  text missing = {0};
  describe(&late, &missing);
  if (missing.length)
    shm_fail(shm, FAIL(COT_TIMEOUT, "timed out after %g s: %s", shm->timeout, missing.chars));
}

// A failure completes the batch, which ends the wait.
static cot_status check(void *context) {
  mail_waiter *waiter = context;
  mailbox_pump(waiter->shm, waiter->batch ? PUMP_CAREFUL : PUMP_BACKGROUND, NULL);
  summon_full_channels(waiter->shm);
  if (!waiter->batch) fail_if_overdue(waiter->shm);
  return COT_OK;
}

static bool claim_warning(void *context) {
  return shm_claim_own_warning(((mail_waiter *)context)->shm, progress(context));
}

static void wait_with_deadline(mail_waiter *waiter) {
  wait_kind for_transfers = {.pending = unfinished,
                             .check = check,
                             .progress = progress,
                             .describe = describe,
                             .claim_warning = claim_warning,
                             .idle = !waiter->batch};
  shm_endpoint *shm = waiter->shm;
  cot_status status = wait_until(&for_transfers, waiter, (wait_limits){shm->timeout, shm->base.crowded});
  if (status == COT_OK) return;
  shm_fail(shm, status);
  // Another thread may be about to complete the batch, which must outlive that.
  wait_until(&(wait_kind){.pending = unfinished}, waiter, (wait_limits){INFINITY, true});
}

cot_status mail_transfer(endpoint *self, transfer *request) {
  shm_endpoint *shm = shm_of(self);
  pthread_mutex_lock(&shm->mail.lock);
  bool done = messages_shortcut(shm, request);
  pthread_mutex_unlock(&shm->mail.lock);
  if (done) return COT_OK;
  transfer_batch batch = {.transfers = request, .count = 1};
  // This thread may come upon the failure of another transfer, after its own is done.
  error_guard guard;
  error_guard_begin(&guard);
  mailbox_start(shm, &batch);
  if (!mailbox_done(&batch)) wait_with_deadline(&(mail_waiter){.shm = shm, .batch = &batch});
  return error_guard_end(&guard, batch.failed ? shm_status(shm) : COT_OK);
}

// Unless a caller waits for it without limit, a batch's deadline is the background thread's business.
void mail_advance(shm_endpoint *shm, transfer_batch *batch, double seconds) {
  static const wait_kind for_event = {.pending = unfinished, .check = check};
  mail_waiter waiter = {.shm = shm, .batch = batch};
  if (isinf(seconds)) {
    wait_with_deadline(&waiter);
  } else if (seconds > 0) {
    waiter.gives_up_at = clock_seconds() + seconds;
    wait_until(&for_event, &waiter, (wait_limits){seconds, shm->base.crowded});
  } else {
    mailbox_pump(shm, PUMP_QUICK, NULL);
  }
}

static bell *not_summoned(void *context) {
  shm_endpoint *shm = context;
  return atomic_load(&shm->group.self->summoned) || atomic_load(&shm->closing) ? NULL
                                                                               : &shm->group.self->summons;
}

static bell *not_needed(void *context) {
  return atomic_load(&((shm_endpoint *)context)->mail.watched) ? NULL : not_summoned(context);
}

// Returns whether there was anything to do.
static bool look_in(shm_endpoint *shm) {
  mailbox *box = &shm->mail;
  mail_waiter waiter = {.shm = shm, .caller_visits = atomic_load(&box->caller_visits)};
  wait_until(&(wait_kind){.pending = not_summoned, .idle = true}, shm, (wait_limits){.timeout = NAP_SECONDS});
  bool summoned = atomic_exchange(&shm->group.self->summoned, false);
  if (!summoned && !any_unattended(box)) return false;
  check(&waiter);
  if (!wait_over(&waiter)) wait_with_deadline(&waiter);
  return true;
}

void mail_serve(shm_endpoint *shm) {
  mailbox *box = &shm->mail;
  while (!atomic_load(&shm->closing)) {
    wait_until(&(wait_kind){.pending = not_needed, .idle = true}, shm, (wait_limits){.timeout = INFINITY});
    for (int quiet = 0; quiet < NAPS_BEFORE_SLEEP && !atomic_load(&shm->closing);)
      quiet = look_in(shm) ? 0 : quiet + 1;
    pthread_mutex_lock(&box->lock);
    atomic_store(&box->watched, box->unattended > 0);
    pthread_mutex_unlock(&box->lock);
  }
}

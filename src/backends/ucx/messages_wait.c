// Waiting for sends and receives. Whoever works the hub keeps the deadlines, since a batch with an event may
// have no waiter.
#include <math.h>

#include "backends/ucx/party.h"
#include "base/clock.h"

static void describe(party *self, void *context, text *out) {
  // It is not on the list until its stream has started it.
  const transfer_batch *batch = self->mail.batches;
  while (batch && batch != context) batch = batch->next;
  const transfer *oldest = NULL;
  for (size_t i = batch ? batch->count : 0; i-- > 0;) {
    if (batch->transfers[i].stage != MESSAGE_DONE) oldest = &batch->transfers[i];
  }
  if (!oldest) return;
  transfer_describe(oldest, out);
  party_describe_source(self, oldest->peer, out);
  // The commonest cause is a wrong tag.
  for (const frame *kept = self->mail.unexpected.first; kept && oldest->direction == COT_RECV;
       kept = kept->next) {
    if (oldest->peer != COT_ANY_RANK && oldest->peer != kept->header.rank) continue;
    text_append(out, "; a message from rank %d with tag %d has not been received", kept->header.rank,
                kept->header.tag);
    break;
  }
}

// Only the ranks that it needs count, or a talkative rank would hide a late one for ever.
static uint64_t frames_for(const party *self, const transfer *request) {
  if (request->peer == COT_ANY_RANK) return self->mail.moved;
  const party_peer *peer = &self->peers[request->peer];
  return peer->messages_in + (request->direction == COT_SEND ? peer->pieces_out : 0);
}

static cot_status watch_batch(party *self, transfer_batch *batch, double now) {
  uint64_t frames = 0;
  for (const transfer *request = batch->transfers; request < batch->transfers + batch->count; request++) {
    if (request->stage == MESSAGE_DONE) continue;
    TRY(messages_check_peer(self, request));
    frames += frames_for(self, request);
  }
  if (transfer_batch_stalled(batch, frames, now) < self->timeout) return COT_OK;
  text missing = {0};
  describe(self, batch, &missing);
  return FAIL(COT_TIMEOUT, "timed out after %g s: %s", self->timeout, missing.chars);
}

cot_status messages_watch(party *self) {
  const double look_seconds = 0.01;
  double now = clock_seconds();
  if (now - self->mail.watched_at < look_seconds) return COT_OK;
  self->mail.watched_at = now;
  for (transfer_batch *batch = self->mail.batches; batch; batch = batch->next)
    TRY(watch_batch(self, batch, now));
  return COT_OK;
}

// An event may also be failed by its stream, before the batch has started.
static bool over(party *self, void *context) {
  const transfer_batch *batch = context;
  return (void)self, atomic_load(&batch->done) || (batch->event && event_is_done(batch->event));
}

static uint64_t progress(party *self, void *context) { return (void)context, self->mail.moved; }

static void await_batch(party *self, transfer_batch *batch) {
  static const party_wait_kind for_batch = {.over = over,
                                            .progress = progress,
                                            .describe = describe,
                                            .despite_failure = true,
                                            .completes_events = true};
  party_await(self, &for_batch, batch, INFINITY);
}

cot_status messages_transfer(party *self, transfer *request) {
  transfer_batch batch = {.transfers = request, .count = 1};
  // This thread may come upon the failure of another transfer, after its own is done.
  error_guard guard;
  error_guard_begin(&guard);
  messages_start(self, &batch);
  if (!atomic_load(&batch.done)) await_batch(self, &batch);
  return error_guard_end(&guard, batch.failed ? party_status(self) : COT_OK);
}

typedef struct {
  transfer_batch *batch;
  double end;  // in the clock's seconds
} brief_wait;

static bool time_is_up(party *self, void *context) {
  const brief_wait *wait = context;
  return over(self, wait->batch) || clock_seconds() >= wait->end;
}

void messages_advance(party *self, transfer_batch *batch, double seconds) {
  static const party_wait_kind for_a_while = {
      .over = time_is_up, .despite_failure = true, .completes_events = true};
  if (isinf(seconds)) {
    await_batch(self, batch);
  } else if (seconds > 0) {
    party_await(self, &for_a_while, &(brief_wait){batch, clock_seconds() + seconds}, seconds);
  } else {
    hub_lock(self->hub);
    hub_visit(self->hub);
    hub_complete(self->hub);
    hub_unlock(self->hub);
  }
}

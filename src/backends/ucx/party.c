#include "backends/ucx/party.h"

#include <coterie/transfer.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/reference.h"

cot_status party_enter(party *self, hub *station, const invitation *invited, const int *links) {
  self->peers = calloc((size_t)invited->size, sizeof *self->peers);
  if (!self->peers) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  for (int rank = 0; rank < invited->size; rank++) self->peers[rank].link = links[rank];
  // With the members in it, ranks that disagree about them after a shrink cannot meet.
  secret name = secret_derive(&invited->key, "party", links, (size_t)invited->size * sizeof *links);
  memcpy(&self->id, name.bytes, sizeof self->id);
  self->rank = invited->rank;
  self->size = invited->size;
  self->timeout = invited->limits.timeout;
  self->hub = station;
  calls_prepare(self);
  reference_add(&station->references);
  hub_lock(station);
  hub_seat(station, self);
  hub_unlock(station);
  return COT_OK;
}

uint64_t party_send(party *self, int rank, frame_header header, const void *data, size_t bytes) {
  header.party = self->id;
  header.rank = self->rank;
  return wire_send(self->hub->wire, self->peers[rank].link, &header, data, bytes);
}

// Set-up connects each rank to those 1, 2, 4... away, so news that all pass on gets round any few losses.
static void tell_neighbours(party *self, frame_header header, const void *data, size_t bytes) {
  for (int rank = 0; rank < self->size; rank++) {
    const party_peer *peer = &self->peers[rank];
    if (rank != self->rank && !peer->left && wire_used(self->hub->wire, peer->link))
      party_send(self, rank, header, data, bytes);
  }
}

static frame_header news(const party *self, frame_kind kind, size_t *bytes) {
  bool failed = atomic_load(&self->failed);
  *bytes = failed ? strlen(self->report.message) : 0;
  return (frame_header){.kind = kind,
                        .variant = atomic_load(&self->formed),
                        .party = self->id,
                        .rank = self->rank,
                        .tag = failed ? (int32_t)self->report.status : COT_OK};
}

static void announce(party *self) {
  size_t bytes;
  frame_header header = news(self, FRAME_FAILURE, &bytes);
  self->announced = true;
  tell_neighbours(self, header, self->report.message, bytes);
}

void party_report(party *self, cot_status status, const char *message) {
  if (atomic_exchange(&self->reporting, true)) return;
  self->report.status = status;
  snprintf(self->report.message, sizeof self->report.message, "%s", message);
  atomic_store(&self->failed, true);  // pairs with the loads of `failed` that come before reading the report
  endpoint *local = atomic_load(&self->local);
  if (local) local->backend->fail(local, status, self->report.message);
  // The process may be about to end, so the news goes now if it can. Otherwise the lock's holder sends it.
  if (pthread_mutex_trylock(&self->hub->lock) == 0) {
    if (!self->announced) announce(self);
    pthread_mutex_unlock(&self->hub->lock);
  }
  hub_wake(self->hub);
}

cot_status party_fail(party *self, cot_status status) {
  if (atomic_load(&self->closing)) return party_status(self);
  party_report(self, status, cot_last_error());
  // Another thread may have taken the report, and be a few instructions from publishing it.
  while (!atomic_load(&self->failed)) sched_yield();
  return party_status(self);
}

cot_status party_status(const party *self) {
  if (atomic_load(&self->closing)) return FAIL(COT_CANCELLED, PARTY_DESTROYED);
  return atomic_load(&self->failed) ? failure_raise(&self->report) : COT_OK;
}

static bool stopped(const party *self) { return atomic_load(&self->failed) || atomic_load(&self->closing); }

void party_leave(party *self) {
  hub *station = self->hub;
  hub_lock(station);
  atomic_store(&self->closing, true);
  size_t bytes;
  frame_header farewell = news(self, FRAME_FAREWELL, &bytes);
  tell_neighbours(self, farewell, self->report.message, bytes);
  self->announced = true;
  atomic_store(&self->local, NULL);
  hub_unseat(station, self, &farewell, self->report.message, bytes);
  messages_abandon(self);
  messages_complete(self);
  hub_unlock(station);
  hub_vacate(station);
}

void party_free(party *self) {
  if (!self->hub) return;
  calls_free(self);
  remote_free(self);
  free(self->peers);
  hub_release(self->hub);
}

bool party_gone(const party *self, int rank) {
  return self->peers[rank].left || wire_lost(self->hub->wire, self->peers[rank].link);
}

void party_name(const party *self, int rank, text *out) {
  const host_card *card = &self->hub->cards[self->peers[rank].link];
  text_append(out, "rank %d (pid %d on %.*s)", rank, card->pid, (int)sizeof card->name, card->name);
}

static cot_status check_rank(party *self, int rank) {
  const party_peer *peer = &self->peers[rank];
  if (rank != self->rank && !peer->knocked) {
    self->peers[rank].knocked = true;
    party_send(self, rank, (frame_header){.kind = FRAME_KNOCK}, NULL, 0);
  }
  if (!party_gone(self, rank)) return COT_OK;
  text name = {0};
  party_name(self, rank, &name);
  if (peer->left) return FAIL(COT_PEER_LOST, "%s has left", name.chars);
  return FAIL(COT_PEER_LOST, "%s has died or exited, or cannot be reached (%s)", name.chars,
              wire_lost(self->hub->wire, peer->link));
}

cot_status party_check_source(party *self, int source) {
  if (source != COT_ANY_RANK) return check_rank(self, source);
  for (int rank = 0, departed = 0; rank < self->size; rank++) {
    if (check_rank(self, rank) == COT_OK) continue;
    // A rank that never had a link to this one may have left in good order.
    bool died = !self->peers[rank].left && wire_heard(self->hub->wire, self->peers[rank].link);
    if (died || ++departed == self->size - 1) return COT_PEER_LOST;
  }
  return COT_OK;
}

void party_describe_source(const party *self, int source, text *out) {
  text_append(out, " on rank %d is missing ", self->rank);
  if (source == COT_ANY_RANK) text_append(out, "any rank");
  if (source != COT_ANY_RANK) party_name(self, source, out);
}

void party_receive(party *self, const frame_header *header, const char *data, size_t bytes) {
  if (header->rank < 0 || header->rank >= self->size) return;
  if (header->kind == FRAME_FAILURE || header->kind == FRAME_FAREWELL) {
    self->peers[header->rank].left |= header->kind == FRAME_FAREWELL;
    if (header->variant) atomic_store(&self->formed, true);
    text message = {0};
    text_append(&message, "%.*s", (int)bytes, data);
    if (header->tag != COT_OK) party_report(self, (cot_status)header->tag, message.chars);
  }
  if (header->kind == FRAME_ROLL) roll_receive(self, header, data, bytes);
  if (header->kind < FRAME_DATA || stopped(self)) return;
  cot_status status = header->kind >= FRAME_PUT     ? remote_receive(self, header, data, bytes)
                      : header->kind >= FRAME_EAGER ? messages_receive(self, header, data, bytes)
                                                    : calls_receive(self, header, data, bytes);
  if (status != COT_OK) party_fail(self, status);
}

bool party_turn(party *self, bool watching) {
  bool happened = false;
  if (!stopped(self)) {
    cot_status status = calls_turn(self, &happened);
    if (status == COT_OK && self->mail.batches) status = messages_turn(self, watching, &happened);
    if (status == COT_OK) return happened;
    party_fail(self, status);
  }
  if (atomic_load(&self->failed) && !self->announced) announce(self);
  happened |= self->mail.batches != NULL;
  messages_abandon(self);
  return happened;
}

// ---- Waiting. A caller works the hub itself while it spins, and leaves that to the hub's thread once it
// sleeps.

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
    station->visits++;
    hub_turn(station, false);
    wait->over = wait->kind->over(self, wait->context);
  }
  uint64_t before = wait->progress;
  if (wait->kind->progress) wait->progress = wait->kind->progress(self, wait->context);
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
  // Progress ends one wait and starts the next, with a fresh spin and a fresh timeout.
  while (status == COT_OK && !wait.over) {
    status = wait_until(&for_network, &wait, (wait_limits){timeout, self->hub->crowded});
    if (wait.asleep) hub_delegate(self->hub, false);
    wait.asleep = false;
  }
  return status;
}

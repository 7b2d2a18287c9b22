// A group's life on the network, its first failure, and which file handles each packet.
#include "backends/network/net_group.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "transport/ucx/rma.h"

enum { NEWS_FORMED = 1, NEWS_ABANDONED = 2, NEWS_WANTED = 4 };

static net_group *group_of(network_context *context) { return (net_group *)context; }

uint64_t net_group_send(net_group *self, int rank, packet_header header, const void *data, send_mode mode) {
  header.context = self->context.id;
  header.rank = self->rank;
  return network_send(&self->context, self->members[rank].network_rank, &header, data, mode);
}

// ---- Failures.

// Its data is the failure, if there is one, without the unused end of the message.
static packet_header news(const net_group *self, packet_kind kind) {
  bool failed = atomic_load(&self->failed);
  size_t bytes = failed ? offsetof(failure, message) + strlen(self->report.message) : 0;
  int flags = (atomic_load(&self->formed) ? NEWS_FORMED : 0) | (self->abandoned ? NEWS_ABANDONED : 0);
  return (packet_header){.frame = {.bytes = (uint32_t)bytes, .kind = kind, .variant = (uint8_t)flags},
                         .context = self->context.id,
                         .rank = self->rank};
}

// Set-up connects each rank to those 1, 2, 4... away, so news that all pass on gets round any few losses.
static void tell_connected(net_group *self, packet_header header) {
  self->announced = true;
  rma_close_windows(&self->context);
  for (int rank = 0; rank < self->size; rank++) {
    const net_member *peer = &self->members[rank];
    if (rank != self->rank && peer->reported == MEMBER_PRESENT &&
        network_used(self->context.net, peer->network_rank))
      net_group_send(self, rank, header, &self->report, SEND_COPY);
  }
}

static void announce(net_group *self) {
  if (self->announced) return;
  tell_connected(self, news(self, PACKET_FAILURE));
  network_keep_busy(&self->context);
}

// Returns whether it is the first.
static bool record_failure(net_group *self, const failure *cause) {
  if (atomic_exchange(&self->reporting, true)) return false;
  self->report = *cause;
  atomic_store(&self->failed, true);  // pairs with the loads of `failed` that come before reading the report
  endpoint *local = atomic_load(&self->local);
  if (local) endpoint_fail(local, &self->report);
  bell_ring(&self->first_wake_up);
  return true;
}

void net_group_report(net_group *self, const failure *cause) {
  if (!record_failure(self, cause)) return;
  // The process may be about to end, so the news goes now if it can. The caller may hold any lock.
  if (network_try_lock()) {
    announce(self);
    network_unlock();
  } else {
    network_alert(&self->context);
  }
}

static bell *unpublished(void *context) {
  net_group *self = context;
  return atomic_load(&self->failed) ? NULL : &self->first_wake_up;
}

// Another thread may have taken the report, and be a few instructions from publishing it.
static cot_status first_failure(net_group *self) {
  if (unpublished(self))
    IGNORE(wait_until(&(wait_kind){.pending = unpublished}, self, (wait_limits){.timeout = INFINITY}));
  return failure_raise(&self->report);
}

cot_status net_group_status(net_group *self) {
  if (UNLIKELY(atomic_load(&self->closing)))
    return FAIL(COT_CANCELLED, "the communicator was destroyed with this still in flight");
  if (UNLIKELY(atomic_load(&self->reporting))) return first_failure(self);
  // A neighbour's failure shows in shared memory before its news has come.
  if (LIKELY(!atomic_load(&self->local) || !group_failed(self->neighbours->group))) return COT_OK;
  failure cause;
  failure_capture(&cause, group_status(self->neighbours->group));
  net_group_report(self, &cause);
  return first_failure(self);
}

cot_status net_group_fail(net_group *self, cot_status status) {
  if (atomic_load(&self->closing)) return net_group_status(self);
  failure cause;
  failure_capture(&cause, status);
  record_failure(self, &cause);
  status = first_failure(self);
  announce(self);
  return status;
}

static void tell_news(net_group *self, int rank, bool wanting_theirs) {
  packet_header header = news(self, PACKET_FAILURE);
  header.frame.variant |= wanting_theirs ? NEWS_WANTED : 0;
  net_group_send(self, rank, header, &self->report, SEND_COPY);
}

static void hear_news(net_group *self, int rank, const frame_header *frame, const char *data) {
  net_member *peer = &self->members[rank];
  if (frame->kind == PACKET_FAREWELL) peer->reported = MEMBER_LEFT;
  if (frame->kind == PACKET_FAILURE) peer->has_failed = true;
  if (frame->variant & NEWS_FORMED) atomic_store(&self->formed, true);
  if (frame->variant & NEWS_ABANDONED) self->abandoned = true;
  failure cause = {0};
  if (data)
    memcpy(&cause, data, min_size(frame->bytes, offsetof(failure, message) + sizeof cause.message - 1));
  if (cause.status != COT_OK && record_failure(self, &cause)) announce(self);
  if (frame->variant & NEWS_WANTED) tell_news(self, rank, false);
}

static bool poll_over(net_group *self, void *context) {
  (void)context;
  if (atomic_load(&self->formed) || self->abandoned) return true;
  for (int rank = 0; rank < self->size; rank++) {
    if (rank != self->rank && !self->members[rank].has_failed && fates_of(self, rank) == MEMBER_PRESENT)
      return false;
  }
  return true;
}

static cot_status check_token(net_group *self, void *cancel) { return (void)self, cancel_check(cancel); }

bool net_group_poll_set_up(net_group *self, const cot_cancel *cancel) {
  static const net_wait_kind for_answers = {
      .over = poll_over, .check_unlocked = check_token, .despite_failure = true};
  network_lock();
  for (int rank = 0; rank < self->size && !atomic_load(&self->formed) && !self->abandoned; rank++) {
    if (rank != self->rank && fates_of(self, rank) == MEMBER_PRESENT) tell_news(self, rank, true);
  }
  // Their progress threads answer at once. A rank that is in the next round must not run out of time for this
  // one.
  collective limits = {.timeout = fmin(endpoint_timeout(self->owner, NULL) / 2, 1)};
  network_unlock();
  cot_status status = net_await(self, &for_answers, (void *)cancel, &limits);
  network_lock();
  bool keeps = atomic_load(&self->formed) && !self->abandoned;
  self->abandoned |= !keeps && status != COT_CANCELLED;
  network_unlock();
  return keeps;
}

// ---- Packets.

static bool is_from_member(const net_group *self, int source, const packet_header *header) {
  return header->rank >= 0 && header->rank < self->size && self->members[header->rank].network_rank == source;
}

static bool is_message(const packet_header *header) { return header->frame.kind < PACKET_GRANT; }

static char *place(network_context *context, int source, const packet_header *header) {
  net_group *self = group_of(context);
  if (!is_from_member(self, source, header) || net_group_stopped(self)) return NULL;
  if (header->frame.kind == PACKET_DATA) return calls_place(self, header->rank, header);
  // No rank has its communicator before all have their engines.
  if (!is_message(header) || !self->engine) return NULL;
  const frame_receiver *receiver = &self->messages.receiver;
  return receiver->place(receiver->context, header->rank, &header->frame, &(size_t){0});
}

// Takes `*kept` if it has a use for it.
static cot_status handle(net_group *self, int rank, const packet_header *header, packet **kept) {
  packet_kind kind = header->frame.kind;
  const char *data = *kept ? (*kept)->data : NULL;
  if (kind == PACKET_FAILURE || kind == PACKET_FAREWELL) hear_news(self, rank, &header->frame, data);
  if (kind == PACKET_INQUIRY || kind == PACKET_FATE) fates_receive(self, rank, &header->frame);
  if (kind == PACKET_BALLOT) net_survivors_receive(self, rank, header, data);
  if (net_group_stopped(self)) return COT_OK;
  if (kind == PACKET_GRANT) self->members[rank].granted = header->frame.count;
  if (is_message(header) && self->engine)
    self->messages.receiver.arrive(self->messages.receiver.context, rank, &header->frame);
  if (kind >= PACKET_PUT) return remote_receive(self, rank, header, data);
  if (kind >= PACKET_PROBE) return net_stalls_receive(self, rank, header, data);
  if (kind < PACKET_DATA) return COT_OK;
  packet *taken = *kept;
  *kept = NULL;
  return calls_receive(self, rank, header, taken);
}

static void wake_waiters(net_group *self) {
  // A waiter arms the bell before its last look, which takes the lock.
  if (atomic_load_explicit(&self->wake_up->word, memory_order_relaxed) & 1) bell_wake(self->wake_up);
}

static void arrive(network_context *context, int source, const packet_header *header, packet *kept) {
  net_group *self = group_of(context);
  if (is_from_member(self, source, header)) {
    self->members[header->rank].heard = true;
    cot_status status = handle(self, header->rank, header, &kept);
    if (status != COT_OK) IGNORE(net_group_fail(self, status));
    bool for_plan = header->frame.kind == PACKET_DATA || header->frame.kind == PACKET_CREDIT;
    if (!for_plan || status != COT_OK) wake_waiters(self);
  }
  packet_free(kept);
}

static bool advance(network_context *context, bool *moved) {
  net_group *self = group_of(context);
  bool was_running = self->call.running;
  cot_status status = net_group_stopped(self) ? COT_OK : calls_advance(self, moved);
  // A caller that was woken for each packet would only fight the progress thread for the lock.
  bool called = was_running && (!self->call.running || status != COT_OK);
  if (status != COT_OK) IGNORE(net_group_fail(self, status));
  if (atomic_load(&self->failed)) announce(self);
  bool sends = self->engine && p2p_resume(self->engine, moved);
  if (!net_group_stopped(self)) remote_advance(self, &called);
  if (UNLIKELY(atomic_load(&self->survey_wanted)) && atomic_exchange(&self->survey_wanted, false) &&
      !net_group_stopped(self))
    net_survey_start(self);
  if (called) wake_waiters(self);
  *moved |= called;
  return !net_group_stopped(self) && (sends || self->call.running || self->requests.first);
}

// ---- Entering and leaving.

cot_status net_group_enter(net_group *self, const endpoint *owner, const join_params *params) {
  static const network_context_ops ops = {place, arrive, advance};
  const int *network_ranks = params->network_ranks;
  self->members = calloc((size_t)params->size, sizeof *self->members);
  if (!self->members) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  for (int rank = 0; rank < params->size; rank++) self->members[rank].network_rank = network_ranks[rank];
  // With the members in it, ranks that disagree about them after a shrink cannot meet.
  secret name =
      secret_derive(&params->key, "context", network_ranks, (size_t)params->size * sizeof *network_ranks);
  memcpy(&self->context.id, name.bytes, sizeof self->context.id);
  self->context.ops = &ops;
  self->rank = params->rank;
  self->size = params->size;
  self->owner = owner;
  self->wake_up = &self->first_wake_up;
  self->call.latest.kind = OP_BARRIER;
  messages_prepare(self);
  network_lock();
  cot_status status = network_enter(params->network, &self->context);
  network_unlock();
  if (status != COT_OK) free(self->members);
  return status;
}

cot_status net_group_attach(net_group *self, endpoint *local, shm_transport *neighbours, p2p_engine **out) {
  self->neighbours = neighbours;
  net_survey_attach(self);
  // Either record_failure sees this, or the next line sees its failure.
  atomic_store(&self->local, local);
  if (atomic_load(&self->failed)) endpoint_fail(local, &self->report);
  p2p_params params = {self->rank, self->size,     self->crowded, &self->owner->timeout,
                       neighbours, &self->messages};
  TRY(p2p_open(out));
  p2p_bind(*out, &params);
  network_lock();
  self->engine = *out;
  self->wake_up = &neighbours->group->self->mail;
  network_unlock();
  return COT_OK;
}

void net_group_leave(net_group *self) {
  ASSERT(atomic_load(&self->closing));
  p2p_close(self->engine);
  network_lock();
  packet_header farewell = news(self, PACKET_FAREWELL);
  tell_connected(self, farewell);
  for (int rank = 0; rank < self->size; rank++) {
    fifo *early = &self->members[rank].early;
    while (early->first) packet_free(QUEUE_ITEM(queue_pop(early), packet, node));
  }
  network_leave(&self->context, &farewell, &self->report);
  network_unlock();
}

void net_group_free(net_group *self) {
  p2p_release(self->engine);
  regions_free(self);
  plan_free(&self->call.plan);
  for (int rank = 0; rank < self->size; rank++) free(self->members[rank].ballot);
  free(self->members);
  free(self->stalls);
}

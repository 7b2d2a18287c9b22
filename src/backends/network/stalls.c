// Waiting for a collective, and finding out who is missing. Ranks in different calls may send each other
// nothing at all, so a rank that has waited a while asks its peer where it is, and then whomever that awaits.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backends/network/net_group.h"
#include "base/clock.h"
#include "bootstrap/survey.h"

enum {
  FIRST_PROBE_NANOSECONDS = 10000000,
  LONGEST_PROBE_GAP_NANOSECONDS = 250000000,
  FORGET_NANOSECONDS = 2000000000,
  MOST_FOLLOWED = 16,
};

typedef struct {
  int rank;
  int64_t followed_at, next_probe, probe_gap;
  uint64_t call;  // this rank's, when it began to follow
  int unanswered;
  bool answered;
  rank_position position;
} followed_rank;

struct stall_state {
  followed_rank followed[MOST_FOLLOWED];
  uint64_t stirs;  // grows when the awaited peer is seen to be busy with this call
};

static followed_rank *find_followed(const net_group *self, int rank) {
  for (int i = 0; self->stalls && i < MOST_FOLLOWED; i++) {
    followed_rank *each = &self->stalls->followed[i];
    if (each->followed_at && each->rank == rank) return each;
  }
  return NULL;
}

static bool is_silent(const followed_rank *entry) { return entry && entry->unanswered > 1; }

static bool has_answered(const followed_rank *entry) { return entry && entry->answered && !is_silent(entry); }

// The rank that it awaits, or a negative number.
static int next_in_chain(const net_group *self, int rank) {
  const followed_rank *entry = find_followed(self, rank);
  return has_answered(entry) ? entry->position.awaited : COT_NO_RANK;
}

static followed_rank *start_following(net_group *self, int rank, int64_t now) {
  followed_rank *entry = find_followed(self, rank);
  if (entry && entry->call == self->call.latest.number && now - entry->followed_at < FORGET_NANOSECONDS)
    return entry;
  if (!entry) {
    entry = self->stalls->followed;
    for (int i = 1; i < MOST_FOLLOWED; i++) {
      if (self->stalls->followed[i].followed_at < entry->followed_at) entry = &self->stalls->followed[i];
    }
  }
  *entry = (followed_rank){.rank = rank,
                           .next_probe = now + FIRST_PROBE_NANOSECONDS,
                           .probe_gap = FIRST_PROBE_NANOSECONDS,
                           .call = self->call.latest.number};
  return entry;
}

void net_stalls_follow(net_group *self, int rank) {
  if (!self->stalls) self->stalls = calloc(1, sizeof *self->stalls);
  int64_t now = clock_nanoseconds();
  for (int hop = 0; self->stalls && hop < MOST_FOLLOWED && rank >= 0 && rank != self->rank; hop++) {
    followed_rank *entry = start_following(self, rank, now);
    entry->followed_at = now;
    if (now >= entry->next_probe) {
      // A peer that has stopped is not sent an endless queue of these.
      if (entry->unanswered < 2)
        net_group_tell(self, rank, (frame_header){.kind = PACKET_PROBE, .count = entry->call}, NULL);
      entry->unanswered += entry->unanswered < 2;
      if (entry->probe_gap < LONGEST_PROBE_GAP_NANOSECONDS) entry->probe_gap += entry->probe_gap / 4;
      entry->next_probe = now + entry->probe_gap;
    }
    rank = next_in_chain(self, rank);
  }
}

// A rank of this host that has yet to take a step in shared memory that this one has, or COT_NO_RANK.
static int neighbour_behind(const net_group *self) {
  const host_group *host = self->neighbours->group;
  const member *last = host->self;
  for (const member *each = host->table->members; each < host->table->members + host->size; each++) {
    if (atomic_load_explicit(&each->step, memory_order_relaxed) <
        atomic_load_explicit(&last->step, memory_order_relaxed))
      last = each;
  }
  return last == host->self ? COT_NO_RANK : last->name;
}

rank_position net_stalls_own_position(net_group *self, uint64_t number) {
  const call_state *call = &self->call;
  rank_position own = {.latest = call->latest,
                       .asked = calls_own(self, number),
                       .moved = call->moved,
                       .finished = call->finished,
                       .awaited = calls_awaited(self)};
  int neighbour = self->engine && !call->finished ? neighbour_behind(self) : COT_NO_RANK;
  if (neighbour != COT_NO_RANK) own.awaited = neighbour;
  if (self->engine && history_blocked(&self->neighbours->group->self->calls, &own.blocked) && own.awaited < 0)
    own.awaited = own.blocked.peer;
  return own;
}

static void answer_probe(net_group *self, int rank, uint64_t number) {
  rank_position own = net_stalls_own_position(self, number);
  net_group_tell(self, rank, (frame_header){.bytes = sizeof own, .kind = PACKET_POSITION}, &own);
}

// The answer comes behind all that the peer had sent, so if it is past this call, nothing more will come.
static cot_status read_answer(net_group *self, int rank, const rank_position *theirs) {
  const call_state *call = &self->call;
  uint64_t number = call->latest.number;
  bool same = call->running && theirs->latest.number == number;
  // Set-up, which is call 0, may have more steps: a GPU backend takes its own once the group has formed.
  bool past = theirs->latest.number > number || (same && theirs->finished && number > 0);
  if ((same && !call_equal(&theirs->latest, &call->latest)) || (past && calls_awaited_source(self) == rank))
    return calls_mismatch(self, number, rank, theirs->asked.number == number ? theirs->asked : theirs->latest,
                          "expects data, and none comes from");
  followed_rank *entry = find_followed(self, rank);
  if (!entry) return COT_OK;
  self->stalls->stirs += same && entry->answered && theirs->moved != entry->position.moved;
  entry->position = *theirs;
  entry->answered = true;
  entry->unanswered = 0;
  return COT_OK;
}

cot_status net_stalls_receive(net_group *self, int rank, const packet_header *header, const char *data) {
  if (header->frame.kind == PACKET_PROBE) answer_probe(self, rank, header->frame.count);
  rank_position theirs;
  if (header->frame.kind != PACKET_POSITION || header->frame.bytes != sizeof theirs) return COT_OK;
  memcpy(&theirs, data, sizeof theirs);
  net_survey_note(self, rank, &theirs);
  return theirs.awaited < self->size ? read_answer(self, rank, &theirs) : COT_OK;
}

// ---- Words.

int net_stalls_culprit(net_group *self, int rank) {
  for (int hop = 0; self->call.running && rank >= 0 && hop < MOST_FOLLOWED; hop++) {
    int next = next_in_chain(self, rank);
    if (next < 0 || next == self->rank || find_followed(self, rank)->position.finished) break;
    rank = next;
  }
  return rank < 0 ? COT_NO_RANK : rank;
}

static void describe_rank(const net_group *self, int rank, text *out) {
  fates_name(self, rank, out);
  const followed_rank *entry = find_followed(self, rank);
  const char *trouble =
      rank == self->rank ? NULL : network_trouble(self->context.net, self->members[rank].network_rank);
  if (trouble) {
    text_append(out, ", which cannot be reached: %s", trouble);
  } else if (is_silent(entry)) {
    text_append(out, ", which does not answer: it is stopped, or the link to it is cut");
  } else if (has_answered(entry) && entry->position.blocked.kind) {
    text_append(out, ", which is in ");
    blocked_describe_with_peer(entry->position.blocked, out);
  } else if (has_answered(entry) && entry->position.latest.number == 0) {
    text_append(out, ", which has made no collective call");
  } else if (has_answered(entry)) {
    text_append(out, ", which %s call %" PRIu64 ", ", entry->position.finished ? "last finished" : "is in",
                entry->position.latest.number);
    call_describe(&entry->position.latest, out);
  }
}

typedef struct {
  const net_group *group;
  int first;
} chain_start;

static int awaited_by(const void *context, int rank) {
  const chain_start *start = context;
  return rank == start->group->rank ? start->first : next_in_chain(start->group, rank);
}

void net_stalls_describe_source(net_group *self, int source, text *out) {
  text_append(out, " on rank %d is missing ", self->rank);
  if (source < 0) text_append(out, "any rank");
  if (source >= 0) describe_rank(self, source, out);
  describe_cycle(awaited_by, &(chain_start){self, source}, self->size, self->rank, out);
}

static void describe_call(const net_group *self, text *out) {
  if (self->call.latest.number == 0) {
    text_append(out, "set-up");
    return;
  }
  text_append(out, "call %" PRIu64 ", ", self->call.latest.number);
  call_describe(&self->call.latest, out);
}

static void describe_stall(net_group *self, void *context, text *out) {
  (void)context;
  describe_call(self, out);
  int culprit = net_stalls_culprit(self, calls_awaited(self));
  if (culprit == COT_NO_RANK) return;
  text_append(out, "%s is missing ", self->call.latest.number ? "," : "");
  describe_rank(self, culprit, out);
  if (self->engine) survey_describe_missing(self->neighbours->group, self->call.latest.number, out);
}

// ---- Waiting for a plan.

static cot_status check_peer(net_group *self, int rank) {
  if (fates_check_rank(self, rank) == COT_OK) return COT_OK;
  text name = {0};
  describe_call(self, &name);
  return FAIL_WITHIN(COT_PEER_LOST, "%s", name.chars);
}

// Also those whose turn comes later, or a late rank would hide a dead one.
static cot_status check_stall(net_group *self, void *context) {
  (void)context;
  const net_plan *plan = &self->call.plan;
  for (size_t i = plan->receives.done; i < plan->receives.count; i++) {
    int rank = plan->receives.moves[i].peer;
    if (rank != MOVE_LOCAL && !self->members[rank].early.first) TRY(check_peer(self, rank));
  }
  for (size_t i = plan->released; i < plan->sends.count; i++) {
    const plan_move *send = &plan->sends.moves[i];
    // A peer that has taken all that it was sent may leave, and its acknowledgement will still come.
    bool written = i < plan->sends.done;
    member_fate fate = fates_of(self, send->peer);
    if (fate == MEMBER_PRESENT || (written && net_group_sent(self, send->peer, send->mark))) continue;
    if (!written || network_fate(self->context.net, self->members[send->peer].network_rank) != FATE_ALIVE ||
        fate != MEMBER_LEFT)
      TRY(check_peer(self, send->peer));
  }
  net_stalls_follow(self, calls_awaited(self));
  if (self->engine)
    survey_while_waiting(self->neighbours->group, self->call.latest.number,
                         endpoint_timeout(self->owner, NULL));
  return COT_OK;
}

static bool over(net_group *self, void *context) { return (void)context, !self->call.running; }

static int source(net_group *self, void *context) { return (void)context, calls_awaited(self); }

static uint64_t progress(net_group *self, void *context) {
  return (void)context, self->call.moved + (self->stalls ? self->stalls->stirs : 0);
}

// A rank that has sent its part may go on to leave the parent, so only the awaited one is asked after.
static cot_status check_set_up(net_group *self, void *context) {
  const join_params *params = context;
  if (!params) return COT_OK;
  TRY(join_check(params, COT_NO_RANK));
  network_lock();
  int rank = calls_awaited_source(self);
  uint64_t moved = self->call.moved;
  network_unlock();
  failure verdict = {.status = COT_OK};
  if (rank != COT_NO_RANK && params->check_absent)
    failure_capture(&verdict, params->check_absent(params->context, rank));
  network_lock();
  bool still_awaited = moved == self->call.moved && rank == calls_awaited_source(self);
  network_unlock();
  return still_awaited ? failure_raise(&verdict) : COT_OK;
}

cot_status calls_await(net_group *self, const collective *limits, const join_params *set_up) {
  static const net_wait_kind for_plan = {.over = over,
                                         .source = source,
                                         .check = check_stall,
                                         .check_unlocked = check_set_up,
                                         .progress = progress,
                                         .holds_up_host = true,
                                         .describe = describe_stall};
  return net_await(self, &for_plan, (void *)set_up, limits);
}

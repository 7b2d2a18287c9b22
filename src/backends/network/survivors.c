// Agreeing, over the network, on who carries on after a failure.
//
// Each rank tells all others that it is present. Once it has heard from the rest, or somebody's time is up,
// it says whom it can hear and whom it knows to be out. The lowest rank then picks those that all hear each
// other, and every rank repeats the decision to all. So no rank is special, and any may be lost. If two
// decide at once, their lists share a rank, since each is a majority. Then one cannot meet, and a further
// round follows.
#include <stdlib.h>
#include <string.h>

#include "backends/network/net_group.h"
#include "base/cancel.h"
#include "base/settings.h"
#include "bootstrap/diagnosis.h"
#include "transport/ucx/rma.h"

#define WITHDRAWN UINT32_MAX

typedef enum { BALLOT_PRESENT, BALLOT_READY, BALLOT_DECIDED } ballot_stage;

// What a rank last said.
struct ballot {
  uint32_t round;
  uint8_t stage;
  uint8_t impatient;     // its time was up, or it had heard that somebody's was
  uint8_t has_majority;  // of a decision
  uint8_t unused;
  rank_set ranks;  // those that it hears, or that are to carry on
  rank_set out;
};
typedef struct ballot ballot;

typedef struct {
  uint32_t round;
  const cot_cancel *cancel;
  bool allows_minority;
  rank_set earlier;     // the last round's members, or all
  rank_set candidates;  // the same, less those that should have decided and have not
} shrink_round;

static const ballot *ballot_of(const net_group *self, int rank) {
  static const ballot none;
  return self->members[rank].ballot ? self->members[rank].ballot : &none;
}

static void rank_set_remove(rank_set *set, int rank) { set->words[rank / 64] &= ~(UINT64_C(1) << rank % 64); }

// Without memory, the rank counts as late.
static void keep(net_group *self, int rank, const ballot *said) {
  ballot **kept = &self->members[rank].ballot;
  if (!*kept) *kept = malloc(sizeof **kept);
  if (*kept) **kept = *said;
}

void net_survivors_receive(net_group *self, int rank, const packet_header *header, const char *data) {
  ballot said;
  if (header->frame.bytes != sizeof said) return;
  memcpy(&said, data, sizeof said);
  keep(self, rank, &said);
  // A minority that has given up does not speak for the rest.
  if (said.stage == BALLOT_DECIDED && said.round > self->decision.round &&
      (said.has_majority || rank_set_has(&said.ranks, self->rank)))
    self->decision = (shrink_decision){said.round, said.has_majority, said.ranks};
}

static void say(net_group *self, const ballot *own) {
  keep(self, self->rank, own);
  for (int rank = 0; rank < self->size; rank++) {
    if (rank != self->rank && fates_of(self, rank) == MEMBER_PRESENT)
      net_group_tell(self, rank, (frame_header){.bytes = sizeof *own, .kind = PACKET_BALLOT}, own);
  }
}

static bool eligible(net_group *self, const shrink_round *call, int rank) {
  return rank_set_has(&call->candidates, rank) && fates_of(self, rank) == MEMBER_PRESENT;
}

static bool present(net_group *self, const shrink_round *call, int rank) {
  return eligible(self, call, rank) && ballot_of(self, rank)->round == call->round;
}

static bool ready(net_group *self, const shrink_round *call, int rank) {
  return present(self, call, rank) && ballot_of(self, rank)->stage == BALLOT_READY;
}

static int first_awaited(net_group *self, const shrink_round *call) {
  for (int rank = 0; rank < self->size; rank++) {
    if (eligible(self, call, rank) && ballot_of(self, rank)->round < call->round) return rank;
  }
  return COT_NO_RANK;
}

static bool anyone_impatient(net_group *self, const shrink_round *call) {
  for (int rank = 0; rank < self->size; rank++) {
    if (ballot_of(self, rank)->round == call->round && ballot_of(self, rank)->impatient) return true;
  }
  return false;
}

static bool decided(const net_group *self, const shrink_round *call) {
  return self->decision.round >= call->round;
}

static bool heard_enough(net_group *self, void *context) {
  return decided(self, context) || first_awaited(self, context) == COT_NO_RANK ||
         anyone_impatient(self, context);
}

static bool is_out(net_group *self, const shrink_round *call, int rank) {
  bool withdrew = ballot_of(self, rank)->round == WITHDRAWN &&
                  !network_disowned_by(self->context.net, self->members[rank].network_rank);
  // A member of the last round may have left because that round gave it its communicator.
  bool may_go_on =
      call->round > 1 && rank_set_has(&call->earlier, rank) && fates_of(self, rank) == MEMBER_LEFT;
  return rank != self->rank && (withdrew || (!may_go_on && fates_ruled_out(self, rank)));
}

static void say_ready(net_group *self, const shrink_round *call, bool impatient) {
  ballot own = {.round = call->round, .stage = BALLOT_READY, .impatient = impatient};
  for (int rank = 0; rank < self->size; rank++) {
    if (present(self, call, rank)) rank_set_add(&own.ranks, rank);
    if (is_out(self, call, rank)) rank_set_add(&own.out, rank);
  }
  say(self, &own);
}

// Others wait for a decider that this rank has said it hears, and so does this rank.
static void retract_unreachable(net_group *self) {
  ballot own = *ballot_of(self, self->rank);
  bool changed = false;
  for (int rank = 0; rank < self->size; rank++) {
    if (!rank_set_has(&own.ranks, rank) || fates_of(self, rank) != MEMBER_UNREACHABLE) continue;
    rank_set_remove(&own.ranks, rank);
    changed = true;
  }
  if (changed) say(self, &own);
}

// ---- Deciding.

// The lowest rank that is present, even if only others can hear it.
static int decider(net_group *self, const shrink_round *call) {
  for (int rank = 0; rank < self->rank; rank++) {
    member_fate fate = fates_of(self, rank);
    uint32_t round = ballot_of(self, rank)->round;
    if (!rank_set_has(&call->candidates, rank) || fate == MEMBER_LEFT || fate == MEMBER_DEAD ||
        round > call->round)
      continue;
    if (present(self, call, rank)) return rank;
    for (int other = 0; other < self->size; other++) {
      if (ready(self, call, other) && rank_set_has(&ballot_of(self, other)->ranks, rank)) return rank;
    }
  }
  return self->rank;
}

// Drops the rank that is cut off from the most others, or of equals the highest, until all hear each other.
static void drop_cut_ends(const net_group *self, rank_set *members) {
  for (;;) {
    int worst = COT_NO_RANK;
    for (int rank = 0, most = 1; rank < self->size; rank++) {
      int cuts = 0;
      for (int other = 0; rank_set_has(members, rank) && other < self->size; other++) {
        cuts += rank_set_has(members, other) && (!rank_set_has(&ballot_of(self, rank)->ranks, other) ||
                                                 !rank_set_has(&ballot_of(self, other)->ranks, rank));
      }
      if (cuts >= most) worst = rank, most = cuts;
    }
    if (worst == COT_NO_RANK) return;
    rank_set_remove(members, worst);
  }
}

// Whether `members` are most of those in `all` that are not `out`, or half of them with the lowest.
static bool is_majority(const net_group *self, const rank_set *members, const rank_set *all,
                        const rank_set *out) {
  int lead = 0;
  int lowest = COT_NO_RANK;
  for (int rank = self->size - 1; rank >= 0; rank--) {
    if ((all && !rank_set_has(all, rank)) || rank_set_has(out, rank)) continue;
    lead += rank_set_has(members, rank) ? 1 : -1;
    lowest = rank;
  }
  return lead > 0 || (lead == 0 && lowest != COT_NO_RANK && rank_set_has(members, lowest));
}

static void decide(net_group *self, const shrink_round *call) {
  rank_set members = {{0}};
  rank_set out = {{0}};
  for (int rank = 0; rank < self->size; rank++) {
    if (is_out(self, call, rank)) rank_set_add(&out, rank);
    if (!ready(self, call, rank)) continue;
    rank_set_add(&members, rank);
    for (size_t i = 0; i < LENGTH_OF(out.words); i++) out.words[i] |= ballot_of(self, rank)->out.words[i];
  }
  for (size_t i = 0; i < LENGTH_OF(out.words); i++) members.words[i] &= ~out.words[i];
  drop_cut_ends(self, &members);
  // Some of the last round's members may have their communicator, and be shrinking that.
  bool has_majority =
      is_majority(self, &members, NULL, &out) && is_majority(self, &members, &call->earlier, &out);
  // A decision without a majority reaches only its members, and this rank must hear it too.
  if (!has_majority && !call->allows_minority) rank_set_add(&members, self->rank);
  self->decision = (shrink_decision){call->round, has_majority || call->allows_minority, members};
}

// Decides, if that falls to this rank now.
static bool settled(net_group *self, void *context) {
  const shrink_round *call = context;
  if (decided(self, call)) return true;
  retract_unreachable(self);
  if (decider(self, call) != self->rank) return false;
  for (int rank = 0; rank < self->size; rank++) {
    if (present(self, call, rank) && !ready(self, call, rank)) return false;
  }
  decide(self, call);
  return true;
}

// ---- A round.

static cot_status check_token(net_group *self, void *context) {
  return (void)self, cancel_check(((shrink_round *)context)->cancel);
}

static void describe(net_group *self, void *context, text *out) {
  int rank = first_awaited(self, context);
  text_append(out, "shrink");
  net_stalls_describe_source(self, rank == COT_NO_RANK ? decider(self, context) : rank, out);
}

// Drops the lock meanwhile.
static cot_status await(net_group *self, bool (*over)(net_group *, void *), shrink_round *call,
                        double timeout) {
  net_wait_kind kind = {
      .over = over, .check_unlocked = check_token, .describe = describe, .despite_failure = true};
  network_unlock();
  cot_status status = net_await(self, &kind, call, &(collective){.timeout = timeout});
  network_lock();
  return status;
}

static cot_status reach_decision(net_group *self, shrink_round *call, double timeout) {
  // A rank that has been stopped must first read what was decided meanwhile.
  for (int turn = 0; turn < 4 * self->size && network_poll(self->context.net, COT_NO_RANK);) turn++;
  if (decided(self, call)) return COT_OK;
  say(self, &(ballot){.round = call->round, .stage = BALLOT_PRESENT});
  cot_status status = await(self, heard_enough, call, timeout);
  if (status != COT_OK && status != COT_TIMEOUT) return status;
  if (!decided(self, call)) say_ready(self, call, status == COT_TIMEOUT || anyone_impatient(self, call));
  for (;;) {
    // The decider may itself wait a whole timeout for a rank that has stopped since it came.
    int lowest = decider(self, call);
    status = await(self, settled, call, lowest == self->rank ? timeout : 2 * timeout);
    if (status != COT_TIMEOUT) return status;
    if (decided(self, call)) return COT_OK;
    if (decider(self, call) == self->rank) {
      decide(self, call);
    } else if (decider(self, call) == lowest) {
      rank_set_remove(&call->candidates, lowest);
    }
  }
}

// Whether a rank that this one has counted on, and not seen die, has settled for a list without it.
static bool left_behind(net_group *self, const shrink_round *call) {
  for (int rank = 0; call->round > 1 && rank < self->size; rank++) {
    const ballot *theirs = ballot_of(self, rank);
    if (rank_set_has(&call->earlier, rank) && theirs->stage == BALLOT_DECIDED && theirs->has_majority &&
        theirs->round < call->round && !rank_set_has(&theirs->ranks, self->rank) &&
        fates_of(self, rank) != MEMBER_DEAD)
      return true;
  }
  return false;
}

static cot_status conclude(net_group *self, const shrink_round *call) {
  const shrink_decision *decision = &self->decision;
  bool included = decision->round == call->round && rank_set_has(&decision->members, self->rank) &&
                  !self->abandoned && !left_behind(self, call);
  say(self, &(ballot){.round = decision->round,
                      .stage = BALLOT_DECIDED,
                      .has_majority = decision->has_majority,
                      .ranks = decision->members});
  if (!included) {
    return FAIL(COT_EXCLUDED,
                "rank %d came too late, or is cut off: the others have shrunk the communicator without it",
                self->rank);
  }
  if (!decision->has_majority) {
    text ranks = {0};
    describe_rank_set(&decision->members, &ranks);
    return FAIL(
        COT_EXCLUDED,
        "the ranks that reach each other (%s) are no majority of those that may be alive, so others may "
        "have carried on without them. COTERIE_ALLOW_MINORITY=1 lets a minority carry on as well",
        ranks.chars + 1);
  }
  // If this rank ends later on, those that are left out must not take that for a death that makes room for
  // them.
  for (int rank = 0; rank < self->size; rank++) {
    if (!rank_set_has(&decision->members, rank))
      network_disown(self->context.net, self->members[rank].network_rank);
  }
  return COT_OK;
}

cot_status net_survivors_agree(net_group *self, uint32_t round, const join_params *terms, rank_set *members) {
  int allows_minority = 0;
  if (setting_text("COTERIE_ALLOW_MINORITY"))
    TRY(setting_integer("COTERIE_ALLOW_MINORITY", 0, 1, &allows_minority));
  if (round == 1) memset(members, 0xff, sizeof *members);
  shrink_round call = {round, terms->cancel, allows_minority, *members, *members};
  network_lock();
  rma_close_windows(&self->context);
  cot_status status = reach_decision(self, &call, terms->limits.timeout);
  if (status == COT_OK) status = conclude(self, &call);
  *members = self->decision.members;
  network_unlock();
  return status;
}

void net_survivors_withdraw(net_group *self) {
  network_lock();
  say(self, &(ballot){.round = WITHDRAWN});
  network_unlock();
}

cot_status net_survivors_check(net_group *self, uint32_t round, int rank) {
  network_lock();
  cot_status status = fates_check_rank(self, rank);
  const ballot *theirs = ballot_of(self, rank);
  bool differs = theirs->round == round && theirs->stage == BALLOT_DECIDED &&
                 memcmp(&theirs->ranks, &ballot_of(self, self->rank)->ranks, sizeof theirs->ranks) != 0;
  if (status == COT_OK && round && (theirs->round > round || differs))
    status = FAIL(COT_PEER_LOST, "rank %d has given up on this round of the shrink", rank);
  network_unlock();
  return status;
}

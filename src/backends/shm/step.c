#include "backends/shm/step.h"

#include <inttypes.h>

#include "bootstrap/diagnosis.h"
#include "bootstrap/survey.h"

static void describe_call(const shm_endpoint *shm, text *out) {
  text_append(out, "call %" PRIu64 ", ", shm->call->signature.number);
  call_describe(&shm->call->signature, out);
}

// A rank that finished this call had seen every step of it, so no wait in it would be pending. Any rank that
// is gone is therefore still needed.
cot_status step_check_group(shm_endpoint *shm) {
  cot_status status = group_watch(&shm->group);
  if (status == COT_OK || group_failed(&shm->group)) return group_status(&shm->group);
  text call = {0};
  describe_call(shm, &call);
  return FAIL_WITHIN(status, "%s", call.chars);
}

static shm_endpoint *waiter(void *context) { return ((step_waiter *)context)->shm; }

static cot_status check(void *context) {
  shm_endpoint *shm = waiter(context);
  survey_while_waiting(&shm->group, shm->call->signature.number, endpoint_timeout(&shm->base, shm->call));
  return step_check_group(shm);
}

static uint64_t progress(void *context) { return group_pulse(&waiter(context)->group); }

static bool straggling(const void *context, int rank) {
  const shm_endpoint *shm = context;
  return rank != shm->rank && !step_published(shm, rank) &&
         !(step_in_teams(shm) && teams_holding_back(shm, rank));
}

static void describe(void *context, text *out) {
  shm_endpoint *shm = waiter(context);
  describe_call(shm, out);
  text_append(out, ", is missing ");
  describe_missing(shm->group.table, straggling, shm, true, out);
  survey_describe_missing(&shm->group, shm->call->signature.number, out);
}

static bool claim_warning(void *context) {
  shm_endpoint *shm = waiter(context);
  return group_claim_warning(&shm->group, shm->step);
}

static double timeout(void *context) {
  return endpoint_timeout(&waiter(context)->base, waiter(context)->call);
}

static COLD void blame_straggler(const shm_endpoint *shm) {
  int rank = 0;
  while (rank < shm->size && !straggling(shm, rank)) rank++;
  const group_table *table = shm->group.table;
  int awaited = rank < shm->size ? member_name(table, rank) : COT_NO_RANK;
  failure_blame(COT_CAUSE_LATE, survey_culprit(&shm->group, shm->call->signature.number, awaited),
                member_name(table, shm->rank));
}

cot_status step_wait_for_stragglers(shm_endpoint *shm, rank_range ranks) {
  static const wait_kind for_step = {.pending = step_first_straggler,
                                     .check = check,
                                     .progress = progress,
                                     .timeout = timeout,
                                     .describe = describe,
                                     .claim_warning = claim_warning};
  // In a call on several threads, the straggler's threads may want this core.
  bool crowded = shm->base.crowded || shm->staging != shm->group.rank_areas;
  cot_status status = wait_until(&for_step, &(step_waiter){shm, ranks}, (wait_limits){.crowded = crowded});
  if (UNLIKELY(status == COT_TIMEOUT) && !group_failed(&shm->group)) blame_straggler(shm);
  return status;
}

cot_status step_vote(shm_endpoint *shm, bool objects, int *objector) {
  slot_tally own = {.most = objects ? (uint64_t)(shm->size - shm->rank) : 0};
  slot_set_tally(step_draft(shm), own);
  TRY(step_take(shm));
  int most = (int)step_total(shm, own).most;
  *objector = most ? shm->size - most : COT_NO_RANK;
  return COT_OK;
}

// Says what the rank did as call `number`. If its slot shows a later call, that one was refused.
static void describe_side(const shm_endpoint *shm, int rank, uint64_t number, text *out) {
  const call_signature *published = &step_slot(shm, rank)->call;
  text_append(out, "rank %d called ", member_name(shm->group.table, rank));
  if (published->number != number) {
    call_signature refused;
    if (history_find(&shm->group.table->members[rank].calls, number + 1, &refused) &&
        refused.number == number) {
      call_describe(&refused, out);
    } else {
      text_append(out, "something that was refused for its arguments");
    }
    text_append(out, " and, as call %" PRIu64 ", ", published->number);
  }
  call_describe(published, out);
}

cot_status step_mismatch(const shm_endpoint *shm, int lower, int higher) {
  enum { QUOTED_CALLS = 3 };
  uint64_t number = min_size(step_slot(shm, lower)->call.number, step_slot(shm, higher)->call.number);
  text message = {0};
  text_append(&message, "call %" PRIu64 ": ", number);
  describe_side(shm, lower, number, &message);
  text_append(&message, ", ");
  describe_side(shm, higher, number, &message);
  call_signature earlier;
  const history *calls = &shm->group.table->members[higher].calls;
  if (history_find(calls, number, &earlier)) {
    text_append(&message, "; before that, rank %d had called ", member_name(shm->group.table, higher));
    history_quote(calls, number, QUOTED_CALLS, &message);
  }
  const group_table *table = shm->group.table;
  cot_status status = FAIL_ABOUT(COT_MISMATCH, COT_CAUSE_CALLS_DIFFER, member_name(table, lower),
                                 member_name(table, higher), "%s", message.chars);
  failure_note_call(number);
  return status;
}

cot_status step_first_mismatch(const shm_endpoint *shm) {
  int peer = 1;
  while (call_equal(&step_slot(shm, 0)->call, &step_slot(shm, peer)->call)) peer++;
  return step_mismatch(shm, 0, peer);
}

// Asking all ranks what they are doing, for bootstrap/survey.h.
#include "bootstrap/survey.h"

#include <stdio.h>
#include <string.h>

#include "backends/network/net_group.h"
#include "base/clock.h"
#include "transport/choice.h"

static host_group *host_of(const net_group *self) { return self->neighbours->group; }

static void request(void *context) {
  net_group *self = context;
  atomic_store(&self->survey_wanted, true);
  network_alert(&self->context);
}

static void describe_transport(const net_group *self, group_job *out) {
  transport_kind used = network_kind(self->context.net);
  transport_choice own;
  error_guard guard;
  error_guard_begin(&guard);
  bool as_chosen = transport_choose(&own) == COT_OK && own.kind == used;
  IGNORE(error_guard_end(&guard, COT_OK));
  snprintf(out->transport, sizeof out->transport, "%s, since %s", transport_name(used),
           as_chosen ? own.reason : "the backend or another rank asks for it");
}

void net_survey_attach(net_group *self) {
  host_group *host = host_of(self);
  host->survey_context = self;
  host->start_survey = request;
  if (host->rank != 0) return;
  host->table->job = (group_job){.id = self->context.id, .size = self->size};
  describe_transport(self, &host->table->job);
}

void net_survey_note(net_group *self, int rank, const rank_position *position) {
  if (!self->surveying) return;
  survey_entry entry = survey_read(host_of(self)->table, group_descriptor(host_of(self)), rank);
  entry.answered_at = clock_nanoseconds();
  entry.finished = position->finished;
  entry.latest = position->latest;
  entry.blocked = position->blocked;
  survey_write(host_of(self), rank, &entry);
}

void net_survey_start(net_group *self) {
  static const survey_fate fates[] = {[MEMBER_PRESENT] = SURVEY_PRESENT,
                                      [MEMBER_LEFT] = SURVEY_LEFT,
                                      [MEMBER_DEAD] = SURVEY_DEAD,
                                      [MEMBER_UNREACHABLE] = SURVEY_UNREACHABLE};
  host_group *host = host_of(self);
  error_guard guard;
  error_guard_begin(&guard);
  self->surveying = atomic_load(&self->formed) && survey_prepare(host) == COT_OK;
  IGNORE(error_guard_end(&guard, COT_OK));
  for (int rank = 0; self->surveying && rank < self->size; rank++) {
    const host_info *place = network_host(self->context.net, self->members[rank].network_rank);
    survey_entry entry = {
        .asked_at = clock_nanoseconds(), .fate = fates[fates_of(self, rank)], .pid = place->pid};
    memcpy(entry.host, place->name, sizeof entry.host);
    survey_write(host, rank, &entry);
    if (rank == self->rank) {
      rank_position own = net_stalls_own_position(self, 0);
      net_survey_note(self, rank, &own);
    } else if (entry.fate == SURVEY_PRESENT) {
      net_group_tell(self, rank, (frame_header){.kind = PACKET_PROBE, .count = self->call.latest.number},
                     NULL);
    }
  }
}

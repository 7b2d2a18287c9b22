// What the ranks of all hosts are doing, for `coterie status` and for timeouts. On request, one rank of this
// host asks all the others over the network, and writes their answers into the host's shared file.
#pragma once

#include "bootstrap/group.h"

typedef enum { SURVEY_PRESENT, SURVEY_LEFT, SURVEY_DEAD, SURVEY_UNREACHABLE } survey_fate;

// One rank of the whole communicator. Readers may catch it half written, which spoils no more than a
// quotation.
typedef struct {
  int64_t asked_at, answered_at;  // on this host's clock; 0 for never
  survey_fate fate;
  int pid;
  char host[44];  // may lack its terminating zero
  bool finished;  // its latest call
  call_signature latest;
  blocked_transfer blocked;
} survey_entry;

// ---- For the rank that asks.

// Makes room for the entries, unless there is some.
cot_status survey_prepare(host_group *group);

void survey_write(const host_group *group, int rank, const survey_entry *entry);

// Starts a survey if `coterie status` has asked this rank for one. Never blocks; any thread.
static inline void survey_poll(host_group *group) {
  if (group->start_survey && atomic_load_explicit(&group->self->survey_wanted, memory_order_relaxed) &&
      atomic_exchange(&group->self->survey_wanted, false))
    group->start_survey(group->survey_context);
}

// For a collective that is still waiting: starts a survey a few times in the course of its timeout.
void survey_while_waiting(host_group *group, uint64_t call, double timeout);

// ---- For readers. `file` is the group's.

// Gives zeros if there has been no survey.
survey_entry survey_read(const group_table *table, int file, int rank);

static inline bool survey_answered(const survey_entry *entry) {
  return entry->answered_at >= entry->asked_at;
}

// Whether the rank has yet to reach that call, or cannot say.
static inline bool survey_behind(const survey_entry *entry, uint64_t call) {
  return !survey_answered(entry) || entry->latest.number < call;
}

// Appends words such as "rank 2 (pid 71 on alpha) last finished call 8, barrier()".
void survey_describe_rank(const survey_entry *entry, int rank, text *out);

// Appends "; 0.2 s ago the job was missing ranks 3, 5", if a survey was made during this wait for `call`.
void survey_describe_missing(const host_group *group, uint64_t call, text *out);

// The rank to blame for that wait: `awaited`, unless such a survey found it in the call and another missing.
int survey_culprit(const host_group *group, uint64_t call, int awaited);

#include "bootstrap/survey.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/shared_file.h"
#include "bootstrap/diagnosis.h"

cot_status survey_prepare(host_group *group) {
  group_table *table = group->table;
  if (atomic_load(&table->survey_offset)) return COT_OK;
  size_t bytes = (size_t)table->job.size * sizeof(survey_entry);
  uint64_t offset = group_reserve(group, bytes);
  TRY(shared_file_commit(group_descriptor(group), offset, bytes, NULL));
  atomic_compare_exchange_strong(&table->survey_offset, &(uint64_t){0}, offset);
  return COT_OK;
}

static off_t offset_of(const group_table *table, int rank) {
  return (off_t)(atomic_load(&table->survey_offset) + (uint64_t)rank * sizeof(survey_entry));
}

void survey_write(const host_group *group, int rank, const survey_entry *entry) {
  ssize_t written = pwrite(group_descriptor(group), entry, sizeof *entry, offset_of(group->table, rank));
  (void)written;  // the pages are committed
}

survey_entry survey_read(const group_table *table, int file, int rank) {
  survey_entry entry;
  bool whole = atomic_load(&table->survey_offset) &&
               pread(file, &entry, sizeof entry, offset_of(table, rank)) == sizeof entry;
  return whole ? entry : (survey_entry){0};
}

void survey_while_waiting(host_group *group, uint64_t call, double timeout) {
  // Every host asks every rank, which takes a connection for each pair. A larger job would feel that.
  enum { MOST_RANKS_UNASKED = 128, LONGEST_GAP_SECONDS = 10 };
  if (!group->start_survey || call == 0 || group->table->job.size > MOST_RANKS_UNASKED) return;
  int64_t now = clock_nanoseconds();
  if (group->waiting_call != call) group->waiting_since = now;
  group->waiting_call = call;
  int64_t gap = (int64_t)(fmin(timeout / 3.5, LONGEST_GAP_SECONDS - 1) * 1e9);
  int64_t last = atomic_load(&group->table->last_survey);
  if (now - group->waiting_since >= gap && now - last >= gap &&
      atomic_compare_exchange_strong(&group->table->last_survey, &last, now))
    group->start_survey(group->survey_context);
}

void survey_describe_rank(const survey_entry *entry, int rank, text *out) {
  text_append(out, "rank %d (pid %d on %.*s) ", rank, entry->pid, (int)sizeof entry->host, entry->host);
  if (!survey_answered(entry)) {
    text_append(out, entry->fate == SURVEY_LEFT   ? "has left"
                     : entry->fate == SURVEY_DEAD ? "has died or exited"
                     : entry->fate == SURVEY_UNREACHABLE
                         ? "cannot be reached"
                         : "does not answer: it is stopped or gone, or the link to it is cut");
    return;
  }
  if (entry->blocked.kind) {
    text_append(out, "is in ");
    blocked_describe_with_peer(entry->blocked, out);
    text_append(out, ", and ");
  }
  if (entry->latest.number == 0) {
    text_append(out, "has made no collective call");
    return;
  }
  text_append(out, "%s call %" PRIu64 ", ", entry->finished ? "last finished" : "is in",
              entry->latest.number);
  call_describe(&entry->latest, out);
}

// Returns how many ranks were missing, or 0 if no survey was made during this wait for `call`.
static int find_missing(const host_group *group, uint64_t call, rank_set *missing, int64_t *asked_at) {
  enum { ANSWER_NANOSECONDS = 20000000 };
  if (!group->start_survey || group->waiting_call != call) return 0;
  int count = 0;
  for (int rank = 0; rank < group->table->job.size; rank++) {
    survey_entry entry = survey_read(group->table, group_descriptor(group), rank);
    *asked_at = entry.asked_at;
    if (*asked_at < group->waiting_since || clock_nanoseconds() - *asked_at < ANSWER_NANOSECONDS) return 0;
    if (!survey_behind(&entry, call)) continue;
    rank_set_add(missing, rank);
    count++;
  }
  return count;
}

void survey_describe_missing(const host_group *group, uint64_t call, text *out) {
  rank_set missing = {{0}};
  int64_t asked_at = 0;
  int count = find_missing(group, call, &missing, &asked_at);
  if (count == 0) return;
  text_append(out, "; %.1f s ago the whole job was missing rank%s",
              (double)(clock_nanoseconds() - asked_at) * 1e-9, count == 1 ? "" : "s");
  describe_rank_set(&missing, out);
}

int survey_culprit(const host_group *group, uint64_t call, int awaited) {
  rank_set missing = {{0}};
  if (awaited < 0 || find_missing(group, call, &missing, &(int64_t){0}) == 0 ||
      rank_set_has(&missing, awaited))
    return awaited;
  int rank = 0;
  while (!rank_set_has(&missing, rank)) rank++;
  return rank;
}

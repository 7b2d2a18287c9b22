#include "bootstrap/diagnosis.h"

#include "base/procfs.h"

enum { QUOTED_CALLS = 2, DETAILED_RANKS = 3 };

bool member_pid_visible(const member *peer) {
  return peer->card.pid_namespace != 0 && peer->card.pid_namespace == procfs_pid_namespace();
}

static bool stopped(const member *peer) {
  process_status status;
  return member_pid_visible(peer) && procfs_process(peer->card.pid, &status) &&
         (status.state == 'T' || status.state == 't');
}

void describe_member(const group_table *table, int rank, text *out) {
  const member *peer = &table->members[rank];
  if (!atomic_load(&peer->life)) {
    text_append(out, "rank %d has not joined", rank);
    return;
  }
  bool gone = member_gone(peer);
  text_append(out, "rank %d (pid %d%s) ", rank, peer->card.pid, !gone && stopped(peer) ? ", stopped" : "");
  if (gone) text_append(out, "%s; it ", atomic_load(&peer->left) ? "has left" : "has died or exited");
  uint64_t latest = history_describe_latest(&peer->calls, gone, out);
  if (latest > 1) {
    text_append(out, ", after ");
    history_quote(&peer->calls, latest, QUOTED_CALLS, out);
  }
}

void describe_missing(const group_table *table, bool (*missing)(const void *context, int rank),
                      const void *context, bool detailed, text *out) {
  // Ranks keep arriving, so ask about each only once.
  rank_set picked = {{0}};
  int count = 0;
  for (int rank = 0; rank < table->size; rank++) {
    if (!missing(context, rank)) continue;
    rank_set_add(&picked, rank);
    count++;
  }
  text_append(out, count == 0 ? "no rank" : count == 1 ? "rank" : "ranks");
  const char *separator = " ";
  for (int first = 0; first < table->size; first++) {
    if (!rank_set_has(&picked, first)) continue;
    int last = first;
    while (last + 1 < table->size && rank_set_has(&picked, last + 1)) last++;
    text_append(out, "%s%d", separator, first);
    separator = ", ";
    if (last - first < 4) continue;
    text_append(out, "-%d", last);
    first = last;
  }
  for (int rank = 0, told = 0; detailed && rank < table->size && told < DETAILED_RANKS; rank++) {
    if (!rank_set_has(&picked, rank)) continue;
    text_append(out, "; ");
    describe_member(table, rank, out);
    told++;
  }
}

#include "failure.h"

#include <stdio.h>

#include "devices.h"

// A notice is sent before the cancellation that it explains, so it is never long in coming.
static const double NOTICE_SECONDS = 0.5;

static void tell_peers(job_failure *self) {
  cot_event *sent;
  for (int peer = 0; peer < cot_comm_size(self->notices); peer++) {
    if (peer == self->process) continue;
    if (cot_send(self->notices, self->message, FAILURE_CHARS, COT_U8, peer, 0, NULL, &sent) != COT_OK) return;
    cot_event_release(sent);
  }
}

// What a peer says has happened, or that one has died; NULL if there is no word.
static const char *receive_notice(job_failure *self) {
  cot_event *came;
  cot_status status =
      cot_recv(self->notices, self->heard, FAILURE_CHARS, COT_U8, COT_ANY_RANK, 0, NULL, NULL, &came);
  if (status == COT_OK)
    status = cot_event_wait_for(came, NOTICE_SECONDS) ? cot_event_wait(came) : COT_TIMEOUT;
  cot_event_release(came);
  return status == COT_OK ? self->heard : status == COT_PEER_LOST ? cot_last_error() : NULL;
}

static void record(job_failure *self, const device_call *asked, cot_status status) {
  self->status = status;
  int opening = snprintf(self->message, FAILURE_CHARS,
                         "Coterie: instruction %s, on rank %d (device %d): ", asked->self.title,
                         self->process, asked->device);
  char *cause = self->message + opening;
  size_t room = FAILURE_CHARS - (size_t)opening;
  snprintf(cause, room, "%s", cot_last_error());
  if (!self->notices) return;
  if (status != COT_CANCELLED) tell_peers(self);
  const char *news = status == COT_CANCELLED ? receive_notice(self) : NULL;
  if (news) snprintf(cause, room, "cancelled after this: %.*s", (int)room, news);
}

cot_status failure_report(job_failure *self, const device_call *asked, cot_status status) {
  pthread_mutex_lock(&self->lock);
  if (self->status == COT_OK) record(self, asked, status);
  pthread_mutex_unlock(&self->lock);
  if (self->cancel) cot_cancel_trigger(self->cancel);
  return cot_fail(self->status, self->message);
}

static bool ranks_are_processes(const device_call *asked) {
  for (int rank = 0; rank < asked->size; rank++) {
    if (devices_process(asked->members[rank]) != rank) return false;
  }
  return true;
}

static void write_culprit(const device_call *asked, const cot_failure *facts, FILE *out) {
  static const char *const deeds[] = {[COT_CAUSE_DIED] = "has died or exited",
                                      [COT_CAUSE_LEFT] = "has left",
                                      [COT_CAUSE_UNREACHABLE] = "cannot be reached",
                                      [COT_CAUSE_LATE] = "is late",
                                      [COT_CAUSE_CALLS_DIFFER] = "has made a different call",
                                      [COT_CAUSE_MESSAGE_DIFFERS] = "has sent a different message",
                                      [COT_CAUSE_GAVE_UP] = "has given up"};
  const char *deed = (size_t)facts->cause < sizeof deeds / sizeof *deeds ? deeds[facts->cause] : NULL;
  if (!deed || facts->rank < 0 || facts->rank >= asked->size) return;
  int device = asked->members[facts->rank];
  fprintf(out, "rank %d (device %d) %s. ", devices_process(device), device, deed);
}

cot_status failure_name_processes(const device_call *asked, cot_comm *comm, cot_status status) {
  enum { MOST_LISTED = 16 };
  if (status == COT_OK || ranks_are_processes(asked)) return status;
  cot_failure facts = {.struct_size = sizeof facts};
  // A call may also fail for its own arguments, in words that name no rank.
  if (comm && (cot_comm_failure(comm, &facts) != COT_OK || facts.status != status)) return status;
  char message[FAILURE_CHARS] = "";
  FILE *out = fmemopen(message, sizeof message - 1, "w");
  if (!out) return status;
  write_culprit(asked, &facts, out);
  fputs("Counting ranks from 0 within the group of devices", out);
  for (int rank = 0; rank < asked->size && rank < MOST_LISTED; rank++)
    fprintf(out, "%s %d", rank ? "," : "", asked->members[rank]);
  fprintf(out, "%s: %s", asked->size > MOST_LISTED ? ", ..." : "", cot_last_error());
  fclose(out);
  return cot_fail(status, message);
}

#include "backends/ucx/hub.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "backends/ucx/party.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/reference.h"

enum {
  NAP_MILLISECONDS = 2,  // how long work may lie after the last caller has gone
  TICK_MILLISECONDS = 20,
  IDLE_MILLISECONDS = 200,
  FAREWELL_MILLISECONDS = 50,
};

static void receive(void *context, const frame_header *header, const char *data, size_t bytes) {
  hub *self = context;
  for (party *each = self->parties; each; each = each->next) {
    if (each->id != header->party) continue;
    party_receive(each, header, data, bytes);
    return;
  }
  for (const frame *farewell = self->parted.first; farewell; farewell = farewell->next) {
    if (farewell->header.party != header->party) continue;
    if (header->kind != FRAME_FAREWELL)
      wire_send(self->wire, header->link, &farewell->header, farewell->data, farewell->bytes);
    return;
  }
  // Only set-up's frames come early, and without memory for one that set-up times out.
  frame *kept = frame_copy(header, data, bytes);
  if (kept) frame_push(&self->early, kept);
}

void hub_seat(hub *self, party *member) {
  member->next = self->parties;
  self->parties = member;
  self->seats++;
  frame_queue early = self->early;
  self->early = (frame_queue){0};
  for (frame *kept; (kept = frame_pop(&early)); free(kept))
    receive(self, &kept->header, kept->data, kept->bytes);
}

void hub_unseat(hub *self, party *member, const frame_header *farewell, const void *data, size_t bytes) {
  party **at = &self->parties;
  while (*at != member) at = &(*at)->next;
  *at = member->next;
  frame *kept = frame_copy(farewell, data, bytes);
  if (kept) frame_push(&self->parted, kept);
}

bool hub_turn(hub *self, bool watching) {
  if (!self->wire) return false;
  bool happened = wire_progress(self->wire);
  for (party *each = self->parties; each; each = each->next) happened |= party_turn(each, watching);
  if (happened && self->sleepers) bell_ring(&self->changed);
  return happened;
}

void hub_unlock(hub *self) {
  while (self->events_due) {
    party *due = self->parties;
    while (due && !due->mail.finished) due = due->next;
    self->events_due = due != NULL;
    if (due) messages_complete(due);
  }
  pthread_mutex_unlock(&self->lock);
}

void hub_wake(hub *self) {
  eventfd_write(self->kick, 1);
  bell_ring(&self->changed);
}

void hub_delegate(hub *self, bool begin) {
  hub_lock(self);
  self->sleepers += begin ? 1 : -1;
  hub_unlock(self);
  if (begin) eventfd_write(self->kick, 1);
}

void hub_rouse(hub *self) {
  if (self->dozing) eventfd_write(self->kick, 1);
  self->dozing = false;
}

static bool expects_something(const hub *self) {
  for (const party *each = self->parties; each; each = each->next) {
    if (each->mail.batches) return true;
  }
  return self->sleepers || wire_draining(self->wire);
}

static void *serve(void *context) {
  hub *self = context;
  hub_lock(self);
  for (uint64_t seen = 0; self->wire; hub_lock(self)) {
    struct pollfd watched[] = {{self->kick, POLLIN, 0}, {-1, POLLIN, 0}};
    int milliseconds = NAP_MILLISECONDS;
    bool attended = seen != self->visits && !self->sleepers;
    seen = self->visits;
    if (hub_turn(self, true) && !attended) {
      milliseconds = 0;
    } else if (!attended) {
      watched[1].fd = wire_arm(self->wire);
      milliseconds = watched[1].fd < 0 ? 0 : expects_something(self) ? TICK_MILLISECONDS : IDLE_MILLISECONDS;
    }
    self->dozing = watched[1].fd >= 0;
    hub_unlock(self);
    eventfd_t kicks;
    // The lock is not fair, and a caller that shares this core may be waiting for it.
    if (milliseconds == 0) sched_yield();
    if (milliseconds && poll(watched, 2, milliseconds) > 0 && watched[0].revents)
      eventfd_read(self->kick, &kicks);
  }
  hub_unlock(self);
  hub_release(self);
  return NULL;
}

cot_status hub_open(const char *interface, host_card *cards, int size, int own, hub **out) {
  hub *self = malloc(sizeof *self);
  if (!self) {
    free(cards);
    return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  }
  *self = (hub){.lock = PTHREAD_MUTEX_INITIALIZER, .seats = 1, .cards = cards, .references = 1};
  long sharers = 0;
  for (int link = 0; link < size; link++) sharers += cards[link].machine == cards[own].machine;
  self->crowded = sharers > sysconf(_SC_NPROCESSORS_ONLN);
  self->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  cot_status status = self->kick < 0 ? FAIL_ERRNO(errno, "make an eventfd")
                                     : wire_open(interface, size, own, receive, self, &self->wire);
  if (status == COT_OK) *out = self;
  if (status != COT_OK) hub_release(self);
  return status;
}

cot_status hub_start(hub *self) {
  reference_add(&self->references);
  cot_status status = process_start_thread(&self->thread, "coterie-network", serve, self);
  self->serving = status == COT_OK;
  if (!self->serving) reference_drop(&self->references);
  return status;
}

// Farewells, and the failure that they may carry, get a moment to leave. Only a link that is still being
// connected or is full needs any of it.
static void drain(hub *self) {
  int64_t end = clock_nanoseconds() + FAREWELL_MILLISECONDS * INT64_C(1000000);
  while (wire_draining(self->wire) && clock_nanoseconds() < end) {
    if (!wire_progress(self->wire)) poll(&(struct pollfd){wire_arm(self->wire), POLLIN, 0}, 1, 1);
  }
}

void hub_vacate(hub *self) {
  hub_lock(self);
  bool last = --self->seats == 0;
  if (last) {
    drain(self);
    wire_close(self->wire);
    self->wire = NULL;
  }
  hub_unlock(self);
  if (!last || !self->serving) return;
  hub_wake(self);
  // The thread may be running a callback, even this one.
  if (event_in_callback()) pthread_detach(self->thread);
  if (!event_in_callback()) pthread_join(self->thread, NULL);
}

void hub_release(hub *self) {
  if (!reference_drop(&self->references)) return;
  if (self->kick >= 0) close(self->kick);
  frame_clear(&self->early);
  frame_clear(&self->parted);
  free(self->cards);
  free(self);
}

// The thread that serves a hub while no caller does. It also sees the last frames delivered and closes the
// hub, so that cot_comm_destroy need not wait for that.
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "backends/ucx/party.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/reference.h"

enum {
  NAP_MILLISECONDS = 2,  // how long work may lie after the last caller has gone
  TICK_MILLISECONDS = 20,
  IDLE_MILLISECONDS = 200,
  PARTING_SECONDS = 1,  // only a peer that is stopped or cut off takes so long
};

static struct {
  hub *served;  // guarded by process_lock
  atomic_int threads, dismissed;
  atomic_bool exiting;
  bell changed;
} all;

static bool expects_something(const hub *self) {
  for (const party *each = self->parties; each; each = each->next) {
    if (each->mail.batches) return true;
  }
  return self->sleepers || wire_draining(self->wire);
}

// Drops the lock meanwhile. `descriptor` may be -1.
static void rest(hub *self, int descriptor, int milliseconds) {
  struct pollfd watched[] = {{self->kick, POLLIN, 0}, {descriptor, POLLIN, 0}};
  eventfd_t kicks;
  self->dozing = descriptor >= 0;
  pthread_mutex_unlock(&self->lock);
  // The lock is not fair, and a caller that shares this core may be waiting for it.
  if (milliseconds == 0) sched_yield();
  if (milliseconds && poll(watched, 2, milliseconds) > 0 && watched[0].revents)
    eventfd_read(self->kick, &kicks);
  hub_lock(self);
  self->dozing = false;
}

static void take_turn(hub *self, bool attended) {
  bool happened = hub_turn(self, true) || self->events_due;
  hub_complete(self);
  int descriptor = attended || happened ? -1 : wire_arm(self->wire);
  rest(self, descriptor,
       attended                  ? NAP_MILLISECONDS
       : descriptor < 0          ? 0
       : expects_something(self) ? TICK_MILLISECONDS
                                 : IDLE_MILLISECONDS);
}

static void unlist(hub *self) {
  process_lock();
  hub **at = &all.served;
  while (*at != self) at = &(*at)->next_served;
  *at = self->next_served;
  process_unlock();
}

static void *serve(void *context) {
  hub *self = context;
  hub_lock(self);
  for (uint64_t seen = 0; self->seats && !atomic_load(&all.exiting);) {
    bool attended = seen != self->visits && !self->sleepers;
    seen = self->visits;
    take_turn(self, attended);
  }
  wire_ask_for_receipts(self->wire);
  int64_t end = clock_nanoseconds() + PARTING_SECONDS * INT64_C(1000000000);
  while (wire_draining(self->wire) && clock_nanoseconds() < end) take_turn(self, false);
  self->serving = false;
  bool dismissed = self->seats == 0;
  if (dismissed) hub_close(self);
  hub_unlock(self);
  unlist(self);
  hub_release(self);
  atomic_fetch_sub(&all.dismissed, dismissed);
  atomic_fetch_sub(&all.threads, 1);
  bell_ring(&all.changed);
  return NULL;
}

void hub_dismiss(hub *self) {
  atomic_fetch_add(&all.dismissed, 1);
  hub_wake(self);
}

static bell *any_left(void *count) { return atomic_load((atomic_int *)count) ? &all.changed : NULL; }

// A thread may be held up in a callback, even the one that calls this.
static void await_threads(atomic_int *count) {
  if (!any_left(count)) return;
  error_guard guard;
  error_guard_begin(&guard);
  wait_until(&(wait_kind){.pending = any_left, .idle = true}, count,
             (wait_limits){2 * PARTING_SECONDS, true});
  error_guard_end(&guard, COT_OK);
}

// This runs before UCX's destructors, which no thread may meet. Later calls work their hubs themselves.
static void before_exit(void) {
  atomic_store(&all.exiting, true);
  process_lock();
  for (hub *each = all.served; each; each = each->next_served) hub_wake(each);
  process_unlock();
  await_threads(&all.threads);
}

// A program that has destroyed its communicators can then give its child a UCX that works.
static void before_fork(void) { await_threads(&all.dismissed); }

static void enter_child(void) {
  all.served = NULL;
  atomic_store(&all.threads, 0);
  atomic_store(&all.dismissed, 0);
}

static void watch_process(void) {
  pthread_atfork(before_fork, NULL, enter_child);
  atexit(before_exit);
}

cot_status hub_start(hub *self) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_process);
  process_lock();
  self->next_served = all.served;
  all.served = self;
  process_unlock();
  // The thread starts by taking the lock.
  hub_lock(self);
  pthread_t thread;
  cot_status status = process_start_thread(&thread, "coterie-network", serve, self);
  self->serving = status == COT_OK;
  if (self->serving) {
    pthread_detach(thread);
    reference_add(&self->references);
    atomic_fetch_add(&all.threads, 1);
  }
  hub_unlock(self);
  if (status != COT_OK) unlist(self);
  return status;
}

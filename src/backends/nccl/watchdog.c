#include "backends/nccl/watchdog.h"

#include <time.h>

#include "base/process.h"

#define TICK_SECONDS 0.05

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nccl_endpoint *watched;
static bool running;

// Counting ticks leaves out the time for which the process was stopped.
static cot_status tick(double *seconds, bool stalled, double timeout, const char *what) {
  *seconds = stalled ? *seconds + TICK_SECONDS : 0;
  return *seconds <= timeout ? COT_OK : FAIL(COT_TIMEOUT, "timed out after %g s: %s", timeout, what);
}

static cot_status inspect(nccl_endpoint *self) {
  gpu_endpoint *gpu = &self->gpu;
  uint64_t turns = atomic_load(&self->collectives.turns);
  bool in_call = turns % 2 && turns == self->turns_seen, in_replay = replays_stalled(&self->replays);
  self->turns_seen = turns;
  // A graph that was captured with no timeout may be running unseen.
  if (in_call || (atomic_load(&gpu->captured) && !atomic_load(&gpu->closing)))
    TRY(gpu_check_waiter(&self->waiter));
  TRY(tick(&self->call_stalled_seconds, in_call,
           endpoint_timeout(&gpu->base, &(collective){.timeout = gpu->call_timeout}),
           "a call has not returned from NCCL"));
  return tick(&self->replay_stalled_seconds, in_replay, endpoint_timeout(&gpu->base, NULL),
              "a collective in a CUDA graph has not finished; every rank must replay its graph");
}

static void *watch(void *unused) {
  pthread_mutex_lock(&lock);
  while (watched) {
    for (nccl_endpoint *each = watched; each; each = each->next) {
      cot_status status = atomic_load(&each->gpu.halting) ? COT_OK : inspect(each);
      if (status == COT_OK || !gpu_try_use(&each->gpu)) continue;
      // Without a thread to spare, the chores that these start run here, and take the lock.
      pthread_mutex_unlock(&lock);
      IGNORE(gpu_stop(&each->gpu, status));
      gpu_end_use(&each->gpu);
      pthread_mutex_lock(&lock);
      break;
    }
    pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){.tv_nsec = (long)(TICK_SECONDS * 1e9)}, NULL);
    pthread_mutex_lock(&lock);
  }
  running = false;
  pthread_mutex_unlock(&lock);
  return unused;
}

cot_status watchdog_add(nccl_endpoint *self) {
  pthread_t thread;
  pthread_mutex_lock(&lock);
  cot_status status = running ? COT_OK : process_start_thread(&thread, "coterie-nccl", watch, NULL);
  if (status == COT_OK) {
    if (!running) pthread_detach(thread);
    running = true;
    self->waiter = (gpu_waiter){.gpu = &self->gpu, .needed = GPU_ALL_RANKS};
    self->next = watched;
    watched = self;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

void watchdog_remove(nccl_endpoint *self) {
  pthread_mutex_lock(&lock);
  nccl_endpoint **link = &watched;
  while (*link && *link != self) link = &(*link)->next;
  if (*link) *link = self->next;
  pthread_mutex_unlock(&lock);
}

void watchdog_fail_family(const nccl_endpoint *self) {
  pthread_mutex_lock(&lock);
  for (nccl_endpoint *each = watched; each; each = each->next) {
    if (each == self || each->family != self->family) continue;
    IGNORE(gpu_fail(
        &each->gpu,
        FAIL(COT_CANCELLED, "a communicator that shares NCCL's resources with this one has failed")));
  }
  pthread_mutex_unlock(&lock);
}

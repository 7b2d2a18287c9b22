#include "comm/many.h"

#include <coterie/comm.h>
#include <math.h>
#include <stdlib.h>

#include "base/process.h"
#include "base/wait.h"

typedef struct {
  rank_maker *make;
  const void *context;
  cot_comm **out;
  atomic_bool started;  // nobody begins until all threads exist
  bell start;
  atomic_bool doomed;
  bool aborted;  // not all threads could be started
  failure first;
} crew;

typedef struct {
  crew *team;
  size_t index;
  pthread_t thread;
} rank_thread;

cot_status many_begin(size_t count, cot_comm **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  if (count == 0) return FAIL(COT_INVALID_ARGUMENT, "count is 0");
  for (size_t index = 0; index < count; index++) out[index] = NULL;
  return COT_OK;
}

static bell *not_started(void *context) {
  crew *team = context;
  return atomic_load(&team->started) ? NULL : &team->start;
}

static void *work(void *context) {
  rank_thread *self = context;
  crew *team = self->team;
  IGNORE(wait_until(&(wait_kind){.pending = not_started, .idle = true}, team,
                    (wait_limits){.timeout = INFINITY}));
  if (team->aborted) return NULL;
  cot_status status = team->make(team->context, self->index, &team->doomed, &team->out[self->index]);
  if (status != COT_OK && !atomic_exchange(&team->doomed, true)) failure_capture(&team->first, status);
  return NULL;
}

cot_status many_make(rank_maker *make, const void *context, size_t count, cot_comm **out) {
  crew team = {.make = make, .context = context, .out = out};
  rank_thread *workers = calloc(count, sizeof *workers);
  if (!workers) return FAIL(COT_OUT_OF_MEMORY, "no memory for %zu ranks", count);
  size_t running = 0;
  while (running < count && !team.aborted) {
    workers[running] = (rank_thread){.team = &team, .index = running};
    failure_capture(&team.first, process_start_thread(&workers[running].thread, "coterie-set-up", work,
                                                      &workers[running]));
    team.aborted = team.first.status != COT_OK;
    running += !team.aborted;
  }
  atomic_store(&team.started, true);
  bell_ring(&team.start);
  for (size_t index = 0; index < running; index++) pthread_join(workers[index].thread, NULL);
  free(workers);
  for (size_t index = 0; team.first.status != COT_OK && index < count; index++) {
    cot_comm_destroy(out[index]);
    out[index] = NULL;
  }
  return failure_raise(&team.first);
}

#include "job.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"
#include "meeting.h"

typedef struct {
  atomic_bool busy;  // guards the next two
  uint64_t *groups;  // digests of the groups that it has met
  size_t group_count;
} queue;

typedef struct {
  job_device place;
  queue queues[QUEUE_COUNT];
} device;

static struct {
  pthread_rwlock_t lock;  // calls read; start and stop write
  int process;
  device *devices;
  size_t device_count;
  cot_comm *processes;  // a rank for each
  cot_topology *topology;
  failure ending;
} job = {.lock = PTHREAD_RWLOCK_INITIALIZER, .ending.lock = PTHREAD_MUTEX_INITIALIZER};

static int compare_ids(const void *a, const void *b) {
  return ((const job_device *)a)->id - ((const job_device *)b)->id;
}

static device *find_device(int id) {
  return bsearch(&(job_device){.id = id}, job.devices, job.device_count, sizeof(device), compare_ids);
}

int job_process_of(int id) {
  const device *found = find_device(id);
  return found ? found->place.process : COT_NO_RANK;
}

static void release_all(void) {
  cot_topology_release(job.topology);
  cot_comm_destroy(job.processes);
  cot_comm_destroy(job.ending.notices);
  cot_cancel_release(job.ending.cancel);
  for (size_t i = 0; i < job.device_count; i++) {
    for (int j = 0; j < QUEUE_COUNT; j++) free(job.devices[i].queues[j].groups);
  }
  free(job.devices);
  job.topology = NULL;
  job.processes = job.ending.notices = NULL;
  job.ending.cancel = NULL;
  job.devices = NULL;
  job.device_count = 0;
}

static cot_status join(int process_count, const job_device *devices, size_t device_count, cot_store *store) {
  TRY(call_allocate(device_count * sizeof(device), &job.devices));
  job.device_count = device_count;
  for (size_t i = 0; i < device_count; i++) job.devices[i] = (device){.place = devices[i]};
  qsort(job.devices, device_count, sizeof(device), compare_ids);

  cot_clique_id id;
  TRY(cot_clique_id_create(&id));
  TRY(cot_cancel_create(&job.ending.cancel));
  cot_comm_options options = {.struct_size = sizeof options, .store = store, .cancel = job.ending.cancel};
  if (process_count > 1) {
    cot_comm_options lasting = {.struct_size = sizeof lasting, .store = store};
    cot_comm_options cancellable = {.struct_size = sizeof cancellable, .cancel = job.ending.cancel};
    TRY(cot_comm_create(NULL, process_count, job.process, &lasting, &job.ending.notices));
    TRY(cot_comm_split(job.ending.notices, 0, job.process, &cancellable, &job.processes));
    TRY(cot_broadcast(job.processes, &id, &id, sizeof id, COT_U8, 0, NULL));
    // On one host the id is enough, and no handler ever needs the store, or the GIL.
    if (strcmp(cot_comm_backend(job.processes), "shm") == 0) options.store = NULL;
  }
  return cot_topology_create(&id, process_count, job.process, &options, &job.topology);
}

cot_status job_start(int process, int process_count, const job_device *devices, size_t device_count,
                     cot_store *store) {
  job_stop();
  pthread_rwlock_wrlock(&job.lock);
  job.process = job.ending.process = process;
  job.ending.status = COT_OK;
  cot_status status = join(process_count, devices, device_count, store);
  if (status != COT_OK) release_all();
  pthread_rwlock_unlock(&job.lock);
  return status;
}

void job_stop(void) {
  if (pthread_rwlock_trywrlock(&job.lock) != 0) {
    if (job.ending.cancel) cot_cancel_trigger(job.ending.cancel);
    pthread_rwlock_wrlock(&job.lock);
  }
  release_all();
  pthread_rwlock_unlock(&job.lock);
}

static cot_status meet_if_new(queue *self, const call *asked) {
  uint64_t digest = 0;
  for (int rank = 0; rank < asked->size; rank++)
    digest = (digest + (uint64_t)asked->members[rank] + 1) * UINT64_C(0x9e3779b97f4a7c15);
  for (size_t i = 0; i < self->group_count; i++) {
    if (self->groups[i] == digest) return COT_OK;
  }
  uint64_t *groups = reallocarray(self->groups, self->group_count + 1, sizeof *groups);
  if (!groups) return cot_fail(COT_OUT_OF_MEMORY, "no memory for a group");
  self->groups = groups;
  self->groups[self->group_count++] = digest;
  return meeting_first(job.processes, asked);
}

static cot_status run_on(queue *self, call_function *function, const call *asked) {
  TRY(meet_if_new(self, asked));
  cot_comm *comm;
  TRY(failure_name_processes(
      asked, cot_topology_comm(job.topology, asked->members, (size_t)asked->size, asked->device,
                               asked->queue ? COT_STREAM_COLLECTIVE : COT_STREAM_MAIN, NULL, &comm)));
  bool agreed;
  TRY(failure_name_processes(asked, meeting_compare(comm, asked, &agreed)));
  return agreed ? failure_name_processes(asked, function(comm, asked)) : meeting_blame(comm, asked);
}

static cot_status run(call_function *function, const call *asked) {
  if (!job.topology) return cot_fail(COT_CANCELLED, "this process has left the job");
  if (cot_cancel_triggered(job.ending.cancel))
    return cot_fail(COT_CANCELLED, "this process is leaving the job");
  device *local = find_device(asked->device);
  if (!local || local->place.process != job.process)
    return cot_fail(COT_UNSUPPORTED, "XLA gave a device ordinal that is not the id of a local device");
  queue *self = &local->queues[asked->queue];
  if (atomic_exchange_explicit(&self->busy, true, memory_order_acquire)) {
    return cot_fail(COT_MISMATCH,
                    "the device is in another collective too; threads must take turns to launch programs");
  }
  cot_status status = run_on(self, function, asked);
  atomic_store_explicit(&self->busy, false, memory_order_release);  // pairs with the exchange above
  return status;
}

cot_status job_run(call_function *function, const call *asked) {
  pthread_rwlock_rdlock(&job.lock);
  cot_status status = run(function, asked);
  if (status != COT_OK) status = failure_report(&job.ending, asked, status);
  pthread_rwlock_unlock(&job.lock);
  return status;
}

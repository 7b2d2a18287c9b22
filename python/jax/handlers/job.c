#include "job.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agreement.h"
#include "failure.h"
#include "signals.h"

typedef struct {
  atomic_bool busy;  // guards the next two
  uint64_t *groups;  // digests of the groups that it has met
  size_t group_count;
} launch_queue;

static struct {
  pthread_rwlock_t lock;  // calls read; start and stop write
  int process;
  launch_queue *queues;  // QUEUE_COUNT for each device, by devices_index
  size_t queue_count;
  cot_comm *processes;  // a rank for each
  cot_topology *topology;
  job_failure ending;
} job = {.lock = PTHREAD_RWLOCK_INITIALIZER, .ending.lock = PTHREAD_MUTEX_INITIALIZER};

static void release_all(void) {
  cot_topology_release(job.topology);
  cot_comm_destroy(job.processes);
  cot_comm_destroy(job.ending.notices);
  cot_cancel_release(job.ending.cancel);
  for (size_t i = 0; i < job.queue_count; i++) free(job.queues[i].groups);
  free(job.queues);
  devices_clear();
  job.topology = NULL;
  job.processes = job.ending.notices = NULL;
  job.ending.cancel = NULL;
  job.queues = NULL;
  job.queue_count = 0;
}

static cot_status join(cot_comm *parent, const job_device *devices, size_t device_count, cot_store *store) {
  TRY(devices_set(devices, device_count));
  TRY(call_allocate(device_count * QUEUE_COUNT * sizeof *job.queues, &job.queues));
  job.queue_count = device_count * QUEUE_COUNT;
  for (size_t i = 0; i < job.queue_count; i++) job.queues[i] = (launch_queue){0};

  TRY(cot_cancel_create(&job.ending.cancel));
  cot_comm_options cancellable = {.struct_size = sizeof cancellable, .cancel = job.ending.cancel};
  if (cot_comm_size(parent) > 1) TRY(cot_comm_split(parent, 0, job.process, NULL, &job.ending.notices));
  TRY(cot_comm_split(parent, 0, job.process, &cancellable, &job.processes));
  // The topology's own store would go with process 0, whose script may end before the others'.
  if (strcmp(cot_comm_backend(parent), "shm") != 0) cancellable.store = store;
  return cot_topology_from_comm(job.processes, &cancellable, &job.topology);
}

cot_status job_start(cot_comm *processes, const job_device *devices, size_t device_count, cot_store *store) {
  job_stop();
  pthread_rwlock_wrlock(&job.lock);
  job.process = job.ending.process = cot_comm_rank(processes);
  job.ending.status = COT_OK;
  cot_status status = join(processes, devices, device_count, store);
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

static cot_status agree_if_new(launch_queue *self, const device_call *asked) {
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
  return agreement_before_group(job.processes, asked);
}

static cot_status run_on(launch_queue *self, call_function *function, const device_call *asked) {
  TRY(agree_if_new(self, asked));
  cot_comm *comm;
  cot_status status = cot_topology_comm(job.topology, asked->members, (size_t)asked->size, asked->device,
                                        asked->queue ? COT_STREAM_COLLECTIVE : COT_STREAM_MAIN, NULL, &comm);
  TRY(failure_name_processes(asked, NULL, status));
  bool agreed;
  TRY(failure_name_processes(asked, comm, agreement_compare(comm, asked, &agreed)));
  return agreed ? failure_name_processes(asked, comm, function(comm, asked)) : agreement_explain(comm, asked);
}

static cot_status run(call_function *function, const device_call *asked) {
  if (!job.topology) return cot_fail(COT_CANCELLED, "this process has left the job");
  if (cot_cancel_triggered(job.ending.cancel))
    return cot_fail(COT_CANCELLED, "this process is leaving the job");
  if (devices_process(asked->device) != job.process)
    return cot_fail(COT_UNSUPPORTED, "XLA gave a device ordinal that is not the id of a local device");
  launch_queue *self = &job.queues[devices_index(asked->device) * QUEUE_COUNT + asked->queue];
  if (atomic_exchange_explicit(&self->busy, true, memory_order_acquire)) {
    return cot_fail(COT_MISMATCH,
                    "the device is in another collective too; threads must take turns to launch programs");
  }
  signals_begin(job.ending.cancel);
  cot_status status = signals_end(run_on(self, function, asked));
  atomic_store_explicit(&self->busy, false, memory_order_release);  // pairs with the exchange above
  return status;
}

cot_status job_run(call_function *function, const device_call *asked) {
  pthread_rwlock_rdlock(&job.lock);
  cot_status status = run(function, asked);
  if (status != COT_OK) status = failure_report(&job.ending, asked, status);
  pthread_rwlock_unlock(&job.lock);
  return status;
}

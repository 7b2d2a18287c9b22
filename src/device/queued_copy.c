// Each copy in flight has a queue to itself, so that one which waits holds up no other. When a device has no
// more to spare, the host does the waiting, and the copy becomes an ordinary job.
#include "device/queued_copy.h"

#include <stdlib.h>

#include "device/recording.h"
#include "device/stream.h"

enum { MOST_QUEUES = 16 };

typedef struct copy_queue {
  struct copy_queue *next;
  cot_stream *worker;  // on the host; it launches the copy and waits for it
  void *native;        // NULL until then
} copy_queue;

// Lives in the storage of its `defined` event.
typedef struct {
  event_listener listener;
  copy_job job;
  cot_event *defined, *dependencies;
  cot_event *used;  // NULL unless it is an event of its own
  mark_set marks;
  copy_queue *queue;
  failure outcome;
} pending_copy;

bool queued_copy_fits(const copy_job *job) {
  cot_device *device = job->device;
  if (!device || !device->ops->queues || !job->src->bytes) return false;
  return (!buffer_on_host(job->src) || device->ops->reaches(device, job->src->address)) &&
         (!buffer_on_host(job->dst) || device->ops->reaches(device, job->dst->address));
}

static copy_queue *take_queue(cot_device *device) {
  pthread_mutex_lock(&device->lock);
  copy_queue *queue = device->spare_queues;
  bool add = !queue && device->queue_count < MOST_QUEUES;
  if (queue) device->spare_queues = queue->next;
  device->queue_count += add;
  pthread_mutex_unlock(&device->lock);
  if (!add) return queue;
  queue = calloc(1, sizeof *queue);
  if (queue && cot_stream_create(NULL, &queue->worker) == COT_OK) return queue;
  free(queue);
  return NULL;
}

static void return_queue(cot_device *device, copy_queue *queue) {
  pthread_mutex_lock(&device->lock);
  queue->next = device->spare_queues;
  device->spare_queues = queue;
  pthread_mutex_unlock(&device->lock);
}

// A dependency's failure comes before the copy's own.
static void finish(event_listener *listener, cot_event *dependencies) {
  pending_copy *self = (pending_copy *)listener;
  cot_buffer_release(self->job.src);
  cot_buffer_release(self->job.dst);
  bool own = dependencies->status == COT_OK;
  if (self->used) event_complete(self->used, dependencies->status, event_message(dependencies));
  event_complete(self->defined, own ? self->outcome.status : dependencies->status,
                 own ? self->outcome.message : event_message(dependencies));
  cot_event_release(dependencies);
}

static void conclude(pending_copy *self, cot_status status) {
  failure_capture(&self->outcome, status);
  event_listen(self->dependencies, &self->listener, finish);
}

static cot_status launch(pending_copy *self, mark **end) {
  cot_device *device = self->job.device;
  const queue_ops *queues = device->ops->queues;
  void **native = &self->queue->native;
  if (!*native) TRY(queues->open(device, native));
  TRY(mark_set_follow(&self->marks, device, *native));
  TRY(queues->copy(device, *native, self->job.dst->address, self->job.src->address, self->job.src->bytes));
  return mark_record(device, *native, end);
}

static cot_status check_dependencies(void *dependencies) {
  return event_is_done(dependencies) ? cot_event_wait(dependencies) : COT_OK;
}

static cot_status copy_task(void *arguments, const failure *earlier) {
  (void)earlier;
  pending_copy *self = *(pending_copy **)arguments;
  mark *end = NULL;
  cot_status status = launch(self, &end);
  mark_set_clear(&self->marks);
  recording_publish(self->defined, end);
  if (end) status = mark_wait(end, (poll_limits){.check = check_dependencies, .context = self->dependencies});
  // A queue behind a kernel that cannot be stopped is of no further use.
  if (!end || status == COT_OK || mark_wait_briefly(end)) return_queue(self->job.device, self->queue);
  mark_release(end);
  conclude(self, status);
  return COT_OK;
}

static void job_done(event_listener *listener, cot_event *done) {
  conclude((pending_copy *)listener, cot_event_wait(done));
}

static void become_job(pending_copy *self) {
  recording_publish(self->defined, NULL);
  cot_event *copied;
  cot_status status = copy_job_start(&self->job, self->dependencies, &copied, NULL);
  if (status != COT_OK) {
    conclude(self, status);
    return;
  }
  event_listen(copied, &self->listener, job_done);
  cot_event_release(copied);
}

static void advance(event_listener *listener, cot_event *news) {
  (void)news;
  pending_copy *self = (pending_copy *)listener;
  cot_event *awaited = recording_gather(self->dependencies, &self->marks);
  if (awaited) {
    event_listen(awaited, &self->listener, advance);
    cot_event_release(awaited);
    return;
  }
  bool failed = event_is_done(self->dependencies) && self->dependencies->status != COT_OK;
  self->queue = failed ? NULL : take_queue(self->job.device);
  if (self->queue && stream_enqueue(self->queue->worker, copy_task, &self, sizeof(pending_copy *)) == COT_OK)
    return;
  if (self->queue) return_queue(self->job.device, self->queue);
  mark_set_clear(&self->marks);
  become_job(self);
}

cot_status queued_copy_start(const copy_job *job, cot_event *after, cot_event **defined, cot_event **used) {
  cot_event *dependencies, *own_used = NULL;
  TRY(copy_job_join_dependencies(job, after, &dependencies));
  cot_status status = used && job->used_never_fails ? event_create(NULL, 0, &own_used) : COT_OK;
  if (status == COT_OK) status = recording_create(sizeof(pending_copy), defined);
  if (status != COT_OK) {
    event_discard(own_used);
    cot_event_release(dependencies);
    return status;
  }
  cot_buffer_retain(job->src);
  cot_buffer_retain(job->dst);
  pending_copy *self = recording_storage(*defined);
  *self = (pending_copy){.job = *job, .defined = *defined, .dependencies = dependencies, .used = own_used};
  if (used) *used = own_used ? own_used : cot_event_retain(*defined);
  error_guard guard;
  error_guard_begin(&guard);
  advance(&self->listener, NULL);
  return error_guard_end(&guard, COT_OK);
}

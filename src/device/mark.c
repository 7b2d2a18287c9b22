#include "device/mark.h"

#include <errno.h>
#include <stdlib.h>

#include "base/reference.h"

// A device keeps its marks, with their markers, so that recording one seldom allocates.
struct mark {
  atomic_size_t references;
  cot_device *device;
  void *marker;
  mark *next_spare;
};

cot_status mark_record(cot_device *device, void *queue, mark **out) {
  *out = NULL;
  pthread_mutex_lock(&device->lock);
  mark *point = device->spare_marks;
  if (point) device->spare_marks = point->next_spare;
  pthread_mutex_unlock(&device->lock);
  if (!point) point = calloc(1, sizeof *point);
  if (!point) return FAIL_ERRNO(ENOMEM, "allocate a mark");
  *point = (mark){.references = 1, .device = device, .marker = point->marker};
  cot_status status = device->ops->queues->record(device, queue, &point->marker);
  if (status == COT_OK) {
    *out = point;
  } else {
    mark_release(point);
  }
  return status;
}

mark *mark_retain(mark *point) {
  reference_add(&point->references);
  return point;
}

void mark_release(mark *point) {
  if (!point || !reference_drop(&point->references)) return;
  cot_device *device = point->device;
  pthread_mutex_lock(&device->lock);
  point->next_spare = device->spare_marks;
  device->spare_marks = point;
  pthread_mutex_unlock(&device->lock);
}

cot_status mark_follow(const mark *point, cot_device *device, void *queue) {
  return device->ops->queues->follow(device, queue, point->marker);
}

static cot_status reached(void *subject, bool *done) {
  mark *point = subject;
  return point->device->ops->queues->query(point->device, point->marker, done);
}

cot_status mark_wait(mark *point, poll_limits limits) {
  return poll_until(reached, point, "the GPU has not finished the work", limits);
}

bool mark_wait_briefly(mark *point) {
  error_guard guard;
  error_guard_begin(&guard);
  bool over = mark_wait(point, (poll_limits){.timeout = 1}) != COT_TIMEOUT;
  IGNORE(error_guard_end(&guard, COT_OK));
  return over;
}

// Large copies to or from pageable memory go through pinned buffers, so that the host's copying
// overlaps the GPU's, and on several threads, since one copies more slowly than the bus.
#include "device/cuda/copy.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "device/cuda/memory.h"
#include "device/cuda/queues.h"
#include "device/mark.h"

enum { CHUNK_BYTES = 1 << 20, CHUNKS = 2, BYTES_PER_THREAD = 4 << 20, MOST_THREADS = 4 };

// What one copy needs. A device keeps those that it has made.
typedef struct copy_pipeline {
  struct copy_pipeline *next;
  void *queue;
  void *staging;  // CHUNKS chunks, or NULL until they are needed
} copy_pipeline;

typedef enum { DIRECT, FROM_PAGEABLE, TO_PAGEABLE } copy_method;

typedef struct {
  cot_device *device;
  copy_method method;
  char *dst;
  const char *src;
  size_t bytes;
  pthread_t thread;
  bool threaded;
  failure outcome;
} copy_part;

static cot_status take_pipeline(cuda_device *device, copy_pipeline **out) {
  pthread_mutex_lock(&device->base.lock);
  copy_pipeline *pipeline = *out = device->spare_pipelines;
  if (pipeline) device->spare_pipelines = pipeline->next;
  pthread_mutex_unlock(&device->base.lock);
  if (pipeline) return COT_OK;
  pipeline = *out = calloc(1, sizeof *pipeline);
  if (!pipeline) return FAIL_ERRNO(ENOMEM, "allocate a copy's state");
  cot_status status = cuda_queue_ops.open(&device->base, &pipeline->queue);
  if (status != COT_OK) free(pipeline);
  return status;
}

static void return_pipeline(cuda_device *device, copy_pipeline *pipeline) {
  pthread_mutex_lock(&device->base.lock);
  pipeline->next = device->spare_pipelines;
  device->spare_pipelines = pipeline;
  pthread_mutex_unlock(&device->base.lock);
}

// In step i the GPU finishes chunk i - CHUNKS, which frees its buffer for chunk i.
static cot_status run_pipeline(const copy_part *part, const copy_pipeline *pipeline, mark **copied) {
  size_t chunks = divide_up(part->bytes, CHUNK_BYTES);
  for (size_t step = 0; step < chunks + CHUNKS; step++) {
    char *buffer = (char *)pipeline->staging + step % CHUNKS * CHUNK_BYTES;
    mark **slot = &copied[step % CHUNKS];
    if (*slot) {
      size_t earlier = (step - CHUNKS) * CHUNK_BYTES;
      TRY(mark_wait(*slot, (poll_limits){0}));
      mark_release(*slot);
      *slot = NULL;
      if (part->method == TO_PAGEABLE)
        memcpy(part->dst + earlier, buffer, min_size(CHUNK_BYTES, part->bytes - earlier));
    }
    if (step >= chunks) continue;
    size_t offset = step * CHUNK_BYTES;
    size_t bytes = min_size(CHUNK_BYTES, part->bytes - offset);
    if (part->method == TO_PAGEABLE) {
      TRY(cuda_launch_copy(pipeline->queue, buffer, part->src + offset, bytes));
    } else {
      TRY(cuda_launch_copy(pipeline->queue, part->dst + offset, memcpy(buffer, part->src + offset, bytes),
                           bytes));
    }
    TRY(mark_record(part->device, pipeline->queue, slot));
  }
  return COT_OK;
}

static cot_status copy_in_pipeline(const copy_part *part, copy_pipeline *pipeline) {
  if (part->method == DIRECT) {
    TRY(cuda_launch_copy(pipeline->queue, part->dst, part->src, part->bytes));
    return cuda_drain(part->device, pipeline->queue);
  }
  if (!pipeline->staging)
    TRY(cuda_allocate(part->device, COT_SPACE_PINNED, CHUNKS * CHUNK_BYTES, &pipeline->staging));
  mark *copied[CHUNKS] = {0};
  cot_status status = run_pipeline(part, pipeline, copied);
  for (size_t i = 0; i < CHUNKS; i++) {
    if (copied[i]) mark_wait_briefly(copied[i]);
    mark_release(copied[i]);
  }
  return status;
}

static cot_status copy_part_now(const copy_part *part) {
  TRY(cuda_enter(part->device));
  copy_pipeline *pipeline;
  cot_status status = take_pipeline(cuda_of(part->device), &pipeline);
  if (status != COT_OK) return cuda_leave(status);
  status = copy_in_pipeline(part, pipeline);
  return_pipeline(cuda_of(part->device), pipeline);
  return cuda_leave(status);
}

static void *run_part(void *argument) {
  copy_part *part = argument;
  failure_capture(&part->outcome, copy_part_now(part));
  return NULL;
}

static size_t thread_count(size_t bytes) {
  cpu_set_t cpus;
  size_t cores = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : MOST_THREADS;
  return max_size(1, min_size(min_size(cores, MOST_THREADS), bytes / BYTES_PER_THREAD));
}

static cot_status copy_in_parts(const copy_part *whole) {
  copy_part parts[MOST_THREADS];
  size_t count = thread_count(whole->bytes);
  size_t share = round_up(whole->bytes / count, CACHE_LINE);
  for (size_t i = count; i-- > 0;) {
    copy_part *part = &parts[i];
    *part = *whole;
    part->dst += i * share;
    part->src += i * share;
    part->bytes = i == count - 1 ? whole->bytes - i * share : share;
    part->threaded = i > 0 && process_start_thread(&part->thread, "coterie-copy", run_part, part) == COT_OK;
    if (!part->threaded) run_part(part);
  }
  cot_status status = COT_OK;
  for (size_t i = 0; i < count; i++) {
    if (parts[i].threaded) pthread_join(parts[i].thread, NULL);
    if (status == COT_OK) status = failure_raise(&parts[i].outcome);
  }
  return status;
}

cot_status cuda_move(cot_device *device, void *dst, const void *src, size_t bytes) {
  copy_part whole = {.device = device, .method = DIRECT, .dst = dst, .src = src, .bytes = bytes};
  if (src && bytes > CHUNK_BYTES) {
    bool to_gpu = cuda_reaches(device, dst);
    if (to_gpu != cuda_reaches(device, src)) whole.method = to_gpu ? FROM_PAGEABLE : TO_PAGEABLE;
  }
  return whole.method == DIRECT ? copy_part_now(&whole) : copy_in_parts(&whole);
}

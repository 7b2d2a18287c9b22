// The CUDA device: memory, copies, streams and events.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/mark.h"
#include "gpu/parts/parts.h"
#include "support/reference.h"

static void finish(cot_event *event) {
  require_ok(cot_event_wait(event));
  cot_event_release(event);
}

static cot_buffer *create(cot_device *gpu, cot_memory_space space, size_t bytes) {
  cot_buffer *buffer;
  require_ok(cot_buffer_create(bytes, &(cot_buffer_options){.device = gpu, .space = space}, &buffer));
  require((cot_buffer_host_pointer(buffer) != NULL) == (space == COT_SPACE_PINNED));
  return buffer;
}

// Pageable memory, a GPU, another GPU, pinned memory, the first GPU, and pageable memory again.
static void copy_around(size_t bytes) {
  enum { OFFSET = 3 };
  char *sent = malloc(bytes), *got = calloc(1, bytes);
  require(sent && got);
  reference_fill(COT_U8, sent, bytes, bytes);
  cot_buffer *stops[] = {create(gpu_for(0), COT_SPACE_DEVICE, bytes + OFFSET),
                         create(gpu_for(1), COT_SPACE_DEVICE, bytes + OFFSET),
                         create(gpu_for(1), COT_SPACE_PINNED, bytes + OFFSET),
                         create(gpu_for(0), COT_SPACE_DEVICE, bytes + OFFSET)};
  cot_event *events[LENGTH_OF(stops) + 1];
  require_ok(cot_buffer_write(stops[0], OFFSET, sent, bytes, NULL, &events[0]));
  for (size_t i = 1; i < LENGTH_OF(stops); i++)
    require_ok(cot_buffer_copy(stops[i - 1], stops[i], events[i - 1], NULL, &events[i], NULL));
  require_ok(cot_buffer_read(stops[3], OFFSET, got, bytes, events[3], &events[4]));
  for (size_t i = 0; i < LENGTH_OF(stops); i++) cot_buffer_release(stops[i]);
  for (size_t i = 0; i < LENGTH_OF(events); i++) finish(events[i]);
  require(memcmp(sent, got, bytes) == 0);
  free(sent);
  free(got);
}

static void copies(job_rank *self) {
  (void)self;
  static const size_t sizes[] = {1, 4097, 1 << 20, (1 << 20) + 1, 3 << 20, (9 << 20) + 77};
  for (size_t i = 0; i < LENGTH_OF(sizes); i++) copy_around(sizes[i]);
  cot_buffer *buffer;
  require_status(cot_buffer_create((size_t)1 << 50, &(cot_buffer_options){.device = gpu_for(0)}, &buffer),
                 COT_OUT_OF_MEMORY, "on cuda:0: CUDA_ERROR_OUT_OF_MEMORY");
}

static void dynamic_shapes(job_rank *self) {
  (void)self;
  const int32_t contents[] = {7, 8, 0, 0, 2};
  cot_shape *bounded, *actual;
  cot_buffer *buffer = create(gpu_for(0), COT_SPACE_DEVICE, sizeof contents), *view;
  cot_event *written, *read;
  require_ok(cot_shape_parse("s32[<=4]", &bounded));
  require_ok(cot_buffer_view(buffer, bounded, &view));
  require_ok(cot_buffer_write(buffer, 0, contents, sizeof contents, NULL, &written));
  require_ok(cot_buffer_read_shape(view, written, &actual, &read));
  finish(read);
  finish(written);
  require(cot_shape_bytes(actual) == 8);
  cot_shape_release(actual);
  cot_shape_release(bounded);
  cot_buffer_release(view);
  cot_buffer_release(buffer);
}

static cot_status require_released(void *own) {
  require(!atomic_load(&((own_stream *)own)->held));
  return cot_fail(COT_NOT_FOUND, "the host function's own failure");
}

// On a wrapped stream a wait that needed the host would never return here.
static void streams_wait_without_the_host(job_rank *self) {
  (void)self;
  own_stream first, second;
  cot_stream *ours;
  cot_event *early, *late, *last;
  own_stream_open(&first, gpu_for(0));
  own_stream_open(&second, gpu_for(1));
  require_ok(cot_stream_create(gpu_for(0), &ours));
  own_stream_hold(&first);
  require_ok(cot_stream_record(first.stream, &early));
  require_ok(cot_stream_wait_event(second.stream, early));
  require_ok(cot_stream_record(second.stream, &late));
  require_ok(cot_stream_wait_event(ours, late));
  require_ok(cot_stream_call(ours, require_released, &first));
  require_ok(cot_stream_record(ours, &last));

  // The GPU itself must be holding the second stream.
  mark *end;
  require_ok(mark_record(second.gpu, second.native, &end));
  require_status(mark_wait(end, (poll_limits){.timeout = 0.05}), COT_TIMEOUT, "");
  require(!cot_event_done(last) && !cot_event_done(early) && !cot_event_done(late));
  mark_release(end);

  atomic_store(&first.held, false);
  require_status(cot_event_wait(last), COT_NOT_FOUND, "the host function's own failure");
  finish(early);
  finish(late);
  require_ok(cot_stream_wait_event(second.stream, last));
  require_status(cot_stream_synchronize(second.stream), COT_NOT_FOUND, "the host function's own failure");
  require_ok(cot_stream_synchronize(first.stream));
  cot_event_release(last);
  cot_stream_destroy(ours);
  cot_stream_destroy(first.stream);
  cot_stream_destroy(second.stream);
}

static void refusals(job_rank *self) {
  cot_device *gpu = gpu_for(0), *none;
  cot_stream *stream;
  cu_context current;
  require(gpu == gpu_for(0) && strcmp(cot_device_name(gpu), "cuda:0") == 0);
  require_status(cot_device_cuda(gpu_count, &none), COT_NOT_FOUND, "there is no GPU");
  require_status(cot_stream_wrap(NULL, NULL, &stream), COT_INVALID_ARGUMENT, "host has no streams");
  own_stream own;
  own_stream_open(&own, gpu);
  if (gpu_count > 1)
    require_status(cot_stream_wrap(gpu_for(1), own.native, &stream), COT_INVALID_ARGUMENT,
                   "not in the primary context");
  require_ok(cot_stream_synchronize(own.stream));
  cot_stream_destroy(own.stream);
  cu_result (*get_current)(cu_context *) = driver_function("cuCtxGetCurrent");
  require(get_current(&current) == CU_OK && current == NULL);

  cot_comm_options options = {.backend = "shm", .device = gpu};
  require_status(cot_comm_create(&self->id, 1, 0, &options, &self->comm), COT_UNSUPPORTED,
                 "shm backend does not run on the device cuda:0");
  pid_t child = fork();
  if (child == 0) {
    require_status(cot_device_cuda(0, &none), COT_UNSUPPORTED, "does not survive fork");
    require_status(cot_stream_create(gpu, &stream), COT_UNSUPPORTED, "does not survive fork");
    _exit(0);
  }
  int status;
  require(waitpid(child, &status, 0) == child && status == 0);
}

// A communicator of the host waits for what the GPU has been given.
static void host_collective_on_a_gpu_stream(job_rank *self) {
  require_ok(job_join(self));
  own_stream own;
  int *pinned, wanted = 5, sum = 0;
  own_stream_open(&own, gpu_for(0));
  int *value = gpu_memory(own.gpu, sizeof *value);
  gpu_write(own.gpu, value, &wanted, sizeof wanted);
  require_ok(cuda_allocate(own.gpu, COT_SPACE_PINNED, sizeof *pinned, (void **)&pinned));
  require_ok(cuda_enter(own.gpu));
  require_ok(cuda_leave(cuda_launch_copy(own.native, pinned, value, sizeof *value)));
  require_ok(cot_all_reduce(self->comm, pinned, &sum, 1, COT_S32, COT_SUM, own.stream));
  cot_stream_destroy(own.stream);
  require(sum == 10);
}

void check_device(void) {
  RUN(copies, .size = 1);
  RUN(dynamic_shapes, .size = 1);
  RUN(streams_wait_without_the_host, .size = 1);
  RUN(refusals, .size = 1);
  RUN(host_collective_on_a_gpu_stream, .size = 2);
}

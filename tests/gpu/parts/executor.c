// Programs that run on the caller's stream.
#include "gpu/parts/parts.h"

enum { LARGE = COT_EAGER_BYTES, RUNS = 3 };

typedef struct {
  own_stream own;
  cot_topology *topology;
  cot_program *program;
  cot_executor *executor;
  cot_shape *shape;
  cot_buffer *argument;
  int *last;  // of the argument's integers
  cot_slice given, spare[2];
} bench;

static void open_bench(job_rank *self, bench *out, size_t count) {
  *out = (bench){0};
  prepare_rank(self);
  own_stream_open(&out->own, self->options.device);
  require_ok(cot_topology_create(&self->id, self->size, self->rank, &self->options, &out->topology));
  require_ok(cot_program_create(&(cot_assignment){.replica_count = self->size, .partition_count = 1},
                                &out->program));
  require_ok(cot_shape_parse(formatted("s32[%zu]", count), &out->shape));
  cot_slice *slices[] = {&out->given, &out->spare[0], &out->spare[1]};
  for (size_t i = 0; i < LENGTH_OF(slices); i++) {
    slices[i]->shape = out->shape;
    require_ok(cot_program_add_buffer(out->program, i ? COT_BUFFER_TEMPORARY : COT_BUFFER_ARGUMENT,
                                      count * sizeof(int), NULL, &slices[i]->buffer));
  }
  require_ok(
      cot_buffer_create(count * sizeof(int), &(cot_buffer_options){.device = out->own.gpu}, &out->argument));
  out->last = (int *)cot_buffer_device_pointer(out->argument) + count - 1;
}

static size_t add(bench *on, cot_thunk thunk, const cot_slice *src, const cot_slice *dst) {
  size_t number;
  thunk.sources = src, thunk.source_count = src != NULL;
  thunk.destinations = dst, thunk.destination_count = dst != NULL;
  require_ok(cot_sequence_add(cot_program_entry(on->program), &thunk, &number));
  return number;
}

static void add_done(bench *on, size_t start) {
  add(on, (cot_thunk){.kind = COT_THUNK_DONE, .start = start}, NULL, NULL);
}

static void create_executor(job_rank *self, bench *on) {
  require_ok(cot_program_prepare(on->program));
  require_ok(cot_executor_create(on->program, on->topology, self->rank, NULL, &on->executor));
}

static void close_bench(const bench *on) {
  cot_executor_destroy(on->executor);
  cot_stream_destroy(on->own.stream);
  cot_buffer_release(on->argument);
  cot_shape_release(on->shape);
  cot_program_release(on->program);
  cot_topology_release(on->topology);
}

// Gives the last integer after the runs, which are queued between two copies while the stream is held.
// Wherever the host waited for the GPU, they would never be launched.
static int run_behind_a_hold(bench *on, int first, bool holds) {
  cot_device *gpu = on->own.gpu;
  int *ends = gpu_memory(gpu, 2 * sizeof(int));
  set_int(gpu, ends, first);
  if (holds) own_stream_hold(&on->own);
  require_ok(cuda_queue_ops.copy(gpu, on->own.native, on->last, ends, sizeof(int)));
  for (int run = 0; run < RUNS; run++)
    require_ok(cot_executor_run_on(on->executor, &on->argument, 1, on->own.stream));
  require_ok(cuda_queue_ops.copy(gpu, on->own.native, ends + 1, on->last, sizeof(int)));
  atomic_store(&on->own.held, false);
  require_ok(cuda_drain(gpu, on->own.native));
  int result = get_int(gpu, ends + 1);
  require_ok(cot_stream_synchronize(on->own.stream));
  return result;
}

static void starts_and_dones(job_rank *self) {
  bench on;
  open_bench(self, &on, 3);
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.given, &on.spare[0]);
  add_done(&on, add(&on, (cot_thunk){.kind = COT_THUNK_ALL_REDUCE, .stream = COT_STREAM_COLLECTIVE},
                    &on.spare[0], &on.spare[1]));
  add(&on, (cot_thunk){.kind = COT_THUNK_ALL_REDUCE}, &on.spare[1], &on.given);
  create_executor(self, &on);
  // A real library's first calls connect, which can wait for the GPU.
  for (int holds = 0; holds < 2; holds++) require(run_behind_a_hold(&on, 1 + self->rank, holds) == 6 * 4 * 4);
  close_bench(&on);
}

static const cot_pair swap_pairs[] = {{0, 1, 0, 0}, {1, 0, 0, 0}};

static cot_thunk swapping(cot_thunk_kind kind) {
  return (cot_thunk){.kind = kind, .pairs = swap_pairs, .pair_count = 2, .stream = COT_STREAM_P2P0};
}

// Runs a program in which two ranks swap their arguments, and counts how often the GPU moved that many bytes.
static void require_swap(job_rank *self, bench *on, size_t count, size_t puts, size_t copies) {
  create_executor(self, on);
  size_t put = on_doubles ? counted(DOUBLE_PUT_BYTES) : 0,
         copied = on_doubles ? counted(DOUBLE_COPIED_BYTES) : 0;
  bool on_streams = strcmp(self->argument, "nvshmem") == 0 && gpu_count > 1;
  require(run_behind_a_hold(on, 7 + self->rank, on_streams) == 8 - self->rank);
  size_t bytes = RUNS * count * sizeof(int);
  if (on_doubles && on_streams)
    require(counted(DOUBLE_PUT_BYTES) - put == puts * bytes &&
            (counted(DOUBLE_COPIED_BYTES) - copied) / bytes == copies);
  close_bench(on);
}

typedef enum { RECEIVE_FIRST, SEND_FIRST, SEND_DONE_FIRST } swap_order;

static void swap_by_send(job_rank *self, size_t count, swap_order order, size_t extra_copies) {
  bench on;
  open_bench(self, &on, count);
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.given, &on.spare[0]);
  size_t receive = order == RECEIVE_FIRST ? add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]) : 0;
  size_t send = add(&on, swapping(COT_THUNK_SEND), &on.spare[0], NULL);
  if (order == SEND_FIRST) receive = add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]);
  add_done(&on, send);
  if (order == SEND_DONE_FIRST) receive = add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]);
  add_done(&on, receive);
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.spare[1], &on.given);
  require_swap(self, &on, count, 1, 2 + extra_copies);
}

static void a_large_send_is_one_put(job_rank *self) { swap_by_send(self, LARGE, RECEIVE_FIRST, 0); }
static void a_send_may_start_first(job_rank *self) { swap_by_send(self, LARGE, SEND_FIRST, 0); }
static void a_send_that_must_end_first_has_a_ring(job_rank *self) {
  swap_by_send(self, LARGE, SEND_DONE_FIRST, 1);
}
static void a_small_send_has_a_ring(job_rank *self) { swap_by_send(self, 64, RECEIVE_FIRST, 1); }

// The second operand is swapped in place, and so needs a ring.
static void a_permute_is_one_put_an_operand(job_rank *self) {
  bench on;
  open_bench(self, &on, 64);
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.given, &on.spare[0]);
  cot_thunk permute = swapping(COT_THUNK_PERMUTE);
  permute.sources = (cot_slice[]){on.spare[0], on.spare[0]};
  permute.destinations = (cot_slice[]){on.spare[1], on.spare[0]};
  permute.source_count = permute.destination_count = 2;
  size_t start;
  require_ok(cot_sequence_add(cot_program_entry(on.program), &permute, &start));
  add_done(&on, start);
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.spare[1], &on.given);
  require_swap(self, &on, 64, 2, 3);
}

static void an_argument_is_put_to_another_host(job_rank *self) {
  bench on;
  open_bench(self, &on, 64);
  add_done(&on, add(&on, swapping(COT_THUNK_PERMUTE), &on.given, &on.spare[1]));
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.spare[1], &on.given);
  require_swap(self, &on, 64, 1, 2);
}

static void a_failure_names_its_thunk(job_rank *self) {
  bench on;
  open_bench(self, &on, 1);
  cot_thunk sum = {.kind = COT_THUNK_ALL_REDUCE, .name = "total", .stream = COT_STREAM_COLLECTIVE};
  add_done(&on, add(&on, sum, &on.given, &on.spare[0]));
  add(&on, (cot_thunk){.kind = COT_THUNK_COPY}, &on.spare[0], &on.given);
  create_executor(self, &on);
  require_ok(cot_executor_run(on.executor, &on.argument, 1, NULL, NULL));
  if (self->rank == 1) own_stream_hold(&on.own);
  require_ok(cot_executor_run_on(on.executor, &on.argument, 1, on.own.stream));
  job_raise(self, 0);
  job_await(self, 0, self->size);
  if (self->rank == 1) job_die();
  require_status(cot_stream_synchronize(on.own.stream), COT_PEER_LOST,
                 "instruction total on device 0*rank 1");
  close_bench(&on);
}

void check_executor(void) {
  RUN(starts_and_dones, .size = 2, .argument = "nccl");
  RUN(starts_and_dones, .size = 2, .hosts = "ab", .argument = "nccl");
  if (gpu_count > 1) RUN(starts_and_dones, .size = 2, .argument = "nvshmem");
  RUN(a_large_send_is_one_put, .size = 2, .argument = "nvshmem");
  RUN(a_send_may_start_first, .size = 2, .argument = "nvshmem");
  RUN(a_send_that_must_end_first_has_a_ring, .size = 2, .argument = "nvshmem");
  RUN(a_small_send_has_a_ring, .size = 2, .argument = "nvshmem");
  RUN(a_permute_is_one_put_an_operand, .size = 2, .argument = "nvshmem");
  next_job_with("DOUBLE_NVSHMEM_APART", "1");
  RUN(an_argument_is_put_to_another_host, .size = 2, .argument = "nvshmem");
  RUN(a_failure_names_its_thunk, .size = 2, .killable = true, .argument = "nccl");
}

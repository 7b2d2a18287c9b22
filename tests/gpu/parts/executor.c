// Programs that run on the caller's stream.
#include "gpu/parts/parts.h"

enum { LARGE = COT_EAGER_BYTES, RUNS = 3 };

typedef struct {
  own_stream own;
  cot_topology *topology;
  cot_program *program;
  cot_sequence *sequence;  // that thunks are added to
  cot_executor *executor;
  cot_shape *shape;
  cot_buffer *argument;
  int *last;  // of the argument's integers
  cot_slice given, spare[4];
} bench;

static void open_bench(job_rank *self, bench *out, size_t count) {
  *out = (bench){0};
  prepare_rank(self);
  own_stream_open(&out->own, self->options.device);
  require_ok(cot_topology_create(&self->id, self->size, self->rank, &self->options, &out->topology));
  require_ok(cot_program_create(&(cot_assignment){.replica_count = self->size, .partition_count = 1},
                                &out->program));
  out->sequence = cot_program_entry(out->program);
  require_ok(cot_shape_parse(formatted("s32[%zu]", count), &out->shape));
  cot_slice *slices[] = {&out->given, &out->spare[0], &out->spare[1], &out->spare[2], &out->spare[3]};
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
  require_ok(cot_sequence_add(on->sequence, &thunk, &number));
  return number;
}

static void copy(bench *on, const cot_slice *src, const cot_slice *dst) {
  add(on, (cot_thunk){.kind = COT_THUNK_COPY}, src, dst);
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
  copy(&on, &on.given, &on.spare[0]);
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
  copy(&on, &on.given, &on.spare[0]);
  size_t receive = order == RECEIVE_FIRST ? add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]) : 0;
  size_t send = add(&on, swapping(COT_THUNK_SEND), &on.spare[0], NULL);
  if (order == SEND_FIRST) receive = add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]);
  add_done(&on, send);
  if (order == SEND_DONE_FIRST) receive = add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[1]);
  add_done(&on, receive);
  copy(&on, &on.spare[1], &on.given);
  require_swap(self, &on, count, 1, 2 + extra_copies);
}

static void a_large_send_is_one_put(job_rank *self) { swap_by_send(self, LARGE, RECEIVE_FIRST, 0); }
static void a_send_may_start_first(job_rank *self) { swap_by_send(self, LARGE, SEND_FIRST, 0); }
static void a_small_send_ends_before_its_receive(job_rank *self) {
  swap_by_send(self, 64, SEND_DONE_FIRST, 1);
}

static cot_thunk on_channel(cot_thunk_kind kind, int channel) {
  cot_thunk thunk = swapping(kind);
  thunk.channel = channel;
  return thunk;
}

// Rank 1 takes channel 2's message before it starts to receive channel 1's, which rank 0 sends first.
static void a_send_that_waits_holds_up_no_other(job_rank *self) {
  bench on;
  open_bench(self, &on, LARGE);
  cot_thunk receives[] = {on_channel(COT_THUNK_RECV, 1), on_channel(COT_THUNK_RECV, 2)};
  cot_thunk sends[] = {on_channel(COT_THUNK_SEND, 1), on_channel(COT_THUNK_SEND, 2)};
  for (int i = 0; i < 2; i++) receives[i].pair_count = sends[i].pair_count = 1;
  copy(&on, &on.given, &on.spare[0]);
  add_done(&on, add(&on, receives[1], NULL, &on.spare[2]));
  size_t starts[] = {add(&on, receives[0], NULL, &on.spare[1]), 0, 0};
  for (int i = 0; i < 2; i++) starts[1 + i] = add(&on, sends[i], &on.spare[0], NULL);
  for (int i = 0; i < 3; i++) add_done(&on, starts[i]);
  if (self->rank == 1) copy(&on, &on.spare[1], &on.given);
  create_executor(self, &on);
  require(run_behind_a_hold(&on, 7 + self->rank, false) == 7);
  close_bench(&on);
}

// All are started before any is received, and they are received last first.
static void swap_on_channels(job_rank *self, int channels, size_t copies) {
  bench on;
  open_bench(self, &on, LARGE);
  copy(&on, &on.given, &on.spare[0]);
  size_t first = add(&on, on_channel(COT_THUNK_SEND, 0), &on.spare[0], NULL);
  for (int i = 1; i < channels; i++) add(&on, on_channel(COT_THUNK_SEND, i), &on.spare[0], NULL);
  for (int i = channels; i--;) add_done(&on, add(&on, on_channel(COT_THUNK_RECV, i), NULL, &on.spare[1]));
  for (int i = 0; i < channels; i++) add_done(&on, first + (size_t)i);
  copy(&on, &on.spare[1], &on.given);
  require_swap(self, &on, LARGE, (size_t)channels, copies);
}

static void six_sends_are_direct(job_rank *self) { swap_on_channels(self, 6, 2); }
static void more_sends_have_rings(job_rank *self) { swap_on_channels(self, 8, 2 + 8); }

// Only the second message has the argument, and only the second receive's buffer is read.
static void the_receives_of_a_channel_take_turns(job_rank *self) {
  bench on;
  open_bench(self, &on, LARGE);
  copy(&on, &on.given, &on.spare[0]);
  size_t starts[4];
  for (int i = 0; i < 2; i++) {
    starts[i] = add(&on, swapping(COT_THUNK_SEND), &on.spare[i ? 0 : 3], NULL);
    starts[2 + i] = add(&on, swapping(COT_THUNK_RECV), NULL, &on.spare[i ? 1 : 2]);
  }
  for (int i = 4; i--;) add_done(&on, starts[i]);
  copy(&on, &on.spare[1], &on.given);
  require_swap(self, &on, LARGE, 2, 2);
}

// The first trip of a pipelined loop stands before it. The ring is needed only if the buffers differ.
static void swap_before_and_in_a_loop(job_rank *self, bool same_buffer) {
  bench on;
  open_bench(self, &on, LARGE);
  cot_sequence *body;
  require_ok(cot_program_add_sequence(on.program, &body));
  cot_sequence *sequences[] = {on.sequence, body};
  for (int i = 0; i < 2; i++) {
    const cot_slice *dst = &on.spare[same_buffer ? 1 : 1 + i];
    on.sequence = sequences[i];
    copy(&on, &on.given, &on.spare[0]);
    size_t send = add(&on, swapping(COT_THUNK_SEND), &on.spare[0], NULL);
    add_done(&on, add(&on, swapping(COT_THUNK_RECV), NULL, dst));
    add_done(&on, send);
    copy(&on, dst, &on.given);
  }
  on.sequence = sequences[0];
  add(&on, (cot_thunk){.kind = COT_THUNK_WHILE, .body = body, .trip_count = 2}, NULL, NULL);
  require_swap(self, &on, LARGE, 3, same_buffer ? 6 : 9);
}

static void a_loop_reuses_its_buffer(job_rank *self) { swap_before_and_in_a_loop(self, true); }
static void a_loop_has_another_buffer(job_rank *self) { swap_before_and_in_a_loop(self, false); }

static void a_put_never_overruns_its_receive(job_rank *self) {
  bench on;
  open_bench(self, &on, LARGE);
  cot_shape *half;
  require_ok(cot_shape_parse(formatted("s32[%d]", LARGE / 2), &half));
  size_t receive = add(&on, swapping(COT_THUNK_RECV), NULL, &(cot_slice){on.spare[1].buffer, 0, half});
  add_done(&on, add(&on, swapping(COT_THUNK_SEND), &on.spare[0], NULL));
  add_done(&on, receive);
  create_executor(self, &on);
  size_t put = on_doubles ? counted(DOUBLE_PUT_BYTES) : 0;
  job_sync(self);
  require_status(cot_executor_run(on.executor, &on.argument, 1, NULL, NULL), COT_MISMATCH,
                 "rank * receives something other than s32[65536]");
  require(!on_doubles || counted(DOUBLE_PUT_BYTES) == put);
  cot_shape_release(half);
  close_bench(&on);
}

// The second operand is swapped in place, and so needs a ring.
static void a_permute_is_one_put_an_operand(job_rank *self) {
  bench on;
  open_bench(self, &on, 64);
  copy(&on, &on.given, &on.spare[0]);
  cot_thunk permute = swapping(COT_THUNK_PERMUTE);
  permute.sources = (cot_slice[]){on.spare[0], on.spare[0]};
  permute.destinations = (cot_slice[]){on.spare[1], on.spare[0]};
  permute.source_count = permute.destination_count = 2;
  size_t start;
  require_ok(cot_sequence_add(on.sequence, &permute, &start));
  add_done(&on, start);
  copy(&on, &on.spare[1], &on.given);
  require_swap(self, &on, 64, 2, 3);
}

static void an_argument_is_put_to_another_host(job_rank *self) {
  bench on;
  open_bench(self, &on, 64);
  add_done(&on, add(&on, swapping(COT_THUNK_PERMUTE), &on.given, &on.spare[1]));
  copy(&on, &on.spare[1], &on.given);
  require_swap(self, &on, 64, 1, 2);
}

static void a_failure_names_its_thunk(job_rank *self) {
  bench on;
  open_bench(self, &on, 1);
  cot_thunk sum = {.kind = COT_THUNK_ALL_REDUCE, .name = "total", .stream = COT_STREAM_COLLECTIVE};
  add_done(&on, add(&on, sum, &on.given, &on.spare[0]));
  copy(&on, &on.spare[0], &on.given);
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
  RUN(a_small_send_ends_before_its_receive, .size = 2, .argument = "nvshmem");
  RUN(a_send_that_waits_holds_up_no_other, .size = 2, .argument = "nvshmem");
  RUN(six_sends_are_direct, .size = 2, .argument = "nvshmem");
  RUN(more_sends_have_rings, .size = 2, .argument = "nvshmem");
  RUN(the_receives_of_a_channel_take_turns, .size = 2, .argument = "nvshmem");
  RUN(a_loop_reuses_its_buffer, .size = 2, .argument = "nvshmem");
  RUN(a_loop_has_another_buffer, .size = 2, .argument = "nvshmem");
  RUN(a_put_never_overruns_its_receive, .size = 2, .argument = "nvshmem");
  RUN(a_permute_is_one_put_an_operand, .size = 2, .argument = "nvshmem");
  next_job_with("DOUBLE_NVSHMEM_APART", "1");
  RUN(an_argument_is_put_to_another_host, .size = 2, .argument = "nvshmem");
  RUN(a_failure_names_its_thunk, .size = 2, .killable = true, .argument = "nccl");
}

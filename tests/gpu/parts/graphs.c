// CUDA graphs: capturing our calls, and leaving other captures whole.
#include <math.h>

#include "gpu/parts/parts.h"

static void begin_capture(const own_stream *own) {
  cu_result (*begin)(cu_stream, unsigned) = driver_function("cuStreamBeginCapture_v2");
  require(cuda.cuCtxSetCurrent(cuda_of(own->gpu)->context) == CU_OK);
  require(begin(own->native, 0) == CU_OK);  // the mode that any thread can break
}

static void *end_capture(const own_stream *own) {
  cu_result (*end)(cu_stream, void **) = driver_function("cuStreamEndCapture");
  cu_result (*instantiate)(void **, void *, unsigned long long) =
      driver_function("cuGraphInstantiateWithFlags");
  cu_result (*destroy)(void *) = driver_function("cuGraphDestroy");
  void *graph, *executable;
  require(end(own->native, &graph) == CU_OK && instantiate(&executable, graph, 0) == CU_OK &&
          destroy(graph) == CU_OK);
  return executable;
}

static void replay(const own_stream *own, void *executable) {
  cu_result (*launch)(void *, cu_stream) = driver_function("cuGraphLaunch");
  require(launch(executable, own->native) == CU_OK);
  require_ok(cuda_drain(own->gpu, own->native));
}

static void finish(const own_stream *own, void *executable) {
  cu_result (*destroy)(void *) = driver_function("cuGraphExecDestroy");
  require(destroy(executable) == CU_OK);
  cot_stream_destroy(own->stream);
}

static int *prepare(job_rank *self, own_stream *own) {
  join_rank(self);
  own_stream_open(own, self->options.device);
  require_ok(cot_barrier(self->comm, NULL));
  return gpu_memory(own->gpu, 1 << 20);
}

// The exchange in place needs scratch memory, which a larger one between the replays replaces.
static void collectives_are_replayed(job_rank *self) {
  own_stream own;
  int *values = prepare(self, &own), *large = values + 2;
  cot_event *refused;
  require_ok(cot_all_to_all(self->comm, values, values, 1, COT_S32, NULL));
  begin_capture(&own);
  require_ok(cot_all_to_all(self->comm, values, values, 1, COT_S32, own.stream));
  require_ok(cot_barrier(self->comm, own.stream));
  require_ok(cot_all_reduce(self->comm, values, values, 1, COT_S32, COT_SUM, own.stream));
  require_status(cot_stream_record(own.stream, &refused), COT_UNSUPPORTED, "capturing a CUDA graph");
  require_status(cot_send(self->comm, values, 1, COT_S32, 0, 0, own.stream, &refused), COT_UNSUPPORTED,
                 "capturing");
  void *graph = end_capture(&own);
  for (int round = 1; round <= 3; round++) {
    for (int i = 0; i < 2; i++) set_int(own.gpu, values + i, round * (10 * self->rank + i + 1));
    replay(&own, graph);
    require(get_int(own.gpu, values) == 3 * round &&
            get_int(own.gpu, values + 1) == round * (11 + self->rank));
    require_ok(cot_all_to_all(self->comm, large, large, (size_t)round << 15, COT_S32, own.stream));
    require_ok(cot_stream_synchronize(own.stream));
  }
  finish(&own, graph);
}

static void calls_are_compared_at_capture(job_rank *self) {
  own_stream own;
  int *values = prepare(self, &own), pageable = 0;
  cot_comm *comms[3];
  for (int i = 0; i < 3; i++) require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comms[i]));
  own_stream streams[3];
  for (int i = 0; i < 3; i++) {
    bool captures = i != 1 || self->rank == 0;
    own_stream_open(&streams[i], own.gpu);
    if (captures) begin_capture(&streams[i]);
    int *data = i == 2 ? &pageable : values;
    require_ok(cot_all_reduce(comms[i], data, data, i ? 1 : 1 + (size_t)self->rank, COT_S32, COT_SUM,
                              streams[i].stream));
    void *graph = captures ? end_capture(&streams[i]) : NULL;
    const char *words[] = {"all_reduce(s32[2], sum)",
                           "rank 0 is capturing all_reduce in a CUDA graph, but rank 1 is not", "pageable"};
    require_status(cot_stream_synchronize(streams[i].stream), i == 2 ? COT_UNSUPPORTED : COT_MISMATCH,
                   words[i]);
    if (graph) finish(&streams[i], graph);
    if (!graph) cot_stream_destroy(streams[i].stream);
    cot_comm_destroy(comms[i]);
  }
  cot_stream_destroy(own.stream);
}

static void a_death_ends_a_replay(job_rank *self) {
  own_stream own;
  int *values = prepare(self, &own);
  require_ok(cot_comm_set_next_timeout(self->comm, INFINITY));  // so that the replays are not seen
  begin_capture(&own);
  require_ok(cot_all_reduce(self->comm, values, values, 1, COT_S32, COT_SUM, own.stream));
  void *graph = end_capture(&own);
  if (self->rank == 1) job_die();
  for (int round = 0; round < 2; round++) replay(&own, graph);
  require_status(cot_comm_status(self->comm), COT_PEER_LOST, "rank 1");
  finish(&own, graph);
}

// Replays that keep finishing, and a pause between them, may outlast the timeout. One that rank 1 leaves out
// may not.
static void a_replay_times_out(job_rank *self) {
  own_stream own;
  int *values = prepare(self, &own);
  double timeout = on_doubles && !SANITIZED ? 0.4 : 1;
  begin_capture(&own);
  require_ok(cot_all_reduce(self->comm, values, values, 1, COT_S32, COT_SUM, own.stream));
  void *graph = end_capture(&own);
  require_ok(cot_comm_set_timeout(self->comm, timeout));
  for (int round = 0; round < 15; round++) {
    if (self->rank == 1) sleep_seconds(timeout / 10);
    replay(&own, graph);
  }
  sleep_seconds(1.5 * timeout);
  require_ok(cot_comm_status(self->comm));
  job_raise(self, 0);
  job_await(self, 0, self->size);
  if (self->rank == 0) replay(&own, graph);
  if (self->rank == 0) job_raise(self, 1);
  job_await(self, 1, 1);
  require_status(cot_comm_status(self->comm), COT_TIMEOUT, "on rank 0*a collective in a CUDA graph");
  finish(&own, graph);
}

static void nvshmem_is_not_captured(job_rank *self) {
  own_stream own;
  prepare(self, &own);
  begin_capture(&own);
  require_ok(cot_barrier(self->comm, own.stream));
  void *graph = end_capture(&own);
  require_status(cot_stream_synchronize(own.stream), COT_UNSUPPORTED, "cannot be captured");
  finish(&own, graph);
}

static void work_beside(job_rank *self) {
  trial_site site = {.comm = self->comm, .gpu = self->options.device};
  require_ok(cot_stream_create(site.gpu, &site.stream));
  run_trials(&site, 30, 1 << 17);
  cot_stream_destroy(site.stream);
}

// Meanwhile another thread, and the library's, launch, wait, allocate and free.
static void another_capture_stays_whole(job_rank *self) {
  own_stream own;
  int *values = prepare(self, &own);
  set_int(own.gpu, values, 5);
  begin_capture(&own);
  require_ok(cuda_queue_ops.copy(own.gpu, own.native, values + 1, values, sizeof(int)));
  pthread_join(job_start_helper(self, work_beside), NULL);
  void *graph = end_capture(&own);
  replay(&own, graph);
  require(get_int(own.gpu, values + 1) == 5);
  finish(&own, graph);
}

void check_graphs(void) {
  RUN(collectives_are_replayed, .size = 2, .argument = "nccl");
  next_job_with("NCCL_COMM_SPLIT_SHARE_RESOURCES", "0");  // collectives are then non-blocking
  RUN(collectives_are_replayed, .size = 2, .argument = "nccl");
  RUN(calls_are_compared_at_capture, .size = 2, .argument = "nccl");
  RUN(a_death_ends_a_replay, .size = 2, .killable = true, .argument = "nccl");
  RUN(a_replay_times_out, .size = 2, .argument = "nccl");
  RUN(nvshmem_is_not_captured, .size = 1, .argument = "nvshmem");
  RUN(another_capture_stays_whole, .size = 2, .argument = "nccl");
}

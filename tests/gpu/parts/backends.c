// The two backends when all goes well, and the failures that need no double.
#include <signal.h>
#include <stdlib.h>

#include "backends/nccl/api.h"
#include "backends/nvshmem/nvshmem.h"
#include "gpu/parts/parts.h"

enum { MOST_BYTES = 3 << 19, FEW_BYTES = 1 << 18 };

void check_symbols(void) {
  require_ok(nccl_load());
  require_ok(shmem_load());
  require(nccl.version < 22700 || (nccl.ncclCommWindowRegister && nccl.ncclCommWindowDeregister));
  require(shmem.reduce[COT_BF16][COT_SUM] && shmem.reduce_scatter[COT_U64][COT_XOR]);
  require(shmem.nvshmemx_init_status() == SHMEM_UNSTARTED);
}

static trial_site open_site(job_rank *self, size_t most_bytes) {
  trial_site site = {
      .comm = self->comm, .gpu = self->options.device, .symmetric_bytes = 2 * most_bytes + 4096};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  char ends[2];
  gpu_read(site.gpu, &ends[0], site.symmetric, 1);
  gpu_read(site.gpu, &ends[1], site.symmetric + site.symmetric_bytes - 1, 1);
  require(!ends[0] && !ends[1]);
  if (self->rank % 2) {
    own_stream own;
    own_stream_open(&own, site.gpu);
    site.stream = own.stream;
  } else {
    require_ok(cot_stream_create(site.gpu, &site.stream));
  }
  return site;
}

static void close_site(const trial_site *site) {
  cot_stream_destroy(site->stream);
  cot_free(site->symmetric);
}

// Sizes that random trials seldom reach: past a chunk of staging, and past an eager send.
static void run_large_trials(const trial_site *site) {
  size_t size = (size_t)cot_comm_size(site->comm);
  for (operation op = OP_ALL_REDUCE; op <= OP_PERMUTE; op++) {
    bool blocks = op >= OP_ALL_GATHER && op <= OP_RAGGED_ALL_TO_ALL;
    trial test = {.seed = op,
                  .op = op,
                  .dtype = COT_S64,
                  .count = MOST_BYTES / 8 / (blocks ? size : 1),
                  .for_gpu = true};
    require_ok(trial_run(site, &test));
    test.means = BY_TRANSFERS;
    for (; op == OP_RAGGED_ALL_TO_ALL && test.seed < op + 3; test.seed++) require_ok(trial_run(site, &test));
  }
}

static void conformance(job_rank *self) {
  join_rank(self);
  require(strcmp(cot_comm_backend(self->comm), self->argument) == 0);
  trial_site site = open_site(self, MOST_BYTES);
  run_trials(&site, gpu_count < self->size ? 100 : 300 / self->size, FEW_BYTES);
  if (!SANITIZED || (self->size == 2 && self->board->pids[0] != self->board->pids[1]))
    run_large_trials(&site);

  // The child inherits the device and the backend; its ranks are in reverse.
  for (int round = 0; round < 2; round++) {
    trial_site half = site;
    require_ok(cot_comm_split(self->comm, self->rank / 2, -self->rank, NULL, &half.comm));
    require(strcmp(cot_comm_backend(half.comm), self->argument) == 0);
    run_trials(&half, 30, FEW_BYTES);
    cot_comm_destroy(half.comm);
  }
  close_site(&site);
}

// Each call reads what the one before wrote, on another stream, with nothing between them but their order.
static void calls_keep_their_order(job_rank *self) {
  enum { CALLS = 12 };
  join_rank(self);
  cot_device *gpu = self->options.device;
  cot_stream *streams[3];
  for (int i = 0; i < 3; i++) require_ok(cot_stream_create(i ? gpu : NULL, &streams[i]));
  int64_t value = 1, *on_gpu = gpu_memory(gpu, sizeof value);
  gpu_write(gpu, on_gpu, &value, sizeof value);
  for (int i = 0; i < CALLS; i++)
    require_ok(cot_all_reduce(self->comm, on_gpu, on_gpu, 1, COT_S64, COT_SUM, streams[i % 3]));
  require_ok(cot_barrier(self->comm, NULL));
  gpu_read(gpu, &value, on_gpu, sizeof value);
  require(value == 1 << CALLS);
  for (int i = 0; i < 3; i++) cot_stream_destroy(streams[i]);
}

// Large messages, received in the reverse of the order in which they were sent, from whoever sends them.
static void messages_match_by_tag(job_rank *self) {
  enum { BYTES = COT_EAGER_BYTES + 1, TAGS = 3 };
  join_rank(self);
  cot_device *gpu = self->options.device;
  char *memory = gpu_memory(gpu, TAGS * BYTES);
  cot_transfer sends[TAGS];
  for (int tag = 0; tag < TAGS; tag++) {
    char *message = memory + tag * BYTES, last = (char)(tag + 1);
    sends[tag] = (cot_transfer){.dtype = COT_U8, .src = message, .count = BYTES, .peer = 1, .tag = tag};
    if (self->rank == 0) gpu_write(gpu, message + BYTES - 1, &last, 1);
  }
  if (self->rank == 0) require_ok(cot_transfer_batch(self->comm, sends, TAGS, NULL, NULL));
  for (int tag = TAGS - 1; self->rank == 1 && tag >= 0; tag--) {
    int sender = -1;
    char last;
    require_ok(cot_recv(self->comm, memory, BYTES, COT_U8, COT_ANY_RANK, tag, &sender, NULL, NULL));
    gpu_read(gpu, &last, memory + BYTES - 1, 1);
    require(sender == 0 && last == tag + 1);
  }
  require_ok(cot_barrier(self->comm, NULL));
  if (self->rank == 0)
    require_status(cot_send(self->comm, memory, BYTES, COT_U8, 1, 0, NULL, NULL), COT_MISMATCH, "");
  if (self->rank == 1)
    require_status(cot_recv(self->comm, memory, 2, COT_F32, 0, 0, NULL, NULL, NULL), COT_MISMATCH,
                   "rank 0 sent u8[65537] but rank 1 receives f32[2]");
}

static void mismatches(job_rank *self) {
  join_rank(self);
  char *memory = gpu_memory(self->options.device, 64);
  size_t own = 1 + (size_t)self->rank;
  cot_comm *comms[4];
  for (size_t i = 0; i < LENGTH_OF(comms); i++) require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comms[i]));
  require_status(cot_all_reduce(comms[0], memory, memory, own, COT_F32, COT_SUM, NULL), COT_MISMATCH,
                 "rank 0 called all_reduce(f32[1], sum), rank 1 called all_reduce(f32[2], sum)");
  require_status(cot_permute(comms[1], memory, memory + 32, 1, COT_U8, 0, NULL, 0, NULL), COT_MISMATCH,
                 "as its source");
  const size_t counts[] = {own, own}, offsets[] = {0, 8};
  require_status(
      cot_ragged_all_to_all(comms[2], memory, memory + 32, counts, offsets, counts, offsets, COT_U8, NULL),
      COT_MISMATCH, "ragged_all_to_all sending");
  void *symmetric;
  require_status(cot_alloc(comms[3], own, &symmetric), COT_MISMATCH, "alloc");
  for (size_t i = 0; i < LENGTH_OF(comms); i++) cot_comm_destroy(comms[i]);
  require_status(cot_alloc(self->comm, (size_t)1 << 50, &symmetric), COT_OUT_OF_MEMORY, "");
  require_ok(cot_barrier(self->comm, NULL));
}

static void one_thread_drives_several_ranks(job_rank *self) {
  cot_device *gpus[] = {gpu_for(0), gpu_for(1)};
  cot_comm *parents[2], *comms[2];
  cot_stream *streams[2];
  int *values[2];
  require_ok(cot_comm_create_many(&self->id, 2, (int[]){0, 1}, gpus, 2, NULL, parents));
  require_ok(cot_comm_split_many(parents, (int[]){0, 0}, (int[]){1, 0}, 2, NULL, comms));
  for (int i = 0; i < 2; i++) {
    values[i] = gpu_memory(gpus[i], sizeof(int));
    gpu_write(gpus[i], values[i], &(int){3 + i}, sizeof(int));
    require_ok(cot_stream_create(gpus[i], &streams[i]));
  }
  for (int i = 0; i < 2; i++)
    require_ok(cot_all_reduce(comms[i], values[i], values[i], 1, COT_S32, COT_PROD, streams[i]));
  for (int i = 0; i < 2; i++) {
    int product;
    require_ok(cot_stream_synchronize(streams[i]));
    gpu_read(gpus[i], &product, values[i], sizeof product);
    require(product == 12);
    cot_stream_destroy(streams[i]);
    cot_comm_destroy(comms[i]);
    cot_comm_destroy(parents[i]);
  }
  uint64_t abilities;
  require_ok(cot_backend_abilities("nccl", &abilities));
  require(!(abilities & COT_ABILITY_DEVICE_COMM) == (nccl.version < 22800));
}

static void on_both_backends(const char *name) {
  int most = (int)max_size(2, min_size((size_t)gpu_count, SANITIZED ? 2 : 4));
  for (int size = 1; size <= most; size++) run_ranks((job){.size = size, .argument = name}, conformance);
  void (*const bodies[])(job_rank *) = {calls_keep_their_order, messages_match_by_tag, mismatches};
  for (size_t i = 0; i < LENGTH_OF(bodies); i++) run_ranks((job){.size = 2, .argument = name}, bodies[i]);
}

void check_nccl(void) {
  on_both_backends("nccl");
  if (gpu_count < 2) return;
  run_ranks((job){.size = 2, .threads = 2, .argument = "nccl"}, conformance);
  run_ranks((job){.size = 1}, one_thread_drives_several_ranks);
}

// Leaves an all-reduce on the last rank's GPU that cannot start, and on the others' one that waits for it.
static cot_event *launch_stalled(job_rank *self, own_stream *own) {
  join_rank(self);
  own_stream_open(own, self->options.device);
  float *value = gpu_memory(own->gpu, sizeof *value);
  require_ok(cot_all_reduce(self->comm, value, value, 1, COT_F32, COT_SUM, NULL));
  if (self->rank == self->size - 1) own_stream_hold(own);
  cot_event *done;
  require_ok(cot_all_reduce(self->comm, value, value, 1, COT_F32, COT_SUM, own->stream));
  require_ok(cot_stream_record(own->stream, &done));
  job_raise(self, 0);
  job_await(self, 0, self->size);
  return done;
}

static void a_death_in_flight(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  if (self->rank == self->size - 1) raise(SIGKILL);
  require_status(cot_event_wait(done), COT_PEER_LOST, "");
  cot_event_release(done);
  cot_comm *smaller;
  if (strcmp(self->argument, "nvshmem") == 0) {
    require_status(cot_comm_shrink(self->comm, NULL, &smaller), COT_UNSUPPORTED, "cannot shrink");
  } else {
    require_ok(cuda_drain(own.gpu, own.native));  // the kernel has been stopped
    require_ok(cot_comm_shrink(self->comm, NULL, &smaller));
    require(cot_comm_size(smaller) == self->size - 1);
    run_trials(&(trial_site){.comm = smaller, .gpu = own.gpu}, 20, FEW_BYTES);
    cot_comm_destroy(smaller);
  }
  cot_stream_destroy(own.stream);
}

static void end_stalled(job_rank *self, own_stream *own, cot_event *done, cot_status status,
                        const char *words) {
  if (self->rank == 0) require_status(cot_event_wait(done), status, words);
  if (self->rank == 0) job_raise(self, 1);
  job_await(self, 1, 1);
  atomic_store(&own->held, false);
  require(cot_event_wait(done) != COT_OK && cot_stream_synchronize(own->stream) != COT_OK);
  cot_event_release(done);
  cot_stream_destroy(own->stream);
}

static void an_abort_in_flight(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  if (self->rank == 1) cot_comm_abort(self->comm);
  end_stalled(self, &own, done, COT_CANCELLED, "rank 1 aborted");
}

static void destroyed_in_flight(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  if (self->rank == 1) {
    cot_comm_destroy(self->comm);
    self->comm = NULL;
  }
  end_stalled(self, &own, done, COT_PEER_LOST, "rank 1 has left");
}

static void a_timeout_in_flight(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  end_stalled(self, &own, done, COT_TIMEOUT, "the GPU has not finished");
}

static void an_asynchronous_error(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  if (self->rank == 0) inject("an asynchronous error", NCCL_REMOTE_ERROR);
  end_stalled(self, &own, done, COT_PEER_LOST, "on rank 0: NCCL cannot go on: remote error");
}

void check_nccl_faults(void) {
  job two = {.size = 2, .argument = "nccl"};
  run_ranks((job){.size = gpu_count < 3 ? 2 : 3, .killable = true, .argument = "nccl"}, a_death_in_flight);
  run_ranks(two, an_abort_in_flight);
  run_ranks(two, destroyed_in_flight);
  if (on_doubles) run_ranks(two, an_asynchronous_error);
  two.timeout = on_doubles ? 1.5 : 20;
  run_ranks(two, a_timeout_in_flight);
}

static void two_pes_on_one_gpu(job_rank *self) {
  self->options.backend = "nvshmem";
  self->options.device = gpu_for(0);
  require_ok(cot_comm_create(&self->id, self->size, self->rank, &self->options, &self->comm));
  trial_site site = open_site(self, FEW_BYTES);
  for (int i = 0; i < 24; i++) {
    trial test = {.seed = (uint64_t)i,
                  .op = OP_ALL_TO_ALL,
                  .dtype = COT_S32,
                  .count = 1U << i / 2,
                  .means = BY_PUTS + i % 2};
    require_ok(trial_run(&site, &test));
  }
  require(world.limited || !on_doubles);
  trial sum = {.op = OP_ALL_REDUCE, .dtype = COT_S32, .count = 5};
  require_status(trial_run(&site, &sum), world.limited ? COT_UNSUPPORTED : COT_OK, "share a GPU without MPS");
  require_ok(cot_barrier(self->comm, NULL));
  close_site(&site);
}

static void the_heap_is_given_back(job_rank *self) {
  join_rank(self);
  char *first, *second, *third;
  require_ok(cot_alloc(self->comm, 4096, (void **)&first));
  if (self->rank == 0) cot_free(first);
  require_ok(cot_alloc(self->comm, 4096, (void **)&second));
  require(second != first);
  if (self->rank == 1) cot_free(first);
  cot_free(second);
  require_ok(cot_alloc(self->comm, 4096, (void **)&third));
  require(third == first);
  require_status(cot_put(self->comm, third, third + 4090, 7, COT_U8, 0, NULL), COT_INVALID_ARGUMENT,
                 "dst does not lie within");
  cot_comm *alone;
  require_ok(cot_comm_split(self->comm, self->rank, 0, NULL, &alone));
  require_status(cot_alloc(alone, 8, (void **)&second), COT_UNSUPPORTED, "for all of its 2 PEs");
  cot_comm_destroy(alone);

  // A wait whose signal can never come is taken off the GPU.
  require_ok(cot_barrier(self->comm, NULL));
  if (self->rank == 1) raise(SIGKILL);
  own_stream own;
  own_stream_open(&own, self->options.device);
  require_ok(cot_signal_wait(self->comm, (uint64_t *)third, COT_GT, 7, 1, own.stream));
  require_status(cot_stream_synchronize(own.stream), COT_PEER_LOST, "rank 1");
  require_ok(cuda_drain(own.gpu, own.native));
  cot_stream_destroy(own.stream);
  cot_free(third);
}

void check_nvshmem(void) {
  run_ranks((job){.size = 2}, two_pes_on_one_gpu);
  run_ranks((job){.size = 2, .killable = true, .argument = "nvshmem"}, the_heap_is_given_back);
  if (gpu_count < 2) {
    run_ranks((job){.size = 1, .argument = "nvshmem"}, conformance);
    return;
  }
  on_both_backends("nvshmem");
  run_ranks((job){.size = 2, .killable = true, .argument = "nvshmem"}, a_death_in_flight);
}

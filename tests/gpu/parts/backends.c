// The two backends when all goes well, and the failures that need no double.
#include <signal.h>
#include <stdlib.h>

#include "backends/nccl/api.h"
#include "backends/nvshmem/nvshmem.h"
#include "comm/comm.h"
#include "gpu/parts/parts.h"
#include "p2p/engine.h"

enum { MOST_BYTES = 3 << 19, FEW_BYTES = 1 << 18 };

void check_symbols(void) {
  require_ok(nccl_load());
  require_ok(shmem_load());
  require(nccl.version < NCCL_WITH_SHRINK ||
          (nccl.ncclCommShrink && nccl.ncclCommWindowRegister && nccl.ncclCommWindowDeregister));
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

void conformance(job_rank *self) {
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

// Small and large messages, to the other rank and to this one, are probed and then received into more room.
static void probes_and_limits(job_rank *self) {
  enum { ROOM = COT_EAGER_BYTES };
  join_rank(self);
  cot_device *gpu = self->options.device;
  int *src = gpu_memory(gpu, 2 * ROOM * sizeof(int)), *dst = src + ROOM;
  for (int round = 0; round < 8; round++) {
    size_t count = round & 1 ? ROOM / 2 : 3, received = 0;
    int peer = round & 2 ? self->rank : 1 - self->rank, source = round & 4 ? COT_ANY_RANK : peer, sender = -1;
    cot_event *sent;
    set_int(gpu, src + count - 1, 10 * round + self->rank);
    require_ok(cot_send(self->comm, src, count, COT_S32, peer, round, NULL, &sent));
    cot_envelope found = {.struct_size = sizeof found};
    require_ok(cot_probe(self->comm, source, round, &found));
    require(found.sender == peer && found.dtype == COT_S32 && found.count == count);
    require_ok(cot_recv_up_to(self->comm, dst, ROOM, COT_S32, source, round, &sender, &received, NULL, NULL));
    require(sender == peer && received == count && get_int(gpu, dst + count - 1) == 10 * round + peer);
    require_ok(cot_event_wait(sent));
    cot_event_release(sent);
  }
  size_t received = 1;
  require_ok(cot_recv_up_to(self->comm, NULL, ROOM, COT_S32, COT_NO_RANK, 0, NULL, &received, NULL, NULL));
  require(received == 0);
  require_ok(cot_barrier(self->comm, NULL));
  require_ok(cot_comm_set_timeout(self->comm, self->rank ? 60 : 0.1));
  require_status(cot_recv(self->comm, dst, ROOM, COT_S32, 1 - self->rank, 9, NULL, NULL, NULL), COT_TIMEOUT,
                 "s32[65536]");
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

// Every rank has a large message for every other, and each starts its own in another order.
static void large_messages_cross(job_rank *self) {
  enum { COUNT = COT_EAGER_BYTES, MOST = 8 };
  join_rank(self);
  cot_device *gpu = self->options.device;
  int *memory = gpu_memory(gpu, MOST * COUNT * sizeof(int));
  size_t made = on_doubles ? counted(DOUBLE_NCCL_IDS_USED) + counted(DOUBLE_NCCL_SPLITS) : 0;
  for (int round = 0; round < 4; round++) {
    cot_transfer all[MOST];
    size_t count = 0;
    for (int step = 1; step < self->size; step++) {
      int peer = (self->rank + (round % 2 ? step : self->size - step)) % self->size;
      int *src = memory + 2 * peer * COUNT, *dst = src + COUNT;
      set_int(gpu, src + COUNT - 1, 100 * round + 10 * self->rank + peer);
      all[count++] = (cot_transfer){.dtype = COT_S32, .src = src, .count = COUNT, .peer = peer};
      all[count++] =
          (cot_transfer){.direction = COT_RECV, .dtype = COT_S32, .dst = dst, .count = COUNT, .peer = peer};
    }
    require_ok(cot_transfer_batch(self->comm, all, count, NULL, NULL));
    for (int peer = 0; peer < self->size; peer++)
      require(peer == self->rank ||
              get_int(gpu, memory + (2 * peer + 2) * COUNT - 1) == 100 * round + 10 * peer + self->rank);
  }
  require(!on_doubles || counted(DOUBLE_NCCL_IDS_USED) + counted(DOUBLE_NCCL_SPLITS) == made);
}

// The messages that order a large one take their tags from its ticket. If that overflowed, the waiting
// receive would get one of them.
static void the_last_ticket(job_rank *self) {
  enum { COUNT = COT_EAGER_BYTES };
  join_rank(self);
  int *memory = gpu_memory(self->options.device, (COUNT + 1) * sizeof(int)), *last = memory + COUNT;
  if (self->rank == 0) {
    set_int(self->options.device, last, 7);
    require_ok(cot_send(self->comm, memory, COUNT, COT_S32, 1, 0, NULL, NULL));
    p2p_engine *engine = self->comm->endpoint->host->messages;
    pthread_mutex_lock(engine->lock);
    engine->by_rank[1]->tickets = UINT32_MAX;
    pthread_mutex_unlock(engine->lock);
    require_ok(cot_send(self->comm, memory, COUNT, COT_S32, 1, 0, NULL, NULL));
    require_ok(cot_send(self->comm, last, 1, COT_S32, 1, 1, NULL, NULL));
    return;
  }
  cot_event *received;
  require_ok(cot_recv(self->comm, last, 1, COT_S32, 0, 1, NULL, NULL, &received));
  for (int i = 0; i < 2; i++)
    require_ok(cot_recv(self->comm, memory, COUNT, COT_S32, 0, 0, NULL, NULL, NULL));
  require_ok(cot_event_wait(received));
  require(get_int(self->options.device, last) == 7);
  cot_event_release(received);
}

static void another_gpus_memory(job_rank *self) {
  enum { BYTES = COT_EAGER_BYTES + 1 };
  join_rank(self);
  char *own = gpu_memory(self->options.device, BYTES),
       *used = self->rank ? gpu_memory(gpu_for(0), BYTES) : own;
  cot_comm *other;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &other));
  require_status(cot_broadcast(other, own, used, 1, COT_U8, 0, NULL), COT_INVALID_ARGUMENT,
                 "dst is memory of cuda:0, but the communicator is on cuda:1");
  cot_comm_destroy(other);
  if (strcmp(self->argument, "nccl") != 0) return;
  require_status(self->rank ? cot_send(self->comm, used, BYTES, COT_U8, 0, 0, NULL, NULL)
                            : cot_recv(self->comm, own, BYTES, COT_U8, 1, 0, NULL, NULL, NULL),
                 COT_INVALID_ARGUMENT, "src is memory of cuda:0");
}

static void an_average_of_one(job_rank *self) {
  join_rank(self);
  if (cuda_of(self->options.device)->compute_major < 9) return;
  int *values = gpu_memory(self->options.device, 2 * sizeof(int));
  set_int(self->options.device, values, 0x3c384044);
  require_ok(cot_all_reduce(self->comm, values, values + 1, 4, COT_F8E4M3FN, COT_AVG, NULL));
  require(get_int(self->options.device, values + 1) == 0x3c384044);
}

static void on_both_backends(const char *name) {
  int most = (int)max_size(2, min_size((size_t)gpu_count, SANITIZED ? 2 : 4));
  for (int size = 1; size <= most; size++) RUN(conformance, .size = size, .argument = name);
  RUN(calls_keep_their_order, .size = 2, .argument = name);
  RUN(messages_match_by_tag, .size = 2, .argument = name);
  RUN(probes_and_limits, .size = 2, .argument = name);
  RUN(mismatches, .size = 2, .argument = name);
  if (gpu_count > 1) RUN(another_gpus_memory, .size = 2, .argument = name);
}

void check_nccl(void) {
  on_both_backends("nccl");
  RUN(an_average_of_one, .size = 1, .argument = "nccl");
  RUN(the_last_ticket, .size = 2, .argument = "nccl");
  RUN(large_messages_cross, .size = 4, .argument = "nccl");
  if (gpu_count < 2) return;
  // The first is non-blocking, and the second has windows.
  next_job_with("NCCL_COMM_SPLIT_SHARE_RESOURCES", "0");
  RUN(conformance, .size = 2, .threads = 2, .argument = "nccl");
  if (on_doubles) next_job_with("DOUBLE_NCCL_VERSION", "22907");
  if (on_doubles) RUN(conformance, .size = SANITIZED ? 2 : 3, .argument = "nccl");
  RUN(one_thread_drives_several_ranks, .size = 1);
}

// Leaves an all-reduce on the last rank's GPU that cannot start, and on the others' one that waits for it.
static cot_event *launch_stalled(job_rank *self, own_stream *own) {
  join_rank(self);
  own_stream_open(own, self->options.device);
  float *value;
  require_ok(cot_alloc(self->comm, sizeof *value, (void **)&value));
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
    require(!on_doubles || counted(DOUBLE_NCCL_SHRINKS) == (nccl.version >= NCCL_WITH_SHRINK));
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

static void a_timeout_is_changed_in_flight(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  sleep_seconds(0.05);
  if (self->rank == 0) require_ok(cot_comm_set_timeout(self->comm, 0.1));
  end_stalled(self, &own, done, COT_TIMEOUT, "after 0.1 s: the GPU has not finished");
}

static void a_call_has_its_own_timeout(job_rank *self) {
  join_rank(self);
  if (self->rank == 0) {
    require_ok(cot_comm_set_next_timeout(self->comm, 0.1));
    require_status(cot_barrier(self->comm, NULL), COT_TIMEOUT, "after 0.1 s");
    job_raise(self, 0);
  }
  job_await(self, 0, 1);
}

static void dawdle(void *held, cot_status status, const char *message) {
  (void)status, (void)message;
  while (atomic_load((atomic_bool *)held)) sleep_seconds(0.001);
  sleep_seconds(0.1);
}

// Rank 1 waits for its own CUDA stream, as frameworks do, while a callback keeps Coterie from seeing that.
static void destroyed_just_after_the_work(job_rank *self) {
  join_rank(self);
  own_stream own;
  own_stream_open(&own, self->options.device);
  int *value = gpu_memory(own.gpu, sizeof *value);
  require_ok(cot_all_reduce(self->comm, value, value, 1, COT_S32, COT_SUM, NULL));
  atomic_bool held = self->rank == 1;
  cot_event *before;
  own_stream_hold(&own);
  require_ok(cot_stream_record(own.stream, &before));
  require_ok(cot_event_on_done(before, dawdle, &held));
  atomic_store(&own.held, false);
  require_ok(cot_all_reduce(self->comm, value, value, 1, COT_S32, COT_SUM, own.stream));
  require_ok(cuda_drain(own.gpu, own.native));
  if (self->rank == 1) {
    atomic_store(&held, false);
    cot_comm_destroy(self->comm);
    self->comm = NULL;
    job_raise(self, 0);
  }
  job_await(self, 0, 1);
  require_ok(cot_stream_synchronize(own.stream));
  if (self->comm) require_ok(cot_comm_status(self->comm));
  cot_event_release(before);
  cot_stream_destroy(own.stream);
}

static void an_asynchronous_error(job_rank *self) {
  own_stream own;
  cot_event *done = launch_stalled(self, &own);
  if (self->rank == 0) inject("an asynchronous error", NCCL_REMOTE_ERROR);
  end_stalled(self, &own, done, COT_PEER_LOST, "on rank 0: NCCL cannot go on: remote error");
}

void check_nccl_faults(void) {
  RUN(a_death_in_flight, .size = 3, .killable = true, .argument = "nccl");
  RUN(an_abort_in_flight, .size = 2, .argument = "nccl");
  RUN(destroyed_in_flight, .size = 2, .argument = "nccl");
  RUN(destroyed_just_after_the_work, .size = 2, .argument = "nccl");
  RUN(a_call_has_its_own_timeout, .size = 2, .argument = "nccl");
  RUN(a_timeout_is_changed_in_flight, .size = 2, .argument = "nccl");
  RUN(a_timeout_in_flight, .size = 2, .argument = "nccl", .timeout = on_doubles ? 1.5 : 20);
  if (!on_doubles) return;
  RUN(an_asynchronous_error, .size = 2, .argument = "nccl");
  next_job_with("DOUBLE_NCCL_VERSION", "22907");
  RUN(a_death_in_flight, .size = 3, .killable = true, .argument = "nccl");
  next_job_with("DOUBLE_NCCL_VERSION", "22605");
  RUN(a_death_in_flight, .size = 3, .killable = true, .argument = "nccl");
}

// Pretend hosts, between which the control plane is the network.
static void across_hosts(job_rank *self) {
  conformance(self);
  cot_comm *on_host;
  require_ok(cot_comm_split(self->comm, 0, 0, &(cot_comm_options){.device = cot_device_host()}, &on_host));
  require(strcmp(cot_comm_backend(on_host), "tiered") == 0);
  require_working(on_host);
  cot_comm_destroy(on_host);
}

// Rank 1 is held up between joining the control plane and the library's first step on it.
static void a_slow_start_is_no_mismatch(job_rank *self) {
  if (self->rank == 1) inject("a slow driver", 1);
  join_rank(self);
  require_ok(cot_barrier(self->comm, NULL));
}

void check_hosts(void) {
  if (on_doubles) RUN(a_slow_start_is_no_mismatch, .size = 2, .hosts = "ab", .argument = "nccl");
  RUN(across_hosts, .size = 3, .hosts = "aab", .argument = "nccl");
  RUN(mismatches, .size = 2, .hosts = "ab", .argument = "nccl");
  RUN(probes_and_limits, .size = 2, .hosts = "ab", .argument = "nccl");
  RUN(large_messages_cross, .size = 3, .hosts = "aab", .argument = "nccl");
  RUN(a_death_in_flight, .size = 3, .hosts = "abc", .killable = true, .argument = "nccl");
  if (gpu_count > 1) RUN(across_hosts, .size = 2, .hosts = "ab", .argument = "nvshmem");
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

static void the_heap_outlives_a_refusal(job_rank *self) {
  join_rank(self);
  int *kept, *refused;
  require_ok(cot_alloc(self->comm, sizeof *kept, (void **)&kept));
  set_int(self->options.device, kept, 7);
  size_t free_bytes, total;
  require_ok(cuda_enter(self->options.device));
  require_ok(cuda_leave(cuda_check(cuda.cuMemGetInfo_v2(&free_bytes, &total), "ask")));
  require_status(cot_alloc(self->comm, total, (void **)&refused), COT_OUT_OF_MEMORY, "no room");
  require_status(cot_alloc(self->comm, SIZE_MAX, (void **)&refused), COT_OUT_OF_MEMORY, "MAX_MEMORY_PER_GPU");
  if (on_doubles && self->rank == 1) inject("a full GPU", 1);
  if (on_doubles) require_status(cot_alloc(self->comm, 8, (void **)&refused), COT_OUT_OF_MEMORY, "8 bytes");
  require_ok(cot_barrier(self->comm, NULL));
  require(get_int(self->options.device, kept) == 7);
  cot_free(kept);
}

// A team's first large reduction is launched while the peer's stream is held, so it must not wait for that.
static void teams_run_out(job_rank *self) {
  join_rank(self);
  own_stream own;
  own_stream_open(&own, self->options.device);
  int *values = gpu_memory(own.gpu, FEW_BYTES), made = 0;
  cot_comm *teams[SHMEM_TEAM_SLOTS], *parent;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &parent));
  for (; cot_comm_split(parent, 0, 0, NULL, &teams[made]) == COT_OK; made++) {
    if (made) continue;
    own_stream_hold(&own);
    require_ok(
        cot_all_reduce(teams[0], values, values, FEW_BYTES / sizeof(int), COT_S32, COT_SUM, own.stream));
    atomic_store(&own.held, false);
    require_ok(cot_stream_synchronize(own.stream));
  }
  require(strstr(cot_last_error(), "NVSHMEM_MAX_TEAMS"));
  require(!on_doubles || made + 1 == (int)strtol(getenv("SPARE_TEAMS"), NULL, 10));
  require_ok(cot_barrier(self->comm, NULL));
  while (made) cot_comm_destroy(teams[--made]);
  cot_comm_destroy(parent);
  cot_stream_destroy(own.stream);
}

static void run_out_of_teams(const char *minor_version, const char *on_switch, const char *spare) {
  setenv("DOUBLE_NVSHMEM_MINOR", minor_version, 1);
  setenv("DOUBLE_NVSWITCH", on_switch, 1);
  next_job_with("SPARE_TEAMS", spare);
  RUN(teams_run_out, .size = 2, .argument = "nvshmem");
}

void check_nvshmem(void) {
  RUN(two_pes_on_one_gpu, .size = 2, .argument = "nvshmem");
  RUN(the_heap_is_given_back, .size = 2, .killable = true, .argument = "nvshmem");
  RUN(the_heap_outlives_a_refusal, .size = 2, .argument = "nvshmem");
  if (gpu_count < 2) {
    RUN(conformance, .size = 1, .argument = "nvshmem");
    return;
  }
  on_both_backends("nvshmem");
  RUN(a_death_in_flight, .size = 2, .killable = true, .argument = "nvshmem");
  run_out_of_teams("5", "1", "3");
  if (!on_doubles) return;
  run_out_of_teams("4", "1", "2");
  run_out_of_teams("4", "0", "26");
}

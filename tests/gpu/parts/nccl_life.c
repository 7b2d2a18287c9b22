// How NCCL's communicators and windows are made, and how a call that is stuck inside it ends.
#include <stdlib.h>

#include "backends/nccl/api.h"
#include "gpu/parts/parts.h"

static void require_sum(cot_comm *comm, cot_device *gpu, int *value) {
  set_int(gpu, value, 1);
  require_ok(cot_all_reduce(comm, value, value, 1, COT_S32, COT_SUM, NULL));
  require(get_int(gpu, value) == cot_comm_size(comm));
}

// One rank frees the first window before the second is made, and the other after.
static void windows_come_and_go(job_rank *self) {
  join_rank(self);
  cot_device *gpu = self->options.device;
  for (int round = 0; round < 20; round++) {
    int *first, *second;
    require_ok(cot_alloc(self->comm, sizeof(int), (void **)&first));
    require_sum(self->comm, gpu, first);
    if (self->rank == 0) cot_free(first);
    require_ok(cot_alloc(self->comm, sizeof(int), (void **)&second));
    require_sum(self->comm, gpu, second);
    if (self->rank == 1) cot_free(first);
    cot_free(second);
  }
  require(!on_doubles || counted(DOUBLE_WINDOW_KERNELS) == (nccl.version >= NCCL_WITH_SAFE_WINDOWS ? 40 : 0));
}

static void rooted_calls_mix_buffers(job_rank *self) {
  join_rank(self);
  cot_device *gpu = self->options.device;
  int *window, *plain = gpu_memory(gpu, 2 * sizeof(int));
  require_ok(cot_alloc(self->comm, 2 * sizeof(int), (void **)&window));
  for (int choice = 0; choice < 16; choice++) {
    int bits = choice >> 2 * self->rank;
    int *src = bits & 1 ? window : plain, *dst = (bits & 2 ? window : plain) + 1;
    set_int(gpu, src, choice + self->rank);
    require_ok(cot_broadcast(self->comm, src, dst, 1, COT_S32, 1, NULL));
    require(get_int(gpu, dst) == choice + 1);
    require_ok(cot_reduce(self->comm, src, dst, 1, COT_S32, COT_SUM, 0, NULL));
    require(self->rank || get_int(gpu, dst) == 2 * choice + 1);
  }
  cot_free(window);
}

static void memory_of_one_rank(job_rank *self) {
  join_rank(self);
  cot_device *gpu = self->options.device;
  int *own = gpu_memory(gpu, sizeof *own), *none;
  if (self->rank == 1) require_ok(cot_alloc_local(gpu, sizeof *own, (void **)&own));
  require(get_int(gpu, own) == 0);
  require_sum(self->comm, gpu, own);
  if (self->rank == 1) cot_free(own);
  require_status(cot_alloc_local(gpu, (size_t)1 << 50, (void **)&none), COT_OUT_OF_MEMORY,
                 "NCCL cannot allocate");
  require_status(cot_alloc_local(NULL, 1, (void **)&none), COT_UNSUPPORTED, "not for the device host");
}

// Rank 1 takes no part, and then is alone.
static void splits_are_nccls_own(job_rank *self) {
  self->options.nccl_max_ctas = 4;
  join_rank(self);
  int *value = gpu_memory(self->options.device, sizeof *value);
  for (int alone = COT_NO_COLOR; alone <= 0; alone++) {
    cot_comm *child;
    require_ok(cot_comm_split(self->comm, self->rank == 1 ? alone : 5, -self->rank, NULL, &child));
    if (child) require_sum(child, self->options.device, value);
    if (child) require_ok(cot_broadcast(child, &self->rank, value, 1, COT_S32, 0, NULL));
    require(self->rank == 1 || get_int(self->options.device, value) == 2);
    cot_comm_destroy(child);
  }
  require(!on_doubles || counted(DOUBLE_NCCL_IDS_USED) == 1);
  require(!on_doubles || counted(DOUBLE_NCCL_MAX_CTAS) == (self->rank == 1 ? 3 : 9) * 4);
  require_status(
      cot_comm_split(self->comm, 0, 0, &(cot_comm_options){sizeof(cot_comm_options), .nccl_max_ctas = -1},
                     &(cot_comm *){NULL}),
      COT_INVALID_ARGUMENT, "nccl_max_ctas");
}

// Rank 1's kernel for the message starts only after the split.
static void a_split_beside_a_message(job_rank *self) {
  enum { BYTES = COT_EAGER_BYTES + 1 };
  join_rank(self);
  char *memory = gpu_memory(self->options.device, BYTES);
  cot_event *moved;
  if (self->rank == 1) inject("a kernel that starts late", 1);
  require_ok(self->rank ? cot_recv(self->comm, memory, BYTES, COT_U8, 0, 0, NULL, NULL, &moved)
                        : cot_send(self->comm, memory, BYTES, COT_U8, 1, 0, NULL, &moved));
  while (counted(DOUBLE_NCCL_THREADS) == 0) sleep_seconds(0.001);
  cot_comm *child;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &child));
  require(counted(DOUBLE_NCCL_IDS_USED) == 2);
  inject("the late kernel's start", 1);
  require_ok(cot_event_wait(moved));
  require_sum(child, self->options.device, (int *)memory);
  cot_event_release(moved);
  cot_comm_destroy(child);
}

// Aborting the child's kernels stops the parent's too, which must not pass for a result.
static void sharers_fail_together(job_rank *self) {
  self->options.nccl_split_share = !getenv("NCCL_COMM_SPLIT_SHARE_RESOURCES");
  join_rank(self);
  int *value = gpu_memory(self->options.device, sizeof *value);
  cot_comm *child;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &child));
  require(!on_doubles || counted(DOUBLE_NCCL_SHARERS) == 3);  // the child's owner, and those for collectives
  require_sum(child, self->options.device, value);
  job_raise(self, 0);
  job_await(self, 0, self->size);
  cot_comm_abort(child);
  cot_comm_destroy(child);
  while (cot_comm_status(self->comm) == COT_OK) sleep_seconds(0.001);
  require_status(cot_barrier(self->comm, NULL), COT_CANCELLED, "shares NCCL's resources");
}

static void stick(job_rank *self, cot_status status, const char *words) {
  inject("a connection that never comes", 1);
  require_status(cot_barrier(self->comm, NULL), status, words);
}

static void stuck_until_the_timeout(job_rank *self) {
  join_rank(self);
  require_ok(cot_comm_set_next_timeout(self->comm, self->rank ? 60 : 0.3));
  stick(self, COT_TIMEOUT, "NCCL");
}

static void die_soon(job_rank *self) {
  (void)self;
  sleep_seconds(0.2);
  job_die();
}

static void stuck_until_a_death(job_rank *self) {
  join_rank(self);
  if (self->rank == 1) job_start_helper(self, die_soon);
  stick(self, COT_PEER_LOST, "rank 1");
}

static void stuck_in_a_split(job_rank *self) {
  join_rank(self);
  cot_comm *child;
  require_ok(cot_comm_set_timeout(self->comm, 0.3));
  inject("a rank that never splits", 1);
  require_status(cot_comm_split(self->comm, 0, 0, NULL, &child), COT_TIMEOUT, "");
}

static void stuck_until_destroyed(job_rank *self) {
  join_rank(self);
  cot_stream *stream;
  require_ok(cot_stream_create(self->options.device, &stream));
  inject("a connection that never comes", 1);
  require_ok(cot_barrier(self->comm, stream));
  sleep_seconds(0.1);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  require(cot_stream_synchronize(stream) != COT_OK);
  cot_stream_destroy(stream);
}

static void windows_without_blocking(job_rank *self) {
  self->options.nccl_nonblocking = true;
  windows_come_and_go(self);
  require(!on_doubles || counted(DOUBLE_NCCL_THREADS) == 40);
}

static void with_windows(void) {
  if (on_doubles) next_job_with("DOUBLE_NCCL_VERSION", "22907");
}

void check_nccl_life(void) {
  with_windows();
  RUN(windows_come_and_go, .size = 2, .argument = "nccl");
  with_windows();
  RUN(windows_without_blocking, .size = 2, .argument = "nccl");
  with_windows();
  RUN(rooted_calls_mix_buffers, .size = 2, .argument = "nccl");
  RUN(memory_of_one_rank, .size = 2, .argument = "nccl");
  RUN(splits_are_nccls_own, .size = 3, .argument = "nccl");
  RUN(sharers_fail_together, .size = 2, .argument = "nccl");
  next_job_with("NCCL_COMM_SPLIT_SHARE_RESOURCES", "1");
  RUN(sharers_fail_together, .size = 2, .argument = "nccl");
  if (!on_doubles) return;
  RUN(windows_come_and_go, .size = 2, .argument = "nccl");
  RUN(stuck_until_the_timeout, .size = 2, .argument = "nccl");
  next_job_with("NCCL_COMM_SPLIT_SHARE_RESOURCES", "0");
  RUN(stuck_until_the_timeout, .size = 2, .argument = "nccl");
  RUN(a_split_beside_a_message, .size = 2, .argument = "nccl");
  RUN(stuck_until_a_death, .size = 2, .killable = true, .argument = "nccl");
  RUN(stuck_in_a_split, .size = 2, .argument = "nccl");
  RUN(stuck_until_destroyed, .size = 2, .argument = "nccl");
}

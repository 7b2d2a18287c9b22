// The double of libnccl's operations. A kernel passes its data through shared memory, and waits for its peers
// until it is aborted.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/doubles/nccl_state.h"
#include "support/reference.h"

static const struct {
  cot_dtype dtype;
  size_t size;
} types[ncclNumTypes] = {[ncclInt8] = {COT_S8, 1},
                         [ncclUint8] = {COT_U8, 1},
                         [ncclInt32] = {COT_S32, 4},
                         [ncclUint32] = {COT_U32, 4},
                         [ncclInt64] = {COT_S64, 8},
                         [ncclUint64] = {COT_U64, 8},
                         [ncclFloat16] = {COT_F16, 2},
                         [ncclFloat32] = {COT_F32, 4},
                         [ncclFloat64] = {COT_F64, 8},
                         [ncclBfloat16] = {COT_BF16, 2},
                         [ncclFloat8e4m3] = {COT_F8E4M3FN, 1},
                         [ncclFloat8e5m2] = {COT_F8E5M2, 1}};
static const cot_reduction reductions[ncclNumOps] = {[ncclSum] = COT_SUM,
                                                     [ncclProd] = COT_PROD,
                                                     [ncclMax] = COT_MAX,
                                                     [ncclMin] = COT_MIN,
                                                     [ncclAvg] = COT_AVG};

static _Thread_local int group_depth;
static _Thread_local group *open_group;

typedef struct {
  channel *way;
  const label *says;
  char *data;
  size_t bytes, moved;
  bool sends;
} message;

// Returns whether it is over. As in NCCL at large sizes, a send is not over until it has been received.
static bool advance(message *it, int *turns) {
  size_t filled = atomic_load(&it->way->filled);
  if (it->moved == it->bytes) return !it->sends || !filled;
  if (it->sends ? filled : !filled) return false;
  size_t piece = it->bytes - it->moved < PIPE_BYTES ? it->bytes - it->moved : PIPE_BYTES;
  if (it->sends) {
    it->way->says = *it->says;
    memcpy(it->way->piece, it->data + it->moved, piece);
  } else {
    RULE(memcmp(&it->way->says, it->says, sizeof(label)) == 0,
         "ranks make the same calls in the same order, with buffers that lie alike in symmetric windows");
    memcpy(it->data + it->moved, it->way->piece, piece);
  }
  atomic_store(&it->way->filled, it->sends ? piece : 0);
  it->moved += piece;
  *turns = 0;
  return false;
}

static bool deliver(ncclComm_t comm, message *messages, int count) {
  bool deaf =
      messages[0].says && messages[0].says->src_window && nccl_double_version() < NCCL_VERSION(2, 29, 7);
  for (int turns = 0; deaf || !atomic_load(&comm->aborted->raised); double_pause(&turns)) {
    int over = 0;
    for (int i = 0; i < count; i++) over += messages[i].way && advance(&messages[i], &turns);
    if (over == count) return true;
  }
  return false;
}

static message between(ncclComm_t comm, int peer, bool sends, const label *says, const void *data) {
  channel *way =
      sends ? &comm->shared->channels[comm->rank][peer] : &comm->shared->channels[peer][comm->rank];
  return (message){way, says, (char *)data, says->count * types[says->type].size, 0, sends};
}

static void run_collective(ncclComm_t comm, const operation *call) {
  const label *says = &call->says;
  size_t bytes = says->count * types[says->type].size, size = (size_t)comm->size;
  bool scatters = says->kind == REDUCE_SCATTER, root = (size_t)comm->rank == says->root;
  char *inputs = calloc(size + 1, bytes);
  const char *src = says->kind == BROADCAST && !root
                        ? inputs + size * bytes
                        : double_memory(call->src, scatters ? size * bytes : bytes);
  message messages[2 * MOST_RANKS] = {0};
  const void *sources[MOST_RANKS];
  for (int peer = 0; peer < comm->size; peer++) {
    messages[2 * peer] = between(comm, peer, true, says, src + (scatters ? (size_t)peer * bytes : 0));
    messages[2 * peer + 1] = between(comm, peer, false, says, inputs + (size_t)peer * bytes);
    sources[comm->size - 1 - peer] = inputs + (size_t)peer * bytes;  // NCCL promises no order
  }
  if (deliver(comm, messages, 2 * comm->size) && (says->kind != REDUCE || root)) {
    char *dst = double_memory(call->dst, says->kind == ALL_GATHER ? size * bytes : bytes);
    if (says->kind == ALL_GATHER) {
      memcpy(dst, inputs, size * bytes);
    } else if (says->kind == BROADCAST) {
      memcpy(dst, inputs + says->root * bytes, bytes);
    } else {
      reference_reduce(types[says->type].dtype, reductions[says->op], dst, sources, comm->size, says->count);
    }
  }
  free(inputs);
}

enum { CAPTURED = -1 };

typedef struct {
  group work;
  int number;
} kernel;

static void run_kernel(void *arguments) {
  kernel *self = arguments;
  ncclComm_t comm = self->work.comm;
  for (int turns = 0; atomic_load(&comm->kernels_run) < self->number;) double_pause(&turns);
  if (double_injected("a kernel that starts late")) {
    for (int turns = 0; !double_injected("the late kernel's start");) double_pause(&turns);
  }
  message messages[2 * MOST_RANKS] = {0};
  int count = 0;
  for (operation *each = self->work.operations; each < self->work.operations + self->work.count; each++) {
    if (each->says.kind != SEND) {
      run_collective(comm, each);
      continue;
    }
    void *data =
        double_memory(each->src ? each->src : each->dst, each->says.count * types[each->says.type].size);
    messages[count++] = between(comm, each->peer, each->src, &each->says, data);
  }
  deliver(comm, messages, count);
  if (self->number != CAPTURED) atomic_fetch_add(&comm->kernels_run, 1);
}

static void *launch_kernel(void *argument) {
  ncclComm_t comm = argument;
  kernel added = {comm->launch, double_captures(comm->launch.stream) ? CAPTURED : comm->kernels_launched++};
  if (added.number == CAPTURED) double_hold(comm->launch.stream, &comm->graphs);
  double_launch(comm->launch.stream, run_kernel, &added, sizeof added);
  return NULL;
}

static void *launch_in_background(void *argument) {
  cuCtxPushCurrent(((ncclComm_t)argument)->context);
  return launch_kernel(argument);
}

// The first call that needs a peer connects to it, on the host, and so waits for that peer's call.
static bool connect_peers(ncclComm_t comm) {
  bool all = true;
  for (operation *each = comm->launch.operations; each < comm->launch.operations + comm->launch.count;
       each++) {
    for (int peer = 0; peer < comm->size; peer++) {
      if (each->says.kind == SEND && peer != each->peer) continue;
      atomic_store(&comm->shared->connected[comm->rank][peer], true);
      all &= atomic_load(&comm->shared->connected[peer][comm->rank]);
    }
  }
  return all;
}

static ncclResult_t launch(ncclComm_t comm) {
  if (!connect_peers(comm)) return ncclInProgress;
  if (comm->config.blocking) return launch_kernel(comm), ncclSuccess;
  pthread_t thread;
  RULE(pthread_create(&thread, NULL, launch_in_background, comm) == 0, "the double needs a thread");
  pthread_join(thread, NULL);
  double_add(DOUBLE_NCCL_THREADS, 1);
  return ncclSuccess;
}

static ncclResult_t never(ncclComm_t comm) { return (void)comm, ncclInProgress; }

static size_t window_place(ncclComm_t comm, const char *address) {
  for (size_t i = 0; i < MOST_WINDOWS; i++) {
    size_t offset = (uintptr_t)address - (uintptr_t)comm->windows[i].base;
    if (offset < comm->windows[i].bytes) return (i + 1) << 40 | offset;
  }
  return 0;
}

ncclResult_t ncclGroupStart(void) {
  if (group_depth++ == 0) open_group = calloc(1, sizeof *open_group);
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  RULE(group_depth > 0, "a group was started");
  if (--group_depth) return ncclSuccess;
  group closed = *open_group;
  free(open_group);
  if (!closed.count) return ncclSuccess;
  ncclComm_t comm = closed.comm;
  comm_enter_ready(comm);
  comm->launch = closed;
  const label *says = &closed.operations[0].says;
  bool f8_average = says->op == ncclAvg && says->type >= ncclFloat8e4m3;
  int fault = comm->size == 1 && f8_average ? ncclInvalidArgument : double_injected(__func__);
  if (fault) return comm_leave(comm, (ncclResult_t)fault);
  return comm_begin(comm, double_injected("a connection that never comes") ? never : launch);
}

static bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
  return a && b && a < b + b_bytes && b < a + a_bytes;
}

static ncclResult_t add(operation call, ncclComm_t comm, CUstream stream) {
  label *says = &call.says;
  ncclGroupStart();
  RULE(says->type < ncclNumTypes && says->op < ncclNumOps && says->count,
       "the type, operator and count exist");
  RULE(call.peer >= 0 && call.peer < comm->size && says->root < (size_t)comm->size, "the rank exists");
  RULE(!open_group->count || (open_group->comm == comm && open_group->stream == stream),
       "the double groups one stream");
  size_t bytes = says->count * types[says->type].size, own = (size_t)comm->rank * bytes;
  size_t src_bytes = says->kind == REDUCE_SCATTER ? bytes * (size_t)comm->size : bytes;
  size_t dst_bytes = says->kind == ALL_GATHER ? bytes * (size_t)comm->size : bytes;
  bool shares = overlap(call.src, src_bytes, call.dst, dst_bytes);
  RULE(!shares || call.src + (says->kind == REDUCE_SCATTER ? own : 0) ==
                      call.dst + (says->kind == ALL_GATHER ? own : 0),
       "buffers overlap only in place");
  for (operation *other = open_group->operations; other < open_group->operations + open_group->count;
       other++) {
    RULE(!overlap(call.src, bytes, other->dst, other->says.count) &&
             !overlap(call.dst, bytes, other->src, other->says.count),
         "a group does not receive into what it sends");
  }
  bool root = (size_t)comm->rank == says->root;
  if (says->kind == BROADCAST && !root) call.src = call.dst;
  if (says->kind == REDUCE && !root) call.dst = (char *)call.src;
  if (call.src) double_require_local(call.src);
  if (call.dst) double_require_local(call.dst);
  if (says->kind != SEND) {
    says->src_window = window_place(comm, shares && says->kind == ALL_GATHER ? call.dst : call.src);
    says->dst_window = window_place(comm, shares && says->kind == REDUCE_SCATTER ? call.src : call.dst);
    RULE(!says->src_window == !says->dst_window, "a call does not mix registered and unregistered buffers");
    double_add(DOUBLE_WINDOW_KERNELS, says->src_window != 0);
  }
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->operations[open_group->count++] = call;
  return ncclGroupEnd();
}

static operation collective(kind which, const void *src, void *dst, size_t count, size_t type, size_t op,
                            int root) {
  return (operation){{which, count, type, op, (size_t)root, 0, 0}, 0, src, dst};
}

ncclResult_t ncclSend(const void *src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add((operation){{.kind = SEND, .count = count, .type = type}, peer, src, NULL}, comm, stream);
}

ncclResult_t ncclRecv(void *dst, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add((operation){{.kind = SEND, .count = count, .type = type}, peer, NULL, dst}, comm, stream);
}

ncclResult_t ncclAllReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(collective(ALL_REDUCE, src, dst, count, type, op, 0), comm, stream);
}

ncclResult_t ncclReduce(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return add(collective(REDUCE, src, dst, count, type, op, root), comm, stream);
}

ncclResult_t ncclReduceScatter(const void *src, void *dst, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return add(collective(REDUCE_SCATTER, src, dst, count, type, op, 0), comm, stream);
}

ncclResult_t ncclBroadcast(const void *src, void *dst, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(collective(BROADCAST, src, dst, count, type, 0, root), comm, stream);
}

ncclResult_t ncclAllGather(const void *src, void *dst, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add(collective(ALL_GATHER, src, dst, count, type, 0, 0), comm, stream);
}

// A strict double of libnccl. Every call answers "in progress", and launches its kernel only once it has been
// polled. A kernel passes its data through shared memory, and waits for its peers until it is aborted.
#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "gpu/doubles/double.h"
#include "support/reference.h"

enum { MOST_RANKS = 16, PIPE_BYTES = 1 << 18, MOST_WINDOWS = 16, POLLS = 2 };

typedef enum { SEND, ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER } kind;

// What the two ends of a message must agree on.
typedef struct {
  size_t kind, count, type, op, root, src_window, dst_window;
} label;

typedef struct {
  atomic_size_t filled;  // 0 once the receiver has taken the piece
  label says;
  char piece[PIPE_BYTES];
} channel;

typedef struct {
  atomic_int gpus[MOST_RANKS];  // one more than each rank's
  atomic_int windows[MOST_RANKS];
  channel channels[MOST_RANKS][MOST_RANKS];
} meeting;

typedef struct {
  label says;
  int peer;
  const char *src;
  char *dst;
} operation;

typedef struct {
  ncclComm_t comm;
  CUstream stream;
  int count;
  operation operations[2 * MOST_RANKS];
} group;

struct ncclWindow_vidmem {
  const char *base;
  size_t bytes;
};

struct ncclComm {
  meeting *shared;
  int rank, size;
  CUcontext context;
  atomic_bool entered, aborted;
  atomic_int kernels_run;  // in the order of their launches, whatever their streams
  int kernels_launched;
  ncclResult_t state;
  enum { JOINING, LAUNCHING, REGISTERING, FINALIZING } pending;
  int polls;
  bool finalized;
  group launch;
  struct ncclWindow_vidmem windows[MOST_WINDOWS];
  int window_count;
  ncclWindow_t *window_out;
};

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
  for (int turns = 0; !atomic_load(&comm->aborted); double_pause(&turns)) {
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

typedef struct {
  group work;
  int number;
} kernel;

static void run_kernel(void *arguments) {
  kernel *self = arguments;
  ncclComm_t comm = self->work.comm;
  for (int turns = 0; atomic_load(&comm->kernels_run) != self->number;) double_pause(&turns);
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
  atomic_fetch_add(&comm->kernels_run, 1);
}

static void enter(ncclComm_t comm) {
  RULE(!atomic_exchange(&comm->entered, true), "one thread at a time in a communicator");
}

static ncclResult_t leave(ncclComm_t comm, ncclResult_t result) {
  atomic_store(&comm->entered, false);
  return result;
}

static void enter_ready(ncclComm_t comm) {
  enter(comm);
  RULE(comm->state != ncclInProgress, "a call in progress is polled to its end before the next");
}

static ncclResult_t begin(ncclComm_t comm, int pending) {
  if (comm->state != ncclSuccess) return leave(comm, comm->state);
  comm->pending = pending;
  comm->polls = 0;
  return leave(comm, comm->state = ncclInProgress);
}

static ncclResult_t join(ncclComm_t comm) {
  for (int rank = 0; rank < comm->size; rank++) {
    int gpu = atomic_load(&comm->shared->gpus[rank]);
    if (!gpu) return ncclInProgress;
    for (int other = 0; other < rank && !getenv("NCCL_MULTI_RANK_GPU_ENABLE"); other++) {
      if (gpu == atomic_load(&comm->shared->gpus[other])) return ncclInvalidUsage;
    }
  }
  return ncclSuccess;
}

static ncclResult_t finish_pending(ncclComm_t comm) {
  if (comm->pending == JOINING) return join(comm);
  if (comm->pending == LAUNCHING) {
    cuCtxPushCurrent(comm->context);
    double_launch(comm->launch.stream, run_kernel, &(kernel){comm->launch, comm->kernels_launched++},
                  sizeof(kernel));
    cuCtxPopCurrent(&(CUcontext){0});
  }
  if (comm->pending == REGISTERING) {
    for (int rank = 0; rank < comm->size; rank++) {
      if (atomic_load(&comm->shared->windows[rank]) < comm->window_count) return ncclInProgress;
    }
    *comm->window_out = &comm->windows[(comm->window_count - 1) % MOST_WINDOWS];
  }
  comm->finalized = comm->pending == FINALIZING;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  enter(comm);
  if (comm->state == ncclInProgress && ++comm->polls > POLLS) comm->state = finish_pending(comm);
  int fault =
      comm->state == ncclSuccess && comm->polls++ > POLLS + 1 ? double_injected("an asynchronous error") : 0;
  if (fault) comm->state = (ncclResult_t)fault;
  *error = comm->state;
  return leave(comm, ncclSuccess);
}

ncclResult_t ncclGetVersion(int *version) {
  int older = double_injected(__func__);
  *version = older ? older : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage  ? "invalid usage"
         : result == ncclRemoteError ? "remote error"
                                     : "system error";
}

const char *ncclGetLastError(ncclComm_t comm) { return (void)comm, "the double's detail"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  shared_name name = double_share(sizeof(meeting));
  // At the far end, so that an id that is cut short is of no use.
  memcpy(id->internal + sizeof *id - sizeof name, &name, sizeof name);
  return (ncclResult_t)double_injected(__func__);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER, defaults = config;
  int gpu = double_gpu(__func__);
  memcpy(&config, given, given->size);
  RULE(config.magic == defaults.magic && config.version >= NCCL_VERSION(2, 14, 0),
       "the configuration is initialised");
  RULE(config.blocking == 0 && config.cgaClusterSize == defaults.cgaClusterSize,
       "only `blocking` is set, to 0");
  RULE(rank >= 0 && rank < size && size <= MOST_RANKS, "the rank is one of at most 16");
  shared_name name;
  memcpy(&name, id.internal + sizeof id - sizeof name, sizeof name);
  meeting *shared = double_open_shared(name, sizeof(meeting));
  if (!shared) return ncclRemoteError;
  ncclComm_t comm = *out = calloc(1, sizeof *comm);
  *comm = (struct ncclComm){.shared = shared, .rank = rank, .size = size};
  cuCtxGetCurrent(&comm->context);
  if (double_injected("a rank that never joins")) return begin(comm, JOINING);
  RULE(!atomic_exchange(&shared->gpus[rank], gpu + 1), "an id is used once by each rank");
  return begin(comm, JOINING);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return enter_ready(comm), begin(comm, FINALIZING); }

static ncclResult_t free_comm(ncclComm_t comm) {
  for (int turns = 0; atomic_load(&comm->kernels_run) != comm->kernels_launched;) double_pause(&turns);
  munmap(comm->shared, sizeof(meeting));
  free(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  enter_ready(comm);
  RULE(comm->finalized, "a communicator that was not finalised would block");
  return free_comm(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  enter(comm);
  atomic_store(&comm->aborted, true);
  return free_comm(comm);
}

ncclResult_t ncclMemAlloc(void **out, size_t bytes) {
  CUdeviceptr address = 0;
  if (double_injected(__func__) || cuMemAlloc(&address, bytes) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  *out = (void *)address;
  return ncclSuccess;
}

ncclResult_t ncclMemFree(void *memory) {
  return cuMemFree((CUdeviceptr)memory) ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *base, size_t bytes, ncclWindow_t *out, int flags) {
  enter_ready(comm);
  double_memory(base, bytes);
  RULE(flags == NCCL_WIN_COLL_SYMMETRIC && bytes % NCCL_WIN_REQUIRED_ALIGNMENT == 0, "a window is aligned");
  comm->windows[comm->window_count++ % MOST_WINDOWS] = (struct ncclWindow_vidmem){base, bytes};
  comm->window_out = out;
  atomic_fetch_add(&comm->shared->windows[comm->rank], 1);
  return begin(comm, REGISTERING);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  enter_ready(comm);
  double_memory(window->base, window->bytes);
  *window = (struct ncclWindow_vidmem){0};
  return leave(comm, ncclSuccess);
}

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
  enter_ready(comm);
  comm->launch = closed;
  int fault = double_injected(__func__);
  return fault ? leave(comm, (ncclResult_t)fault) : begin(comm, LAUNCHING);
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
  if (says->kind == ALL_REDUCE || says->kind == REDUCE_SCATTER || says->kind == ALL_GATHER) {
    says->src_window = window_place(comm, shares && says->kind == ALL_GATHER ? call.dst : call.src);
    says->dst_window = window_place(comm, shares && says->kind == REDUCE_SCATTER ? call.src : call.dst);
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

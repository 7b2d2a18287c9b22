// A strict double of libnccl's communicators; nccl_kernels.c has the operations. On a non-blocking one every
// call is "in progress" until it has been polled. On a blocking one a call waits until its abort flag is
// raised.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "gpu/doubles/nccl_state.h"

enum { POLLS = 2, SHRINK = -1 };

int nccl_double_version(void) { return double_setting("DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE); }

static void enter(ncclComm_t comm) {
  RULE(!atomic_exchange(&comm->entered, true), "one thread at a time in a communicator");
}

ncclResult_t comm_leave(ncclComm_t comm, ncclResult_t result) {
  atomic_store(&comm->entered, false);
  return result;
}

void comm_enter_ready(ncclComm_t comm) {
  enter(comm);
  RULE(comm->state != ncclInProgress, "a call in progress is polled to its end before the next");
}

ncclResult_t comm_begin(ncclComm_t comm, ncclResult_t (*pending)(ncclComm_t comm)) {
  if (comm->state != ncclSuccess) return comm_leave(comm, comm->state);
  comm->pending = pending;
  comm->polls = 0;
  if (!comm->config.blocking) return comm_leave(comm, comm->state = ncclInProgress);
  ncclResult_t result;
  for (int turns = 0; (result = pending(comm)) == ncclInProgress; double_pause(&turns)) {
    // A split waits on the new communicator's sockets, which look at its own flag.
    if (atomic_load(&(comm->child ? comm->child : comm)->aborted->raised))
      return comm_leave(comm, ncclInternalError);
  }
  return comm_leave(comm, result);
}

// Some calls answer "success" although they have only begun.
static ncclResult_t understate(ncclResult_t result) {
  return result == ncclInProgress ? ncclSuccess : result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  enter(comm);
  if (comm->state == ncclInProgress && ++comm->polls > POLLS) comm->state = comm->pending(comm);
  bool idle = comm->state == ncclSuccess && comm->polls++ > POLLS + 1;
  int fault = idle ? double_injected("an asynchronous error") : 0;
  if (fault) comm->state = (ncclResult_t)fault;
  *error = comm->state;
  return comm_leave(comm, ncclSuccess);
}

ncclResult_t ncclGetVersion(int *version) { return *version = nccl_double_version(), ncclSuccess; }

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

static ncclComm_t create(const ncclConfig_t *given, ncclComm_t sharer) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER, unset = config;
  memcpy(&config, given, given->size);
  RULE(config.magic == unset.magic && config.version >= NCCL_VERSION(2, 14, 0) &&
           config.cgaClusterSize == unset.cgaClusterSize && config.minCTAs == unset.minCTAs &&
           !config.netName,
       "the configuration is initialised");
  RULE((config.blocking | 1) == 1 && (config.splitShare == unset.splitShare || config.splitShare == 1) &&
           (config.maxCTAs == unset.maxCTAs || config.maxCTAs > 0),
       "the configuration's values are valid");
  if (config.maxCTAs > 0 && config.version >= NCCL_VERSION(2, 17, 0))
    double_add(DOUBLE_NCCL_MAX_CTAS, (size_t)config.maxCTAs);
  config.blocking = double_setting("NCCL_COMM_BLOCKING", config.blocking);
  config.splitShare = double_setting("NCCL_COMM_SPLIT_SHARE_RESOURCES", config.splitShare);
  ncclComm_t comm = calloc(1, sizeof *comm);
  *comm = (struct ncclComm){.config = config,
                            .aborted = sharer ? sharer->aborted : calloc(1, sizeof(abort_flag))};
  atomic_fetch_add(&comm->aborted->references, 1);
  double_add(DOUBLE_NCCL_SHARERS, sharer != NULL);
  cuCtxGetCurrent(&comm->context);
  return comm;
}

static void announce(ncclComm_t comm) {
  uint64_t digest = (uintptr_t)double_gpu(__func__) + 1;
  for (const char *at = getenv("NCCL_HOSTID"); at && *at; at++) digest = digest * 131 + (uint64_t)*at;
  RULE(!atomic_exchange(&comm->shared->gpus[comm->rank], digest), "an id is used once by each rank");
}

static ncclResult_t join(ncclComm_t comm) {
  for (int rank = 0; rank < comm->size; rank++) {
    uint64_t gpu = atomic_load(&comm->shared->gpus[rank]);
    if (!gpu) return ncclInProgress;
    for (int other = 0; other < rank; other++) {
      if (gpu == atomic_load(&comm->shared->gpus[other])) return ncclInvalidUsage;
    }
  }
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  RULE(rank >= 0 && rank < size && size <= MOST_RANKS, "the rank is one of at most 16");
  shared_name name;
  memcpy(&name, id.internal + sizeof id - sizeof name, sizeof name);
  meeting *shared = double_open_shared(name, sizeof(meeting));
  if (!shared) return ncclRemoteError;
  ncclComm_t comm = *out = create(config, NULL);
  comm->shared = shared;
  comm->rank = rank;
  comm->size = size;
  double_add(DOUBLE_NCCL_IDS_USED, 1);
  if (!double_injected("a rank that never joins")) announce(comm);
  return comm_begin(comm, join);
}

static division *divisions_of(ncclComm_t comm) {
  return comm->shared->divisions[comm->round == SHRINK ? SPLITS : comm->round % SPLITS];
}

// Gives the child its rank and size, and returns its member that has the lowest rank in the parent.
static int place_child(ncclComm_t comm) {
  const division *all = divisions_of(comm), *own = &all[comm->rank];
  int first = 0;
  comm->child->rank = comm->child->size = 0;
  for (int rank = comm->size - 1; rank >= 0; rank--) {
    if (comm->excluded[rank] || all[rank].color != own->color) continue;
    first = rank;
    comm->child->size++;
    comm->child->rank += all[rank].key < own->key || (all[rank].key == own->key && rank < comm->rank);
  }
  return first;
}

static ncclResult_t divide(ncclComm_t comm) {
  division *all = divisions_of(comm);
  ncclComm_t child = comm->child;
  for (int rank = 0; rank < comm->size; rank++) {
    if (!comm->excluded[rank] && atomic_load(&all[rank].chosen) != comm->round) return ncclInProgress;
  }
  if (!child) return ncclSuccess;
  if (!child->shared) {
    division *first = &all[place_child(comm)];
    if (first == &all[comm->rank]) {
      first->child = double_share(sizeof(meeting));
      atomic_store(&first->named, comm->round);
    }
    if (atomic_load(&first->named) != comm->round) return ncclInProgress;
    if (!(child->shared = double_open_shared(first->child, sizeof(meeting)))) return ncclRemoteError;
    announce(child);
  }
  ncclResult_t result = join(child);
  if (result == ncclInProgress) return result;
  *comm->child_out = child;
  comm->child = NULL;
  return result;
}

static ncclResult_t begin_division(ncclComm_t comm, int color, int key, ncclComm_t *out,
                                   ncclConfig_t *config) {
  bool shares = comm->round != SHRINK && comm->config.splitShare == 1;
  *out = NULL;
  comm->child_out = out;
  comm->child = color == NCCL_SPLIT_NOCOLOR ? NULL : create(config, shares ? comm : NULL);
  division *own = &divisions_of(comm)[comm->rank];
  own->color = color;
  own->key = key;
  if (!double_injected("a rank that never splits")) atomic_store(&own->chosen, comm->round);
  return understate(comm_begin(comm, divide));
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *out, ncclConfig_t *config) {
  comm_enter_ready(comm);
  RULE(atomic_load(&comm->kernels_run) == comm->kernels_launched, "no operation is outstanding in a split");
  comm->round = ++comm->splits;
  double_add(DOUBLE_NCCL_SPLITS, 1);
  return begin_division(comm, color, key, out, config);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *out, ncclConfig_t *config,
                            int flags) {
  comm_enter_ready(comm);
  RULE(nccl_double_version() >= NCCL_VERSION(2, 27, 0), "this version has the function");
  RULE(comm->round != SHRINK && flags == NCCL_SHRINK_ABORT, "the double shrinks once, after a fault");
  for (int i = 0; i < count; i++) comm->excluded[excluded[i]] = true;
  if (count < 1 || comm->excluded[comm->rank]) return comm_leave(comm, ncclInvalidArgument);
  comm->round = SHRINK;
  double_add(DOUBLE_NCCL_SHRINKS, 1);
  return begin_division(comm, 0, 0, out, config);
}

static ncclResult_t finalize(ncclComm_t comm) {
  comm->finalized = atomic_load(&comm->graphs) == 0;
  return comm->finalized ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return comm_enter_ready(comm), comm_begin(comm, finalize); }

static void await_kernels(ncclComm_t comm) {
  for (int turns = 0; atomic_load(&comm->kernels_run) != comm->kernels_launched;) double_pause(&turns);
}

static ncclResult_t free_comm(ncclComm_t comm) {
  await_kernels(comm);
  for (int turns = 0; atomic_load(&comm->graphs);) double_pause(&turns);
  if (comm->child) free_comm(comm->child);
  if (comm->shared) munmap(comm->shared, sizeof(meeting));
  if (atomic_fetch_sub(&comm->aborted->references, 1) == 1) free(comm->aborted);
  free(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  comm_enter_ready(comm);
  RULE(comm->finalized, "a communicator that was not finalised would block");
  return free_comm(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  enter(comm);
  atomic_store(&comm->aborted->raised, true);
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

static ncclResult_t await_windows(ncclComm_t comm) {
  for (int rank = 0; rank < comm->size; rank++) {
    if (atomic_load(&comm->shared->windows[rank]) < comm->registrations) return ncclInProgress;
  }
  *comm->window_out = comm->window;
  return ncclSuccess;
}

// A window takes the first place that is free on this rank, and kernels assume that it is the same on all.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *base, size_t bytes, ncclWindow_t *out, int flags) {
  comm_enter_ready(comm);
  double_memory(base, bytes);
  RULE(flags == NCCL_WIN_COLL_SYMMETRIC && bytes % NCCL_WIN_REQUIRED_ALIGNMENT == 0, "a window is aligned");
  for (comm->window = comm->windows; comm->window->base; comm->window++)
    RULE(comm->window + 1 < comm->windows + MOST_WINDOWS, "the double has only so many windows");
  *comm->window = (struct ncclWindow_vidmem){base, bytes};
  comm->window_out = out;
  atomic_store(&comm->shared->windows[comm->rank], ++comm->registrations);
  return understate(comm_begin(comm, await_windows));
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  comm_enter_ready(comm);
  double_memory(window->base, window->bytes);
  *window = (struct ncclWindow_vidmem){0};
  return comm_leave(comm, ncclSuccess);
}

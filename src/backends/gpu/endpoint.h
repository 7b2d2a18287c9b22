// What the NCCL and NVSHMEM backends share. Each rank also joins a group of the host's backend, its control
// plane, which compares calls, sees deaths, holds the failure and matches messages.
// The libraries only move data.
#pragma once

#include "backends/backend.h"
#include "base/list.h"
#include "device/cuda/cuda.h"
#include "device/mark.h"
#include "p2p/transfer.h"

typedef struct gpu_endpoint gpu_endpoint;

// What the ranks learn about a call before any of them launches it.
typedef struct {
  bool src_symmetric, dst_symmetric;  // on this rank
  bool alike;      // all ranks have their symmetric buffers at the same places, and the others elsewhere
  bool in_place;   // on this rank
  bool captured;   // the work goes into a CUDA graph
  size_t longest;  // bytes in the longest block between any two ranks
} gpu_agreement;

// One rank's part in a split, once the ranks know their new groups.
typedef struct {
  int color;  // COT_NO_COLOR for none
  int rank, size;
  bool inherits;  // the new communicator has this one's backend and device
  secret key;     // with which it will join
  gpu_settings settings;
} gpu_split;

// What a library adds. All of these are called with the GPU's context current.
typedef struct {
  const backend *backend;
  size_t endpoint_bytes;
  // Blocks until the ranks have started the library. It may use gpu_consult.
  cot_status (*open)(gpu_endpoint *gpu, const join_params *params);
  cot_status (*launch)(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                       cu_stream queue);
  // A chore, once nothing is in flight; also after a failure of `open`.
  void (*close)(gpu_endpoint *gpu);

  bool captures;  // whether its launches may go into a CUDA graph
  // Optional: the library's own part of a split, which all ranks of the parent make.
  cot_status (*split)(gpu_endpoint *gpu, const call_signature *signature, const gpu_split *part);
  // Optional: whether a barrier must be the control plane's, with `launch` only completing earlier work.
  bool (*host_barrier)(gpu_endpoint *gpu);
  // Optional: the library's asynchronous error; and a chore that makes its kernels give up.
  cot_status (*health)(gpu_endpoint *gpu);
  void (*halt)(gpu_endpoint *gpu);

  // Optional: moves one large message, and blocks. Without it they go through host memory.
  cot_status (*carry)(gpu_endpoint *gpu, const transfer *request);
} gpu_library;

// Memory that grows when a call needs more.
typedef struct {
  cot_memory_space space;
  char *base;
  size_t bytes;
} gpu_scratch;

// A library's own state follows this.
struct gpu_endpoint {
  endpoint base;
  const gpu_library *library;
  endpoint *control;
  cot_device *device;
  int rank;
  int size;
  const void *scope;  // symmetric memory counts as this endpoint's if it has the same scope

  // Collectives run one at a time, so these need no lock.
  _Atomic double call_timeout;  // of the one that is running, if that has its own; otherwise 0
  void *queue;                  // for those that block
  mark *last;                   // the end of the latest, which was launched on `last_queue`
  void *last_queue;
  gpu_scratch on_device, pinned;
  LIST(void *) for_graphs;  // device memory that captured calls use
  uint64_t *tallies;        // two words for each rank, twice

  atomic_size_t users;       // the communicator until it leaves, and all that is in flight
  atomic_size_t references;  // of this structure: the communicator's, and one for all its users
  atomic_size_t launched;    // collectives and one-sided calls on streams that have not finished
  atomic_bool closing;
  atomic_bool captured;  // some graph may launch its collectives unseen
  atomic_bool halting, halted, stuck;
  bell changed;  // rings for `halted`, for gpu_fail, and once it is closing for `launched`

  // See message_order.h.
  pthread_mutex_t order_lock;
  uint64_t clock;
  struct ordered_message *ordered;
  cot_stream *carrier;
};

static inline gpu_endpoint *gpu_of(endpoint *self) { return (gpu_endpoint *)self; }

// Reports a backend whose library is as `found` says or, if that is empty,
// failed to load with cot_last_error.
void gpu_describe(const char *topic, text *found, cot_fact_callback *callback, void *context);

cot_status gpu_join(const gpu_library *library, const join_params *params, endpoint **out);

// A collective of the control plane, on host memory, as one step of the call `signature`; of set-up if that
// is NULL. `call` needs neither a signature nor a timeout.
cot_status gpu_consult(gpu_endpoint *gpu, const call_signature *signature, collective call);
// Replaces each word by the largest that any rank has.
cot_status gpu_consult_max(gpu_endpoint *gpu, const call_signature *signature, uint64_t *words, size_t count);
// The same as the last step of a call, which each must have; with no words, a barrier.
cot_status gpu_conclude(gpu_endpoint *gpu, const call_signature *signature, uint64_t *words, size_t count);
// Gives all ranks rank 0's bytes, during set-up.
cot_status gpu_share(gpu_endpoint *gpu, void *bytes, size_t count);

// COT_OK unless the communicator has failed or is being destroyed.
cot_status gpu_status(gpu_endpoint *gpu);

// Fails every rank with `status` and this thread's message, and returns the group's failure.
COLD cot_status gpu_fail(gpu_endpoint *gpu, cot_status status);

// These keep the library open. The first fails once it is being closed, and the second once the communicator
// is being destroyed.
bool gpu_try_use(gpu_endpoint *gpu);
cot_status gpu_begin_use(gpu_endpoint *gpu);
void gpu_end_use(gpu_endpoint *gpu);

void gpu_interrupt(endpoint *self);
void gpu_leave(endpoint *self);
void gpu_release(endpoint *self, bool inherited);

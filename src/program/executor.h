// What an executor holds: a node for each thunk, and a frame for each sequence.
#pragma once

#include <coterie/executor.h>
#include <coterie/stream.h>
#include <pthread.h>
#include <string.h>

#include "device/device.h"
#include "program/program.h"
#include "program/topology.h"

typedef struct node node;
typedef struct device_link device_link;
typedef struct link_target link_target;
typedef cot_status node_action(cot_executor *executor, node *self);

// Whom a thunk that communicates meets on this device.
typedef struct {
  cot_comm *comm;  // NULL outside every group
  // The rendezvous key: a digest of the run's id, the ordered devices, and the thunk's kind and number; or,
  // for a send or receive, of the two devices and the channel. Each execution adds it to the device's
  // balance, times a weight, and the weights of those who meet add up to zero.
  uint64_t key;
  uint64_t weight;

  const cot_pair *inward, *outward;  // the pairs in which this device is the target, and the source
  int source, target;                // ranks in `comm`, or COT_NO_RANK
  int64_t executions;                // in this run
  cot_event *transfer;               // of a two-sided start
  device_link *in, *out;             // one-sided; those of a permute's further operands follow
  uint64_t message;                  // the number on that link of the transfer under way
  void *scratch;
} rendezvous;

struct node {
  node_action *action;  // what to do when the node's turn comes
  const thunk *thunk;
  void **addresses;  // of the sources, then the destinations
  rendezvous *peers;
  union {
    node_action *work;  // of a start: what its stream does, or NULL if it needs none
    node *start;        // of a done
  };
  uint8_t stream;         // of a start: its number among the executor's
  atomic_bool in_flight;  // of a start
  cot_event *finished;    // in its place, on a GPU
  node_action *launch;    // on a GPU: what `action` stands in for

  // Copies from the thunk, which in a large program is seldom in the cache.
  bool brief;
  size_t source_count;
  cot_thunk_function *function;
  void *context;
};

// Places of thunks that are ready. Each passes through once in a run of its sequence.
typedef struct {
  uint32_t *places;
  uint32_t head, tail;
} ready_queue;

typedef struct {
  const cot_sequence *sequence;
  node *nodes;

  // Only for a concurrent sequence; see dispatch.c.
  pthread_mutex_t lock;
  uint32_t *wait_counts;
  ready_queue brief, lengthy;
  size_t unfinished;
  atomic_bool owner_idle;
  bell owner_needed;
} frame;

typedef struct {
  cot_stream *stream;
  atomic_bool busy;
  int trifles;  // tiny turns in a row
} helper;

// An executor has a stream for each kind that it uses, and the rest for direct sends; see link_set_up.c. CUDA
// has no more hardware queues by default, and a wait holds up all the streams that share one.
enum { EXECUTOR_STREAMS = 8 };

// On the host, the main kind has only a balance.
typedef struct {
  cot_stream *stream;
  bell finished;
  uint64_t balance;
} executor_stream;

struct cot_executor {
  cot_program *program;
  cot_topology *topology;
  run_queue *queue;
  unsigned generation;
  cot_executor_options options;
  cot_thunk_call identity;  // without the lists
  int flattened_id;
  bool crowded;

  cot_device *gpu;       // NULL on the host
  cot_stream *stream;    // NULL on the host; otherwise that on which thunks are now being queued
  cot_stream *finisher;  // on the host; it waits for the runs that have been launched
  cot_comm *world;       // all the program's devices, by flattened id
  LIST(cot_comm *) cliques;
  uint64_t run_id;

  cot_buffer *storage;  // the temporaries and constants
  char **bases;         // of each buffer
  void **addresses;
  node *nodes;
  frame *frames;
  rendezvous *meetings;
  size_t meeting_count;
  helper *helpers;
  int helper_count;
  executor_stream streams[EXECUTOR_STREAMS];

  // One-sided; see links.h.
  char *symmetric_storage;  // on a GPU, in place of `storage`
  char *symmetric;
  LIST(device_link) links;
  link_target *targets;  // of all devices
  bool sends_apart;      // all devices have a stream for each of their large sends

  size_t *argument_buffers;  // the number of each argument's buffer
  size_t *by_address;        // the arguments, as the last run had them; part of the same allocation
  LIST(cot_event *) events;
  size_t next_event;
  atomic_size_t waiting;   // runs in the queue
  atomic_size_t launched;  // as in a run_queue

  atomic_bool failed;
  atomic_bool explained;  // then `first` is set, and the peers have been told
  bell failure_known;
  failure first;
};

static inline bool executor_failed(const cot_executor *executor) {
  return atomic_load_explicit(&executor->failed, memory_order_relaxed);
}

static inline const cot_shape *node_shape(const node *self, size_t slice) {
  return self->thunk->spec.sources[slice].shape;
}

// Copies between the executor's buffers and any memory, or with a NULL `src` writes zeros, and waits.
static inline cot_status executor_move(const cot_executor *executor, void *dst, const void *src,
                                       size_t bytes) {
  if (bytes == 0) return COT_OK;
  if (UNLIKELY(executor->gpu)) return executor->gpu->ops->move(executor->gpu, dst, src, bytes);
  (void)(src ? memcpy(dst, src, bytes) : memset(dst, 0, bytes));
  return COT_OK;
}

// What rank `rank` of `size` multiplies a key by.
static inline uint64_t rendezvous_weight(int rank, int size) { return rank ? 1 : 1 - (uint64_t)size; }

// failure.c

// Fails the executor, and through its communicators the other devices, with this thread's message. It is
// blamed on the instruction `name`, or with NULL on the program, unless another device has placed the blame.
COLD void executor_fail(cot_executor *executor, const char *name, cot_status status);

// COT_OK, or the first failure.
cot_status executor_status(cot_executor *executor);

// launch.c

// Where a run that has been launched on a GPU ends.
typedef struct {
  cot_event *streams[EXECUTOR_STREAMS];
  bool failed;
} run_end;

cot_status launch_set_up(cot_executor *executor);

// A node's action on a GPU; and what a start and its done do there.
node_action launch_node, launch_start, launch_done;

// As executor_move, but on a GPU it is only queued, and both addresses must be the GPU's.
cot_status launch_copy(const cot_executor *executor, void *dst, const void *src, size_t bytes);

// Waits for the thunks that have been queued, so that the host may touch their buffers.
static inline cot_status launch_settle(const cot_executor *executor) {
  return UNLIKELY(executor->stream) ? cot_stream_synchronize(executor->stream) : COT_OK;
}

// Has the run wait for `event`, which may be NULL. The host waits only until that is recorded.
cot_status launch_after(cot_executor *executor, cot_event *event);

// The first follows a run's last thunk, and publishes `event` unless that is NULL. The second waits for the
// run.
run_end launch_end(cot_executor *executor, cot_event *event);
cot_status launch_finish(cot_executor *executor, run_end end);

// mirror.c

// Runs `action` on the host's copies of the slices from `first` up to `end`, and writes destinations back.
cot_status node_run_mirrored(cot_executor *executor, const node *self, size_t first, size_t end,
                             node_action *action);

// Writes zeros. A failure goes to executor_fail.
void node_clear(cot_executor *executor, const node *self, size_t slice);

// arguments.c

cot_status arguments_set_up(cot_executor *executor);
cot_status arguments_check(const cot_executor *executor, cot_buffer *const *arguments, size_t count);

// Points the thunks at checked arguments, as a run begins. Refuses an overlap with one that is written.
cot_status arguments_bind(cot_executor *executor, cot_buffer *const *arguments);

// run.c

cot_status run_set_up(cot_executor *executor);

// Waits until `event` is done, whatever its status, or else fails when the program has.
cot_status run_await(const cot_executor *executor, cot_event *event);

void run_wait_for_queue(const cot_executor *executor, const atomic_size_t *waiting);

// dispatch.c

cot_status dispatch_set_up(cot_executor *executor);

// Returns when all the thunks of the sequence are over. Failures go to executor_fail.
void dispatch_sequence(cot_executor *executor, const cot_sequence *sequence);

// Runs `action` as the node's, telling the observer and reporting a failure.
void dispatch_observed(cot_executor *executor, node *self, node_action *action);

// actions.c

// Chooses what the node does, and gets what that needs.
cot_status actions_bind(cot_executor *executor, node *self);
node_action actions_start;

// rendezvous.c

cot_status rendezvous_join_world(cot_executor *executor);
cot_status rendezvous_join_cliques(cot_executor *executor);

// Collectives of the world on the executor's own host memory, which need no GPU: of 64-bit words, and of
// bytes.
cot_status rendezvous_reduce(cot_executor *executor, void *words, size_t count, cot_reduction reduction);
cot_status rendezvous_gather(cot_executor *executor, const void *own, void *all, size_t bytes);

// Succeeds if all devices get here, having met as their keys say.
cot_status rendezvous_close_run(cot_executor *executor);

// collective_thunks.c and ragged_thunk.c

node_action collective_thunk_run;
node_action ragged_thunk_run;
cot_status ragged_thunk_set_up(node *self);

// transfer_thunks.c

node_action transfer_thunk_run, transfer_thunk_start, transfer_thunk_done, transfer_thunk_put,
    transfer_thunk_permute;

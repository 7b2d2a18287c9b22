// A communicator: the front that numbers, checks and orders calls before a backend sees them.
#pragma once

#include <coterie/comm.h>

#include "backends/backend.h"
#include "base/cancel.h"
#include "base/process.h"
#include "base/reference.h"
#include "comm/create_group.h"
#include "transport/exiting.h"

struct cot_comm {
  endpoint *endpoint;
  int rank;
  int size;
  unsigned generation;
  cot_device *gpu;  // NULL on the host

  // The gaps keep what the caller writes, what streams write and what both do on different cache lines.
  char gap_before_caller[CACHE_LINE];
  double next_timeout;      // of the next collective, or 0
  uint64_t calls;           // collectives called so far, refused ones too
  uint64_t queued;          // those of them that went to a stream
  cot_stream *last_stream;  // a reference to the stream of the last of those
  char gap_before_streams[CACHE_LINE];
  _Atomic uint64_t dequeued;  // see ordering.c
  atomic_int running;
  atomic_bool in_backend;  // a queued collective has begun, and is not over
  atomic_bool destroyed;
  bell order_changed;
  char gap_before_both[CACHE_LINE];
  atomic_size_t references;

  secret key;
  worker_options threads;
  gpu_settings gpu_settings;
  bool shrunk;
  group_record *groups;  // guarded by process_lock
  cancel_listener on_cancel;
  int parent_ranks[];
};

static inline cot_status comm_check(const cot_comm *comm) {
  if (UNLIKELY(!comm)) return FAIL(COT_INVALID_ARGUMENT, "the communicator is NULL");
  network_note_call();
  return process_check_owner(comm->generation, "communicator");
}

// Options with the defaults filled in.
typedef struct {
  const backend *backend;
  bool named;  // otherwise the default gives way to another if the ranks are on several hosts
  cot_device *gpu;
  double timeout;
  const char *address;
  cot_store *store;
  cot_cancel *cancel;
  const int *members;
  worker_options threads;
  gpu_settings gpu_settings;
} comm_terms;

// Brings a caller's options, of whatever version, to this one's.
cot_status comm_copy_options(const cot_comm_options *options, cot_comm_options *out);

// `parent` may be NULL.
cot_status comm_read_options(const cot_comm_options *options, const cot_comm *parent, comm_terms *out);

// Blocks until the group has formed. `parent_ranks` may be NULL.
cot_status comm_join(const comm_terms *terms, const join_params *params, const int *parent_ranks,
                     cot_comm **out);

// Fails the communicator on every rank, with "rank R <what>". Never waits; any thread.
COLD void comm_fail(cot_comm *comm, cot_status status, const char *what_format, ...) PRINTF_LIKE(3);

// A cancel_listener's function, given the communicator.
void comm_cancel(void *comm);

// Drops a reference to the structure,
// which queued work and events keep after the communicator has been destroyed.
void comm_release(cot_comm *comm);

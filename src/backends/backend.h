// What a backend is: one small table of functions over one descriptor. Arguments arrive checked.
#pragma once

#include <coterie/info.h>

#include "backends/access.h"
#include "base/history.h"
#include "bootstrap/join_params.h"

// The lists of a ragged all-to-all, in elements, with an entry for each rank.
typedef struct {
  const size_t *send_counts, *send_offsets, *recv_counts, *recv_offsets;
} ragged_lists;

typedef struct {
  int source;  // or COT_NO_RANK
  const int *targets;
  size_t target_count;
} permute_peers;

// One collective call.
typedef struct {
  call_signature signature;  // what ranks must agree on
  operation op;              // what to do; a split, for one, is an all-gather
  cot_dtype dtype;
  cot_reduction reduction;
  int root;
  size_t bytes;  // in one block
  const char *src;
  char *dst;
  double timeout;      // its own, or 0 for the communicator's
  uint8_t stage;       // of a call that is made in stages; see endpoint_timeout
  bool continues;      // further parts with the same signature follow
  cot_stream *stream;  // that runs it, or NULL; a GPU backend only launches the work on one of its device
  union {
    ragged_lists ragged;
    permute_peers permute;
  };
} collective;

typedef struct backend backend;

typedef struct endpoint endpoint;

// Who is in a group, and its first failure. Any thread may call these, and only `agree` waits.
typedef struct {
  // The first failure sticks, and reaches every rank.
  void (*report)(endpoint *self, const failure *cause);
  cot_status (*status)(endpoint *self);
  // Shrinking; bootstrap/survivors.h explains the rounds. `check_rank` fails if that rank is gone or, unless
  // `round` is 0, has left that round.
  cot_status (*agree)(endpoint *self, uint32_t round, const join_params *terms, rank_set *members);
  void (*withdraw)(endpoint *self);
  cot_status (*check_rank)(endpoint *self, uint32_t round, int rank);
} membership_ops;

// One rank's part in a group. A backend's own state begins with this.
struct endpoint {
  const backend *backend;
  history *calls;
  bool crowded;
  _Atomic double timeout;
  struct p2p_engine *messages;       // NULL on a GPU
  endpoint *host;                    // the shared-memory endpoint that this one is built on, or NULL
  const membership_ops *membership;  // NULL if that of `host` serves
};

// The timeout as it is now, of `call` or for NULL of the communicator. The earliest stage that is stuck knows
// best who is missing, so later ones wait a little longer.
static inline double endpoint_timeout(const endpoint *self, const collective *call) {
  double seconds = call && call->timeout > 0 ? call->timeout : atomic_load(&self->timeout);
  return call && call->stage ? seconds * (1 + 0.1 * call->stage) + 0.05 * call->stage : seconds;
}

// The endpoint that has the membership.
static inline endpoint *endpoint_members(endpoint *self) { return self->membership ? self : self->host; }

static inline void endpoint_fail(endpoint *self, const failure *cause) {
  endpoint_members(self)->membership->report(endpoint_members(self), cause);
}

static inline cot_status endpoint_status(endpoint *self) {
  return endpoint_members(self)->membership->status(endpoint_members(self));
}

static inline cot_status endpoint_check_rank(endpoint *self, uint32_t round, int rank) {
  return endpoint_members(self)->membership->check_rank(endpoint_members(self), round, rank);
}

struct backend {
  const char *name;
  uint64_t abilities;  // cot_ability bits
  // Optional. Fails if the backend cannot be used here, and may add abilities.
  cot_status (*probe)(uint64_t *abilities);
  void (*describe)(cot_fact_callback *callback, void *context);

  // Blocks until all ranks have joined.
  cot_status (*join)(const join_params *params, endpoint **out);
  // The end comes in three parts, none of which waits for another process. `interrupt` cancels this rank's
  // waits for signals. `leave` follows when no call is running. `release` frees the
  // endpoint when no event needs it; it is all that happens to an `inherited` endpoint, a forked child's copy
  // of its parent's.
  void (*interrupt)(endpoint *self);
  void (*leave)(endpoint *self);
  void (*release)(endpoint *self, bool inherited);

  // Only for a backend on a GPU: these refuse what it cannot do, before the call is queued.
  cot_status (*admit)(endpoint *self, const collective *call);
  cot_status (*admit_access)(endpoint *self, const remote_access *access);

  // These block, one at a time, in the order of their numbers. Any failure of `run` sticks.
  cot_status (*run)(endpoint *self, const collective *call);
  cot_status (*alloc)(endpoint *self, const collective *call, void **out);
  // Returns false if the memory is not this backend's.
  bool (*free)(void *memory);

  // Any thread may call these. `locate` checks that the argument `name` lies in this rank's symmetric memory,
  // and gives the address of that rank's copy, or NULL. `access` makes the same check.
  cot_status (*locate)(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                       void **out);
  cot_status (*access)(endpoint *self, const remote_access *access);
};

// All three parts of the end, for an endpoint that nothing else has used.
static inline void endpoint_close(endpoint *self) {
  self->backend->interrupt(self);
  self->backend->leave(self);
  self->backend->release(self, false);
}

// All backends, best first, and then NULL.
extern const backend *const backend_list[];

// The backend of that name, or the best one for NULL, among those that can be used on `device` here.
cot_status backend_choose(const char *name, const cot_device *device, const backend **out);

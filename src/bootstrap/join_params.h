// All that a rank knows before it joins a group.
#pragma once

#include <coterie/cancel.h>

#include "base/wait.h"
#include "base/workers.h"
#include "bootstrap/claim.h"
#include "bootstrap/exits.h"
#include "bootstrap/rank_set.h"
#include "bootstrap/secret.h"

typedef struct oob_contact oob_contact;

// The nccl_ fields of cot_comm_options.
typedef struct {
  int max_ctas;
  bool split_share, nonblocking;
} gpu_settings;

typedef struct {
  secret key;
  int size;
  int rank;
  member_list members;  // the caller's own ids for the ranks, if it gave any
  wait_limits limits;   // crowded, if the parent was
  const cot_cancel *cancel;
  worker_options threads;
  cot_device *device;  // for a backend on a GPU
  gpu_settings gpu;
  const int *parent_ranks;  // for a group that is made from a parent; otherwise NULL
  bool carries_on;          // in a shrink: if another rank's system refuses it something, report it as lost
  // Optional. Fails if `rank`, which has not joined yet, is known never to come.
  cot_status (*check_absent)(void *context, int rank);
  void *context;
  const exit_table *exits;  // optional; it counts only until the ranks have met

  // How ranks on several hosts find each other; each may be NULL.
  struct endpoint *parent;
  const char *address;
  const char *address_source;  // the setting that gave it, for messages
  bool address_is_hint;        // it was meant for another service, so rank 0 listens on all its addresses
  const oob_contact *contact;  // takes the place of the address, which then only describes it
  cot_store *store;
  const int *names;  // for one host's part of a larger group: what its ranks are called there

  // What the front has found out for the backend.
  struct network *network;  // between hosts
  const int *network_ranks;
  struct endpoint *control;  // for a backend on a GPU, which takes it over even after a failure
} join_params;

static inline join_claim join_own_claim(const join_params *params) {
  return (join_claim){GROUP_VERSION, params->rank, params->size, params->members};
}

// Fails if set-up has been cancelled, or if `awaited`, which may be COT_NO_RANK, is known never to come.
cot_status join_check(const join_params *params, int awaited);

// Until a group has formed, its callers know each other only by their old ranks, so messages use those.
static inline int join_rank_name(const join_params *params, int rank) {
  return params->parent_ranks ? params->parent_ranks[rank] : rank;
}

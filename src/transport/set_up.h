// Opening a network: the ranks compare what they want, agree on a transport, and exchange their addresses.
#pragma once

#include "bootstrap/oob.h"
#include "transport/network.h"

typedef struct {
  const char *backend;  // only compared
  bool needs_ucx;
  bool on_one_host_too;
  cot_status status;  // of this rank so far; a failure, with this thread's message, becomes every rank's
} network_wish;

// Blocks until all ranks have called. `*out` is left alone if they need no network. Otherwise the caller has
// a reference, maybe even after a failure.
cot_status network_set_up(oob *place, const join_params *params, const network_wish *wish, network **out);

// Where the ranks of several hosts first meet, to tell each other the little that UCX needs. It is closed
// afterwards, so no rank or service that it relied on matters to the running job.
#pragma once

#include <net/if.h>

#include "bootstrap/host.h"

typedef struct venue venue;

struct venue {
  // Blocks until `all` has every rank's `own`. All ranks give the same size, which is more than one byte.
  cot_status (*exchange)(venue *self, const void *own, size_t bytes, void *all);
  void (*close)(venue *self);
  char interface[IF_NAMESIZE];  // through which this rank reached the others, if that is known
};

// At the invitation's address, where rank 0 listens. `invited` is borrowed until the venue is closed.
cot_status venue_open_socket(const invitation *invited, venue **out);

// In the invitation's store.
cot_status venue_open_store(const invitation *invited, venue **out);

// Lets the ranks of one host meet without help from the store. Sets `away` if this rank is not on rank 0's
// host, and then leaves word of that, for which venue_anyone_away looks without waiting.
cot_status venue_place_in_store(const invitation *invited, bool *away);
bool venue_anyone_away(const invitation *invited);

// Agreeing on a clique id through the caller's key-value store.
#pragma once

#include <coterie/store.h>

#include "bootstrap/invitation.h"

// Adds a reference. NULL is ignored.
void store_retain(cot_store *store);

// Publishes a fresh id under "coterie/<name>" if `publish`; otherwise waits for it, under the invitation's
// timeout and cancellation.
cot_status store_share_id(cot_store *store, const char *name, bool publish, const invitation *invited,
                          cot_clique_id *out);

// The id of this rank's next group on the store. Rank 0 publishes it.
cot_status store_next_id(cot_store *store, const invitation *invited, cot_clique_id *out);

// What a launcher's environment variables say about this process's job.
#pragma once

#include "bootstrap/invitation.h"

// Fills in the rank, the size and the secret of the job's next group. Without a launcher, that is a group of
// one.
cot_status launcher_next_group(invitation *invited);

// COT_OK if `address` ("host:port", from `source`) is NULL, or is well formed and on this host.
cot_status launcher_check_address(const char *address, const char *source);

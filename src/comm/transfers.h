// Transfers with an event that is made once and used again, so that starting one allocates nothing.
#pragma once

#include <coterie/transfer.h>

// An event for one transfer at a time on `comm`. The caller releases it, and shows it to nobody else.
cot_status transfers_reserve(cot_comm *comm, cot_event **out);

// cot_send or cot_recv, with that event. Its last transfer must be done.
cot_status transfers_start_reserved(cot_event *event, const cot_transfer *given);

// Makes sure that the devices of a group are all there, and in the same instruction. The library compares
// only operations, types and sizes, which different instructions can share.
#pragma once

#include "call.h"

// Precedes the making of the group's communicator, whose set-up cannot tell a dead process from a late one.
// `processes`, which has a rank for each process, can.
cot_status meeting_first(cot_comm *processes, const call *asked);

// A collective on the group's communicator. All ranks get the same answer.
cot_status meeting_compare(cot_comm *comm, const call *asked, bool *agreed);

// A collective, for ranks that did not agree. Fails with COT_MISMATCH, naming a peer and its instruction.
cot_status meeting_blame(cot_comm *comm, const call *asked);

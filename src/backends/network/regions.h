// The symmetric memory that ranks of other hosts may reach, and serving what they send. These want the
// network's lock.
#pragma once

#include "backends/network/net_group.h"
#include "transport/ucx/rma.h"

// The words of a packet that names a place.
enum { WORD_REGION, WORD_OFFSET, WORD_VALUE };

// A header that names the place of `address` in any rank's part of its cot_alloc.
packet_header regions_name_place(const net_group *self, packet_kind kind, const void *address);

// These are about `rank`'s part of the region that `place` names. The first asks for its key, unless that has
// been done before, and returns whether it has asked. The second gives the key, or NULL.
bool regions_ask_key(net_group *self, int rank, const packet_header *place);
const rma_key *regions_key(const net_group *self, int rank, const packet_header *place);

// Forgets the key for good. After a put, its window is closed before any later packet is served.
void regions_give_up_key(net_group *self, int rank, const packet_header *place);

// For a put, a signal, a get, and all that is about keys.
cot_status regions_receive(net_group *self, int rank, const packet_header *header, const char *data);

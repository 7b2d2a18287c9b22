// A key-value store made of a communicator's symmetric memory, for ranks that have no other.
#pragma once

#include "hlo/hlo.h"

// A collective. The store works while all ranks keep `comm`. Exits if it fails.
cot_store *hlo_store_create(cot_comm *comm);

// The ways in which a collective can run. Each begins with step_open.
#pragma once

#include "backends/shm/direct.h"

cot_status shm_exchange(shm_endpoint *shm, const collective *call);

// For ranks in teams.
bool shm_packs(const shm_endpoint *shm, const collective *call);
cot_status shm_packed(shm_endpoint *shm, const collective *call);

// These run under direct_run.
direct_algorithm shm_chunked;
direct_algorithm shm_reduce_sliced;
direct_algorithm shm_ragged;

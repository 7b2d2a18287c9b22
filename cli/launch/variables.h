// The environment that a rank starts with. These change the caller's own, and set errno if they fail.
#pragma once

#include "launch/plan.h"

// What all ranks on this host have in common.
bool variables_set_for_job(const job_plan *plan);

// What is particular to the rank that is number `local_rank` on this host, and has `threads` CPUs' worth.
bool variables_set_for_rank(const job_plan *plan, int local_rank, int threads);

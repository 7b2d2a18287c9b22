// One rank's part in `coterie bench`.
#pragma once

#include "bench/plan.h"

// Times and checks every row of the plan; rank 0 prints them. On a failure or a wrong result it says why,
// aborts `comm` and returns false.
bool measure_plan(const bench_plan *plan, cot_comm *comm);

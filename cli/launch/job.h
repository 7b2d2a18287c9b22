// Running a job: N copies of one program, from their start until the last of their descendants is gone.
#pragma once

#include "launch/plan.h"

// Returns the job's exit status. The caller must have one thread, and should exit next.
int job_run(const job_plan *plan);

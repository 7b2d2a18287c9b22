// Starting a job's ranks, each with its variables, CPUs and streams.
#pragma once

#include <signal.h>

#include "launch/output.h"
#include "launch/plan.h"

// Fills `pids` and returns 0, or says what went wrong and returns an exit status; the ranks that have started
// by then are the caller's to end. The ranks die with the calling thread.
int spawn_ranks(const job_plan *plan, const sigset_t *mask, output *streams, pid_t *pids);

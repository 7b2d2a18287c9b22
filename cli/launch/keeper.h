// The process that starts a job's ranks, watches them and ends them.
#pragma once

#include <signal.h>

#include "launch/plan.h"

typedef struct {
  pid_t front;       // the parent, whose death ends the job
  sigset_t awaited;  // blocked already; one queued with a value other than 0 was typed, and has reached the
                     // ranks too
  sigset_t users_mask;  // what the ranks start with
} keeper_context;

// Returns the job's exit status. Threads may still be running, so the caller leaves through _exit.
int keeper_run(const job_plan *plan, const keeper_context *context);

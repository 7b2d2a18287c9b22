// Telling the ranks which of them have ended, so that none waits at set-up for one that will never come.
#pragma once

#include "launch/plan.h"

// Makes a file with a byte for each rank on this host, and sets COTERIE_LAUNCHER to "PID:DESCRIPTOR:FIRST
// RANK:COUNT:JOB SIZE". The library opens it through /proc, since wrappers may close what they inherit.
// Returns the descriptor, or -1 with errno set.
int exits_publish(const job_plan *plan);

// Sets the rank's byte.
void exits_note(int file, int local_rank);

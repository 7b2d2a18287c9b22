// Running a job: N copies of one program, from their start until the last of their descendants is gone.
#pragma once

#include <stdbool.h>

enum { JOB_MOST_RANKS = 4096 };

typedef struct {
  char **arguments;  // the program, found through PATH, and its arguments; ends with NULL
  int size;          // on this host
  int job_size;      // on all hosts; 0 if there is only this one
  int first_rank;
  bool keep_going;
  bool pin;
} job_plan;

// Returns the job's exit status. The caller must have one thread, and should exit next.
int job_run(const job_plan *plan);

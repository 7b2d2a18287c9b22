// What `coterie run` has been asked to start.
#pragma once

#include <stdbool.h>

enum { JOB_MOST_RANKS = 4096, JOB_ALL_READ = -1, JOB_NONE_READS = -2 };

typedef struct {
  char **arguments;  // the program, found through PATH, and its arguments; ends with NULL
  int size;          // on this host
  int job_size;      // on all hosts; 0 if there is only this one
  int first_rank;
  int reader;        // the rank, counted on this host, that gets our standard input, or one of the two above
  int kill_seconds;  // between asking the ranks to stop and killing them; 0 for the defaults
  const char *master;  // host 0's address; NULL for this host's loopback
  int torch_port;      // 0 for any that is free
  bool keep_going;
  bool pin;
} job_plan;

static inline bool job_reads_input(const job_plan *plan, int local_rank) {
  return plan->reader == local_rank || plan->reader == JOB_ALL_READ;
}

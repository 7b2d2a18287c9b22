// Runs one list of tests on every CPU backend and transport.
#pragma once

#include "support/job.h"

typedef struct {
  const char *name, *hosts, *backend, *transport;
} placement;

// With the third, ranks 0 and 1 are neighbours in a job that has a network, and the next two are alone. The
// last counts every rank as a host.
static const placement placements[] = {{"shm", NULL, NULL, NULL},
                                       {"tcp", "ab", "tiered", NULL},
                                       {"neighbours", "aabc", "tiered", NULL},
                                       {"tiered_ucx", "abb", "tiered", "ucx"},
                                       {"ucx", "ab", "ucx", NULL}};
static const placement *placed = placements;

static inline job_board *job_run_placed(job plan, void (*body)(job_rank *self)) {
  plan.hosts = placed->hosts;
  plan.backend = placed->backend;
  plan.transport = placed->transport;
  return job_run(plan, body);
}

// The program's arguments may be a pattern for the tests' names, and one placement.
static inline int run_everywhere(const struct CMUnitTest *tests, size_t count, int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  int failed = 0;
  for (size_t i = 0; i < LENGTH_OF(placements); i++) {
    placed = &placements[i];
    // Ranks that are threads are neighbours in the second too, which is enough for the sanitizers.
    if (argc > 2 ? strcmp(argv[2], placed->name) != 0 : SANITIZED && i >= 2) continue;
    print_message("On %s:\n", placed->name);
    failed += _cmocka_run_group_tests(placed->name, tests, count, NULL, NULL);
  }
  placed = placements;
  return failed;
}

// Runs tests that were written for one host on two pretend ones. Include this, and then their source file.
#pragma once

#include "support/job.h"

// With the first, two ranks are on two hosts. With the second they are neighbours.
static const char *const layouts[] = {"ab", "aab"};
static const char *layout;

static job_board *job_run_elsewhere(job plan, void (*body)(job_rank *self)) {
  plan.hosts = layout;
  plan.backend = "tiered";
  return job_run(plan, body);
}

static int run_elsewhere(const struct CMUnitTest *tests, size_t count) {
  int failed = 0;
  // Ranks that are threads are neighbours in both, which is enough for the sanitizers.
  for (size_t i = 0; i < (SANITIZED ? 1 : LENGTH_OF(layouts)); i++) {
    layout = layouts[i];
    failed += _cmocka_run_group_tests(layout, tests, count, NULL, NULL);
  }
  return failed;
}

#define job_run job_run_elsewhere
#define main main_on_one_host
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

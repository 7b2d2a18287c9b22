// The confinements that containers put on a process, and a count of what a process holds.
#pragma once

#include "support/job.h"

// Makes that system call fail with `error` in all threads of this rank's process, for good.
void sandbox_refuse(long system_call, int error);

// Skips the test, saying why, unless this user may unshare those namespaces and become another user.
void sandbox_need_privileges(int namespaces);

// For a rank: leaves the root user for one that owns nothing.
void sandbox_become_nobody(void);

typedef struct {
  const char *controller;
  const char *file_v1, *value_v1;
  const char *file_v2, *value_v2;
} cgroup_limit;

// Makes a control group inside this process's own, or skips the test, saying why. One at a time.
void sandbox_make_cgroup(cgroup_limit limit);
void sandbox_enter_cgroup(void);
// A cmocka teardown function.
int sandbox_remove_cgroup(void **state);

typedef struct {
  int descriptors;
  int threads;
  int shared_mappings;  // of the library's files
  int mappings;
  size_t heap_bytes;
} census;

census census_take(void);

// Requires that this process holds no more than it did. The heap is exact only under a sanitizer, and the
// count of all mappings only without one.
void census_require(census before);

// For a rank that has changed network namespace. UCX looks for its interface in /sys, which shows the
// namespace of whoever mounted it.
void sandbox_show_own_network(void);

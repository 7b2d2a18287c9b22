// The public forms of assignments and groups, on top of replica_groups.h.
#pragma once

#include <coterie/replica_groups.h>

#include "program/replica_groups.h"

// These bring a caller's struct, which may be NULL, to this version, with the counts filled in.
cot_status assignment_read(const cot_assignment *given, cot_assignment *out);
cot_status assignment_read_groups(const cot_replica_groups *given, cot_replica_groups *out);

// The rest take what those give.

static inline device_grid assignment_grid(const cot_assignment *assignment) {
  return (device_grid){assignment->replica_count, assignment->partition_count};
}

static inline int assignment_device_id(const cot_assignment *assignment, int flattened_id) {
  return assignment->device_ids ? assignment->device_ids[flattened_id] : flattened_id;
}

// The flattened id of a device.
cot_status assignment_locate(const cot_assignment *assignment, int device_id, int *out);

// `freedoms` are those of replica_groups_check.
cot_status assignment_check_groups(const cot_assignment *assignment, const cot_replica_groups *groups,
                                   unsigned freedoms);

// One device's group. The caller provides the lists, with room for every device.
typedef struct {
  int *flattened_ids;
  int *device_ids;  // may be the same list
  size_t count;
  int rank;
} device_group;

void assignment_find_group(const cot_assignment *assignment, const cot_replica_groups *groups,
                           int flattened_id, device_group *out);

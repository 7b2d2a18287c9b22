#include "program/assignment.h"

#include <coterie/comm.h>

#include "base/options.h"
#include "bootstrap/rank_set.h"

cot_status assignment_read(const cot_assignment *given, cot_assignment *out) {
  TRY(options_read(given, "cot_assignment", SIZE_THROUGH(cot_assignment, device_ids), out, sizeof *out));
  if (out->replica_count < 0 || out->partition_count < 0) {
    return FAIL(COT_INVALID_ARGUMENT, "there cannot be %d replicas of %d partitions", out->replica_count,
                out->partition_count);
  }
  if (!out->replica_count) out->replica_count = 1;
  if (!out->partition_count) out->partition_count = 1;
  if (out->replica_count > MOST_RANKS / out->partition_count) {
    return FAIL(COT_UNSUPPORTED, "%d replicas of %d partitions are over the limit of %d devices",
                out->replica_count, out->partition_count, MOST_RANKS);
  }
  for (int i = 0; out->device_ids && i < device_grid_size(assignment_grid(out)); i++) {
    int id = out->device_ids[i];
    if (id < 0) return FAIL(COT_INVALID_ARGUMENT, "device_ids lists %d, which is no device id", id);
    for (int earlier = 0; earlier < i; earlier++) {
      if (out->device_ids[earlier] == id) return FAIL(COT_INVALID_ARGUMENT, "device_ids lists %d twice", id);
    }
  }
  return COT_OK;
}

cot_status assignment_read_groups(const cot_replica_groups *given, cot_replica_groups *out) {
  TRY(options_read(given, "cot_replica_groups", SIZE_THROUGH(cot_replica_groups, ids), out, sizeof *out));
  if ((unsigned)out->mode > COT_FLATTENED_ID)
    return FAIL(COT_INVALID_ARGUMENT, "%d is no cot_group_mode", out->mode);
  if (!out->count) return COT_OK;
  if (!out->starts || !out->ids) return FAIL(COT_INVALID_ARGUMENT, "a list of the groups is NULL");
  for (size_t group = 0; group < out->count; group++) {
    if (out->starts[0] || out->starts[group + 1] < out->starts[group])
      return FAIL(COT_INVALID_ARGUMENT, "the starts of the groups must rise from 0");
  }
  return COT_OK;
}

cot_status assignment_locate(const cot_assignment *assignment, int device_id, int *out) {
  for (*out = 0; *out < device_grid_size(assignment_grid(assignment)); ++*out) {
    if (assignment_device_id(assignment, *out) == device_id) return COT_OK;
  }
  return FAIL(COT_INVALID_ARGUMENT, "device %d is not in the assignment", device_id);
}

static replica_groups lists_of(const cot_replica_groups *groups) {
  return (replica_groups){groups->count, groups->starts, groups->ids};
}

cot_status assignment_check_groups(const cot_assignment *assignment, const cot_replica_groups *groups,
                                   unsigned freedoms) {
  replica_groups lists = lists_of(groups);
  return replica_groups_check(&lists, groups->mode, assignment_grid(assignment), freedoms);
}

void assignment_find_group(const cot_assignment *assignment, const cot_replica_groups *groups,
                           int flattened_id, device_group *out) {
  replica_groups lists = lists_of(groups);
  out->count = (size_t)replica_groups_members(&lists, groups->mode, assignment_grid(assignment), flattened_id,
                                              out->flattened_ids);
  out->rank = COT_NO_RANK;
  for (size_t rank = 0; rank < out->count; rank++) {
    if (out->flattened_ids[rank] == flattened_id) out->rank = (int)rank;
    out->device_ids[rank] = assignment_device_id(assignment, out->flattened_ids[rank]);
  }
}

cot_status cot_replica_groups_resolve(const cot_replica_groups *groups, const cot_assignment *assignment,
                                      int device_id, int *members, size_t *count, int *rank) {
  if (count) *count = 0;
  if (rank) *rank = COT_NO_RANK;
  if (!members || !count || !rank) return FAIL(COT_INVALID_ARGUMENT, "members, count or rank is NULL");
  cot_assignment devices;
  cot_replica_groups lists;
  int flattened_id;
  TRY(assignment_read(assignment, &devices));
  TRY(assignment_read_groups(groups, &lists));
  TRY(assignment_check_groups(&devices, &lists, GROUPS_MAY_BE_UNEVEN | GROUPS_MAY_OMIT_IDS));
  TRY(assignment_locate(&devices, device_id, &flattened_id));
  device_group found = {.flattened_ids = members, .device_ids = members};
  assignment_find_group(&devices, &lists, flattened_id, &found);
  *count = found.count;
  *rank = found.rank;
  return COT_OK;
}

#include "program/replica_groups.h"

#include <errno.h>
#include <stdlib.h>

cot_status group_mode_choose(bool has_channel_id, global_ids use_global_ids, cot_group_mode *out) {
  static const cot_group_mode with_channel[] = {
      [GLOBAL_IDS_NO_ATTRIBUTE] = COT_CROSS_PARTITION,
      [GLOBAL_IDS_FALSE] = COT_CROSS_REPLICA_AND_PARTITION,
      [GLOBAL_IDS_TRUE] = COT_FLATTENED_ID,
  };
  *out = has_channel_id ? with_channel[use_global_ids] : COT_CROSS_REPLICA;
  if (has_channel_id || use_global_ids != GLOBAL_IDS_TRUE) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "use_global_device_ids=true needs a channel_id");
}

const char *group_mode_id_name(cot_group_mode mode) {
  return mode == COT_FLATTENED_ID ? "device" : mode == COT_CROSS_PARTITION ? "partition" : "replica";
}

int group_mode_id_count(cot_group_mode mode, device_grid grid) {
  if (mode == COT_FLATTENED_ID) return device_grid_size(grid);
  return mode == COT_CROSS_PARTITION ? grid.partition_count : grid.replica_count;
}

// The id by which groups and pairs name `device`.
static int own_id(cot_group_mode mode, device_grid grid, int device) {
  if (mode == COT_FLATTENED_ID) return device;
  return mode == COT_CROSS_PARTITION ? device % grid.partition_count : device / grid.partition_count;
}

int group_mode_devices_per_id(cot_group_mode mode, device_grid grid) {
  return mode == COT_CROSS_REPLICA_AND_PARTITION ? grid.partition_count : 1;
}

// The first device that `id` names, as `device` sees it.
static int first_device(cot_group_mode mode, device_grid grid, int device, int id) {
  int partition = device % grid.partition_count;
  switch (mode) {
    case COT_CROSS_REPLICA:
      return id * grid.partition_count + partition;
    case COT_CROSS_PARTITION:
      return device - partition + id;
    case COT_CROSS_REPLICA_AND_PARTITION:
      return id * grid.partition_count;
    default:
      return id;
  }
}

cot_status group_mode_check_id(cot_group_mode mode, int id_count, int id) {
  static const char *const reasons[] = {
      [COT_CROSS_REPLICA] = "without a channel_id the ids are replicas",
      [COT_CROSS_PARTITION] = "with a channel_id the ids are partitions",
      [COT_CROSS_REPLICA_AND_PARTITION] = "without use_global_device_ids the ids are replicas",
      [COT_FLATTENED_ID] = "with use_global_device_ids the ids are devices",
  };
  const char *name = group_mode_id_name(mode);
  if (id < 0) return FAIL(COT_INVALID_ARGUMENT, "the %s id %d is negative", name, id);
  if (id < id_count) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "%s %d does not exist: %s, and there %s only %d", name, id, reasons[mode],
              id_count == 1 ? "is" : "are", id_count);
}

// `homes[id]` is one more than the group that holds the id, and starts as 0.
static cot_status check_members(const replica_groups *groups, cot_group_mode mode, int id_count,
                                unsigned freedoms, size_t *homes) {
  const char *name = group_mode_id_name(mode);
  for (size_t group = 0; group < groups->count; group++) {
    if (groups->starts[group] == groups->starts[group + 1]) {
      return FAIL(COT_INVALID_ARGUMENT, "replica group %zu has no members", group);
    }
    for (size_t i = groups->starts[group]; i < groups->starts[group + 1]; i++) {
      int id = groups->ids[i];
      TRY(group_mode_check_id(mode, id_count, id));
      if (homes[id] == group + 1) return FAIL(COT_INVALID_ARGUMENT, "a group lists %s %d twice", name, id);
      if (homes[id]) return FAIL(COT_INVALID_ARGUMENT, "%s %d is in two groups", name, id);
      homes[id] = group + 1;
    }
  }
  for (int id = 0; id < id_count && !(freedoms & GROUPS_MAY_OMIT_IDS); id++) {
    if (!homes[id]) return FAIL(COT_INVALID_ARGUMENT, "%s %d of %d is in no group", name, id, id_count);
  }
  return COT_OK;
}

cot_status replica_groups_check(const replica_groups *groups, cot_group_mode mode, device_grid grid,
                                unsigned freedoms) {
  if (!groups->count) {
    if (mode != COT_FLATTENED_ID) return COT_OK;
    return FAIL(COT_INVALID_ARGUMENT,
                "use_global_device_ids=true needs replica groups that list the devices");
  }
  int id_count = group_mode_id_count(mode, grid);
  size_t *homes = calloc((size_t)id_count, sizeof *homes);
  if (!homes) return FAIL_ERRNO(ENOMEM, "check the replica groups");
  cot_status status = check_members(groups, mode, id_count, freedoms, homes);
  free(homes);
  TRY(status);
  size_t first_size = groups->starts[1] - groups->starts[0];
  for (size_t group = 1; group < groups->count && !(freedoms & GROUPS_MAY_BE_UNEVEN); group++) {
    size_t size = groups->starts[group + 1] - groups->starts[group];
    if (size == first_size) continue;
    return FAIL(COT_INVALID_ARGUMENT, "the groups must have one size, but have %zu and %zu members",
                first_size, size);
  }
  return COT_OK;
}

// Narrows `first` and `end` to the group that holds `id`.
static bool find_group(const replica_groups *groups, int id, size_t *first, size_t *end) {
  for (size_t group = 0; group < groups->count; group++) {
    *first = groups->starts[group];
    *end = groups->starts[group + 1];
    for (size_t i = *first; i < *end; i++) {
      if (groups->ids[i] == id) return true;
    }
  }
  return false;
}

int replica_groups_members(const replica_groups *groups, cot_group_mode mode, device_grid grid, int device,
                           int *members) {
  size_t first = 0, end = (size_t)group_mode_id_count(mode, grid);
  if (groups->count && !find_group(groups, own_id(mode, grid, device), &first, &end)) return 0;
  int count = 0;
  for (size_t i = first; i < end; i++) {
    int member = first_device(mode, grid, device, groups->count ? groups->ids[i] : (int)i);
    for (int j = 0; j < group_mode_devices_per_id(mode, grid); j++) members[count++] = member + j;
  }
  return count;
}

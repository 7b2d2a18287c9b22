// Which devices meet in a collective, and in what order. A device is replica * partition_count + partition.
#pragma once

#include <coterie/replica_groups.h>

#include "base/status.h"

typedef struct {
  int replica_count;
  int partition_count;
} device_grid;

// Only all-reduce, all-gather and reduce-scatter have use_global_device_ids, and there it defaults to false.
typedef enum { GLOBAL_IDS_NO_ATTRIBUTE, GLOBAL_IDS_FALSE, GLOBAL_IDS_TRUE } global_ids;

// Group g is ids[starts[g]] up to ids[starts[g + 1]]. No groups stand for one ascending group of all ids.
typedef struct {
  size_t count;
  const size_t *starts;
  const int *ids;
} replica_groups;

enum {
  GROUPS_MAY_BE_UNEVEN = 1,  // all-reduce and broadcast
  GROUPS_MAY_OMIT_IDS = 2,   // broadcast
};

static inline int device_grid_size(device_grid grid) { return grid.replica_count * grid.partition_count; }

cot_status group_mode_choose(bool has_channel_id, global_ids use_global_ids, cot_group_mode *out);

// "replica", "partition" or "device".
const char *group_mode_id_name(cot_group_mode mode);
int group_mode_id_count(cot_group_mode mode, device_grid grid);
// The devices that one id brings to a group.
int group_mode_devices_per_id(cot_group_mode mode, device_grid grid);

// Refuses an id that is not one of `id_count`.
cot_status group_mode_check_id(cot_group_mode mode, int id_count, int id);

// Groups are not empty, have one size and hold every id once, but for the GROUPS_MAY_* bits in `freedoms`.
cot_status replica_groups_check(const replica_groups *groups, cot_group_mode mode, device_grid grid,
                                unsigned freedoms);

// Writes the devices of `device`'s group in rank order and returns their number, or 0 if it is in no group.
// The groups have passed the check, and `members` has room for every device of the grid.
int replica_groups_members(const replica_groups *groups, cot_group_mode mode, device_grid grid, int device,
                           int *members);

// Device assignments and replica groups, as in XLA: which devices meet in a collective, and in what order.
#ifndef COTERIE_REPLICA_GROUPS_H
#define COTERIE_REPLICA_GROUPS_H

#include <coterie/status.h>

// Where the copies of a program run. Replica r and partition p have the flattened id r * partition_count + p.
// Set `struct_size` to sizeof(cot_assignment). Zero is the default in each field, and NULL is all defaults.
typedef struct {
  size_t struct_size;
  int replica_count;      // default: 1
  int partition_count;    // default: 1
  const int *device_ids;  // for each flattened id, a number of its own, 0 or more; default: the flattened id
} cot_assignment;

// What the ids in groups and pairs name, and so whom the device of replica r and partition p meets.
typedef enum {
  COT_CROSS_REPLICA = 0,                // replicas: partition p of each one in r's group
  COT_CROSS_PARTITION = 1,              // partitions: each one in p's group, of replica r
  COT_CROSS_REPLICA_AND_PARTITION = 2,  // replicas: all the partitions of each one in r's group
  COT_FLATTENED_ID = 3,                 // flattened ids: those in its own group
} cot_group_mode;

// Groups are never sorted: a rank is a place in the list. They may differ in size, but none is empty and no
// id is in two. Set `struct_size` to sizeof(cot_replica_groups). Zero is the default in every field, and NULL
// is all defaults.
typedef struct {
  size_t struct_size;
  cot_group_mode mode;
  size_t count;          // default, except for COT_FLATTENED_ID: one group of all ids, ascending
  const size_t *starts;  // count + 1 places in `ids`, from 0: group g is from starts[g] up to starts[g + 1]
  const int *ids;
} cot_replica_groups;

// Stores the device ids of the group of `device_id` in `members`, which has room for all the assignment's
// devices, in rank order, with their number and the device's own rank. A device in no group gets 0 and
// COT_NO_RANK. Arguments are borrowed for the call. Never blocks; any thread.
COT_API cot_status cot_replica_groups_resolve(const cot_replica_groups *groups,
                                              const cot_assignment *assignment, int device_id, int *members,
                                              size_t *count, int *rank);

#endif

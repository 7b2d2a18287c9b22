// Which process has each of the job's devices. The table changes only while no call is running.
#pragma once

#include "call.h"

typedef struct {
  int id, process;
} job_device;

// Copies the devices of all processes, in place of any earlier ones.
cot_status devices_set(const job_device *devices, size_t count);
void devices_clear(void);

// A device's place in the table, which is below the count that was set; or -1.
ptrdiff_t devices_index(int id);

// The process that has a device, or COT_NO_RANK.
int devices_process(int id);

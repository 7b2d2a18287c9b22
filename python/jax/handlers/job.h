// This process's part in a JAX job: its devices' queues, their communicators, and the failure that ended it.
#pragma once

#include "devices.h"

// A blocking collective on `processes`, which is borrowed for the call. `devices` are those of all processes,
// and are copied. On several hosts new groups meet through `store`; it may be NULL for one process.
// A job that is still running is stopped first.
cot_status job_start(cot_comm *processes, const job_device *devices, size_t device_count, cot_store *store);

// Leaves every group, so that peers who wait for this process are told. Calls in progress are cancelled.
void job_stop(void);

// Runs `function` once the device's whole group has come to the same instruction. The first failure ends the
// job. Any thread.
cot_status job_run(call_function *function, const device_call *asked);

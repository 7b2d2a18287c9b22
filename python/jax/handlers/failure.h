// The failure that ends a job. Once a call has failed, the devices' programs are out of step, so all other
// calls are cancelled; each of those then reports the cause, also in other processes.
#pragma once

#include <pthread.h>

#include "call.h"

enum { FAILURE_CHARS = 1000 };

typedef struct {
  cot_cancel *cancel;  // of every communicator but the next
  cot_comm *notices;   // a rank for each process, or NULL if there is one
  int process;

  pthread_mutex_t lock;
  cot_status status;
  char message[FAILURE_CHARS], heard[FAILURE_CHARS];
} job_failure;

// Given a call's status, with its message in cot_last_error, gives the job's in the same way. Any thread.
cot_status failure_report(job_failure *self, const device_call *asked, cot_status status);

// The library's messages count ranks within the call's group, but to a user a rank is a process. Where the
// two differ and the group has failed, this puts the process at fault and the group's members before the
// message in cot_last_error. `comm` is NULL if the group could not be made. Returns `status`.
cot_status failure_name_processes(const device_call *asked, cot_comm *comm, cot_status status);

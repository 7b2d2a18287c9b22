// What a stream holds, for stream.c and stream_events.c alone.
#pragma once

#include "device/device.h"
#include "device/stream.h"
#include "device/task_queue.h"

struct cot_stream {
  cot_device *device;
  unsigned generation;
  pthread_t thread;
  atomic_size_t references;  // the caller's and the thread's: either may be the last to let go
  atomic_bool closing;
  task_queue queue;
  failure sticky;      // written once, by whoever runs the tasks
  atomic_bool failed;  // then others may read it

  // On a device with queues, tasks only launch their work on `native`. What must follow that work, such as
  // completing an event, is done by a second stream, on the host.
  cot_stream *completions;
  void *native;
  bool wrapped;  // `native` is the caller's, so tasks run on the caller's thread, under `turn`
  pthread_mutex_t turn;
  bool stuck;  // of `completions`: the device never finished what was launched before a failure
};

// The stream whose task this thread is running, or NULL.
extern _Thread_local cot_stream *stream_running;

// COT_OK if `stream` is not NULL and belongs to this process.
cot_status stream_check(const cot_stream *stream);

// For whoever runs the tasks. One keeps `status` and this thread's message, unless the stream has failed
// already; the other returns the failure, or NULL.
COLD void stream_stick(cot_stream *stream, cot_status status);
const failure *stream_failure(cot_stream *stream);

// Seeing a graph's replays, which Coterie does not launch. Around each captured collective the graph also
// gets two writes to pinned memory, which the watchdog reads.
#pragma once

#include "backends/gpu/endpoint.h"

typedef struct replay_flags replay_flags;
typedef _Atomic(struct replay_page *) replay_pages;  // starts as NULL

// These go round the launch of a captured collective, one call at a time. The first may allocate.
cot_status replays_begin(replay_pages *pages, cot_device *device, cu_stream queue, replay_flags **out);
cot_status replays_end(replay_flags *flags, cu_stream queue);

// Whether some collective is running, and none has begun since the last time that this was asked. For one
// thread, beside the two above; never blocks.
bool replays_stalled(replay_pages *pages);

// Once the graphs and the watchdog have finished with them. Never blocks.
void replays_free(replay_pages *pages, cot_device *device);

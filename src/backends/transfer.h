// The descriptors of sends, receives and one-sided access.
#pragma once

#include <coterie/one_sided.h>
#include <math.h>

#include "base/event.h"
#include "base/text.h"

typedef struct transfer_batch transfer_batch;

typedef struct transfer {
  char *buffer;
  size_t count;
  size_t bytes;
  cot_dtype dtype;
  cot_direction direction;
  int peer;  // COT_ANY_RANK until such a receive is matched
  int tag;
  int *sender;

  // The backend's, from start to completion.
  transfer_batch *batch;
  struct transfer *next;
  size_t moved;
  uint32_t ticket;
  uint8_t stage;
} transfer;

// Transfers that start together and complete together.
struct transfer_batch {
  transfer *transfers;
  size_t count;
  cot_event *event;  // the backend completes it; NULL if the caller blocks instead

  atomic_bool done;  // false until the backend sets it

  // The backend's, from start to completion.
  transfer_batch *next, *previous;
  size_t unfinished;
  bool failed;
  uint64_t progress;  // this and the next two are for transfer_batch_stalled
  double looked_at;
  double stalled_seconds;
};

// Notes the batch's `progress` at the time `now`, and returns for how long that has stood still.
static inline double transfer_batch_stalled(transfer_batch *batch, uint64_t progress, double now) {
  bool moved = progress != batch->progress || batch->looked_at == 0;
  // A longer gap than a second means that this process was stopped too.
  batch->stalled_seconds = moved ? 0 : batch->stalled_seconds + fmin(now - batch->looked_at, 1);
  batch->progress = progress;
  batch->looked_at = now;
  return batch->stalled_seconds;
}

// Appends words such as "send(f32[8], tag 0)".
static inline void transfer_describe(const transfer *which, text *out) {
  text_append(out, "%s(%s[%zu], tag %d)", which->direction == COT_SEND ? "send" : "recv",
              cot_dtype_name(which->dtype), which->count, which->tag);
}

typedef enum { ACCESS_PUT, ACCESS_GET, ACCESS_WAIT, ACCESS_QUIET } access_kind;

// One one-sided call. A bare signal is a put of no bytes.
typedef struct {
  access_kind kind;
  int peer;
  const char *src;
  char *dst;
  size_t bytes;
  uint64_t *signal;  // or NULL
  uint64_t value;
  cot_signal_op op;
  cot_comparison comparison;
  cot_stream *stream;  // as in a collective
} remote_access;

// Whether a wait is over, now that its signal holds `now`.
static inline bool access_satisfied(const remote_access *wait, uint64_t now) {
  // For each comparison, whether it holds below, at and above the value.
  static const bool holds[][3] = {
      [COT_EQ] = {false, true, false}, [COT_NE] = {true, false, true},  [COT_LT] = {true, false, false},
      [COT_LE] = {true, true, false},  [COT_GT] = {false, false, true}, [COT_GE] = {false, true, true}};
  return holds[wait->comparison][(now >= wait->value) + (now > wait->value)];
}

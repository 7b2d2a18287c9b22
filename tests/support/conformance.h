// The conformance suite's unit: one collective, made from a seed,
// run on any backend and checked against a model.
#pragma once

#include "base/call.h"
#include "support/job.h"

// Sends, receives and one-sided access are tried by building a collective out of them.
typedef enum {
  BY_COLLECTIVE,
  BY_TRANSFERS,  // for a ragged all-to-all
  BY_PUTS,       // this and the next: for an all-to-all, where the site's memory is the communicator's own
  BY_GETS,
} trial_means;

typedef struct {
  uint64_t seed;  // decides the data, the permute pairs, the ragged splits and each rank's kind of memory
  operation op;
  cot_dtype dtype;
  cot_reduction reduction;
  int root;
  size_t count;
  trial_means means;
  bool for_gpu;  // keeps to values on which the GPU libraries agree with the host
} trial;

// What one rank brings to its trials.
typedef struct {
  cot_comm *comm;
  cot_stream *stream;  // or NULL; if there is one, some trials use it
  char *symmetric;     // or NULL; if there is some, some buffers lie in it
  size_t symmetric_bytes;
  cot_device *gpu;      // or NULL; if there is one, the symmetric memory and most other buffers are on it
  int64_t *call_began;  // or NULL; gets the clock's time once the model is done and the call begins
} trial_site;

// All ranks that give the same arguments get the same trial. No rank's buffer is much over `most_bytes`.
trial trial_draw(uint64_t seed, int size, size_t most_bytes);

// Copies host memory to the GPU's, or back, and waits.
void gpu_write(cot_device *gpu, void *dst, const void *src, size_t bytes);
void gpu_read(cot_device *gpu, void *dst, const void *src, size_t bytes);

// Returns the call's status. Ends the rank if a guard byte has changed,
// or if COT_OK came with a wrong result.
cot_status trial_run(const trial_site *site, const trial *test);

// Reading peers' inputs where they lie, which saves the copy into staging.
//
// Each rank decides for its own input. Only reads cross between ranks, so nothing can write to a buffer once
// its call is over. An algorithm goes: direct_offer, the opening step, direct_resolve, chunks of reading.
#pragma once

#include "backends/shm/step.h"

typedef struct {
  // Set by an algorithm that leaves the input whole, and takes no steps unless some rank stages.
  bool repeatable;

  // For the algorithm to read.
  bool offered;  // this rank's input is read in place
  bool any;      // some rank's is
  bool all;      // no rank stages, so chunks need no steps
  bool refused;  // some rank cannot reach an input after all: the algorithm returns at once

  bool forbidden;   // this is the second try
  bool votes_late;  // on whether all inputs could be reached
  uint8_t flags;
  int first, end;  // the views that are in use
  size_t chunks;
  mapping *own;  // what this rank's input lies in
} direct_mode;

// Says in the draft slot where `input` is; NULL if peers need nothing from this rank. It is staged unless
// `stable` (this call does not overwrite what peers read) and they can reach it.
void direct_offer(shm_endpoint *shm, direct_mode *mode, const char *input, size_t bytes, bool stable);

// Fills shm->views from the opening step, for ranks `first` up to `end`. May take a step of its own.
cot_status direct_resolve(shm_endpoint *shm, direct_mode *mode, int first, int end);

// Bracket each chunk that may be read in place, without a step between them.
cot_status direct_begin_chunk(shm_endpoint *shm, direct_mode *mode);
void direct_end_chunk(shm_endpoint *shm, const direct_mode *mode);

// Runs `algorithm`, again if it was refused, and returns once no peer needs this rank's input.
typedef cot_status direct_algorithm(shm_endpoint *shm, const collective *call, direct_mode *mode);
cot_status direct_run(shm_endpoint *shm, const collective *call, direct_algorithm *algorithm);

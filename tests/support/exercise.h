// A short run of the conformance suite, for tests that change the ranks' surroundings.
#pragma once

#include "support/conformance.h"

// Requires that many random collectives to work, with ordinary and symmetric memory, and on a stream.
static inline void exercise(cot_comm *comm, uint64_t seed, int trials) {
  enum { MOST_BYTES = 1 << 19 };
  trial_site site = {.comm = comm, .symmetric_bytes = 2 * MOST_BYTES + 4096};
  require_ok(cot_alloc(comm, site.symmetric_bytes, (void **)&site.symmetric));
  require_ok(cot_stream_create(NULL, &site.stream));
  for (int i = 0; i < trials; i++) {
    trial test = trial_draw(random_next(&seed), cot_comm_size(comm), MOST_BYTES);
    // Random sizes are mostly small, and the large ones are those that are read in place.
    if (i % 8 == 0) test = (trial){.seed = seed, .op = OP_ALL_REDUCE, .dtype = COT_S64, .count = 20000};
    require_ok(trial_run(&site, &test));
  }
  cot_stream_destroy(site.stream);
  cot_free(site.symmetric);
}

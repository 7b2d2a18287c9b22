#include "backends/shm/outbound.h"

#include <stdatomic.h>

#include "base/clock.h"

enum { COPIES_BETWEEN_TRIALS = 128 };

// After non-temporal stores the reader has to go to memory, so they must win clearly.
#define STREAMING_HANDICAP 1.8F

static void copy(const kernel_table *kernels, bool streaming, char *dst, const char *src, size_t bytes) {
  if (streaming) {
    kernels->copy_streaming(dst, src, bytes);
  } else {
    kernels->copy(dst, src, bytes);
    atomic_thread_fence(memory_order_seq_cst);
  }
}

void outbound_copy(copy_habit *habit, const kernel_table *kernels, char *dst, const char *src, size_t bytes) {
  uint32_t phase = habit->copies++ % COPIES_BETWEEN_TRIALS;
  if (phase > 1) {
    copy(kernels, habit->streaming, dst, src, bytes);
    return;
  }
  bool streaming = phase == 1;
  int64_t begin = clock_nanoseconds();
  copy(kernels, streaming, dst, src, bytes);
  float cost = (float)(clock_nanoseconds() - begin) / (float)bytes;
  // One slow copy may be a page fault or an interrupt, so costs rise slowly and fall at once.
  float *known = &habit->cost[streaming];
  *known = *known > 0 && cost > 2 * *known ? 2 * *known : cost;
  habit->streaming = habit->cost[1] > 0 && habit->cost[0] > STREAMING_HANDICAP * habit->cost[1];
}

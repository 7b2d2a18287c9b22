#include "backends/nccl/replays.h"

#include <string.h>

// The GPU sets both as the collective begins, and clears the first after it. The watchdog clears the second.
// Graphs may be replayed side by side, so each captured call has its own.
struct replay_flags {
  _Atomic uint8_t running, begun;
};

// In pinned memory.
typedef struct replay_page {
  struct replay_page *older;
  atomic_size_t used;
  replay_flags flags[2040];
} replay_page;

static cot_status launch_write(void *address, unsigned char value, size_t bytes, cu_stream queue) {
  return cuda_check(cuda.cuMemsetD8Async((cu_address)address, value, bytes, queue),
                    "capture a write to pinned memory");
}

cot_status replays_begin(replay_pages *pages, cot_device *device, cu_stream queue, replay_flags **out) {
  replay_page *page = atomic_load(pages);
  if (!page || atomic_load(&page->used) == LENGTH_OF(page->flags)) {
    void *memory;
    TRY(cuda_allocate(device, COT_SPACE_PINNED, sizeof *page, &memory));
    page = memset(memory, 0, sizeof *page);
    page->older = atomic_load(pages);
    atomic_store(pages, page);
  }
  *out = &page->flags[atomic_fetch_add(&page->used, 1)];
  return launch_write(*out, 1, sizeof **out, queue);
}

cot_status replays_end(replay_flags *flags, cu_stream queue) {
  return launch_write(&flags->running, 0, sizeof flags->running, queue);
}

bool replays_stalled(replay_pages *pages) {
  bool running = false, begun = false;
  for (replay_page *page = atomic_load(pages); page; page = page->older) {
    for (replay_flags *each = page->flags, *end = each + atomic_load(&page->used); each < end; each++) {
      running |= atomic_load(&each->running);
      if (!atomic_load(&each->begun)) continue;
      begun = true;
      atomic_store(&each->begun, 0);
    }
  }
  return running && !begun;
}

void replays_free(replay_pages *pages, cot_device *device) {
  for (replay_page *page = atomic_exchange(pages, NULL), *older; page; page = older) {
    older = page->older;
    cuda_free(device, COT_SPACE_PINNED, page);
  }
}

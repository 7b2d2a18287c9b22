#include "backends/shm/tuning.h"

#define KIB ((size_t)1024)

static size_t clamp(size_t value, size_t least, size_t most) {
  return min_size(max_size(value, least), most);
}

static size_t whole_lines(size_t bytes) { return bytes / CACHE_LINE_PAIR * CACHE_LINE_PAIR; }

size_t tuning_row_bytes(int size) { return size == 1 ? 64 * KIB : size <= 16 ? 256 * KIB : 512 * KIB; }

// A step in teams goes from core to core three times in a row, which only many ranks repay. Sizes are
// multiples of eight, since as many cores often share a cache.
int tuning_team_size(int size) {
  return size <= 16 ? 0 : size <= 64 ? 8 : size <= 256 ? 16 : size <= 1024 ? 32 : 64;
}

// The least that any rank has of the last-level cache. Ranks whose CPUs begin in one cache share it.
static size_t level3_share(const host_group *group) {
  uint16_t sharers[CPU_SETSIZE] = {0};
  const member *members = group->table->members;
  for (int rank = 0; rank < group->size; rank++) sharers[members[rank].card.caches.level3_cpu]++;
  size_t least = SIZE_MAX;
  for (int rank = 0; rank < group->size; rank++) {
    const cache_sizes *caches = &members[rank].card.caches;
    least = min_size(least,
                     min_size(caches->level3_bytes, caches->all_level3_bytes / sharers[caches->level3_cpu]));
  }
  return least;
}

int tuning_cpu_share(const host_group *group) {
  enum { WHOLE_CPU = 720720 };  // which most numbers of ranks divide
  const member_info *own = &group->self->card;
  const member *members = group->table->members;
  size_t parts = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (!CPU_ISSET(cpu, &own->cpus)) continue;
    size_t sharers = 1;
    for (int rank = 0; rank < group->size; rank++)
      sharers += rank != group->rank && CPU_ISSET(cpu, &members[rank].card.cpus);
    parts += divide_up(WHOLE_CPU, sharers);
  }
  size_t sharers = 1;
  for (int rank = 0; rank < group->size; rank++)
    sharers += rank != group->rank && members[rank].card.quota.group == own->quota.group;
  return (int)max_size(min_size(parts / WHOLE_CPU, own->quota.millicpus / 1000 / sharers), 1);
}

tuning tuning_for(const host_group *group, bool crowded, int team_size) {
  size_t ranks = (size_t)group->size;
  size_t peers = max_size(ranks - 1, 1);
  size_t level2 = SIZE_MAX;
  for (size_t rank = 0; rank < ranks; rank++)
    level2 = min_size(level2, group->table->members[rank].card.caches.level2_bytes);
  size_t level3 = level3_share(group);

  size_t row = tuning_row_bytes(group->size);
  // Four chunks of staging should leave most of the cache to the caller. Where ranks share cores, a step
  // costs a context switch, and fewer steps matter more than the cache.
  // Chunks under 32 KiB gain nothing, nor does a second chunk in flight.
  size_t chunk = crowded ? row : whole_lines(clamp(level2 / 16, 32 * KIB, row));
  tuning tuned = {
      .team_size = team_size,
      .slot_bytes = team_size ? PACKED_BYTES : SLOT_PAYLOAD_BYTES,
      .row_bytes = row,
      .chunk_bytes = chunk,
      .section_bytes = whole_lines(min_size(max_size(chunk / peers, 16 * KIB), row / peers)),
      // The caller's arrays no longer fit that cache anyway.
      .long_from = level2 / 2,
      .long_chunk_bytes = min_size(2 * chunk, row),
      .prefetch_bytes = 2 * KIB / peers,
      .direct_from = crowded ? 128 * KIB : 16 * KIB,
      .direct_chunk_bytes = 1024 * KIB,
      // Slicing takes one more step, and saves each rank reading all of its peers' inputs.
      .slice_from = team_size ? PACKED_BYTES * ranks : max_size((crowded ? 64 * KIB : 8 * KIB) / ranks, 256),
      .slice_narrow_from = ranks == 2 ? 32 * KIB : SIZE_MAX,
      .slice_narrow_below = level2,
      // Just past the last-level cache, enough still hits for ordinary stores to win.
      .stream_from = level3 / 4 * 7 + 1,
      // Where ranks share cores, a step costs more and times mean little.
      .plan_from = crowded ? 8192 * KIB : 512 * KIB,
      .measures = !crowded,
      // A virtual machine sees all of a cache that it shares with others.
      .try_streaming_from = level3 / 2,
      .bytes_a_thread = 512 * KIB,
  };
  if (ranks <= 2) tuned.slice_from = SIZE_MAX;  // two read as much either way, and only share the arithmetic
  return tuned;
}

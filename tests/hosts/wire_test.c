// The wire and its lanes by themselves, with all ends in one process.
#include "backends/ucx/wire.h"

#include <stdlib.h>

#include "backends/ucx/lane.h"
#include "support/job.h"

static char pattern[FRAME_BYTES + 256];

static void check_frame(void *count, const frame_header *header, const char *data, size_t bytes) {
  require(header->ticket == (*(uint64_t *)count)++ && header->count == bytes);
  require(memcmp(data, pattern + header->ticket % 256, bytes) == 0);
}

static void fill_pattern(void) {
  uint64_t seed = 1;
  for (size_t i = 0; i < sizeof pattern; i++) pattern[i] = (char)random_next(&seed);
}

// Each side acts only when the other has woken it, so a lost wake-up ends the loop early.
static void run_lane(job_rank *self) {
  enum { FRAMES = 600 };
  int ranks = *(const int *)self->argument;
  size_t part_bytes = lane_part_bytes(ranks);
  char *parts[2];
  for (int i = 0; i < 2; i++) parts[i] = memset(aligned_alloc(CACHE_LINE_PAIR, part_bytes), 0, part_bytes);
  lane writer = lane_open(parts, ranks, 0, 1), reader = lane_open(parts, ranks, 1, 0);
  uint64_t seed = (uint64_t)ranks, received = 0;
  frame_header next = {0};
  fill_pattern();
  do {
    lane_fall_asleep(parts[1]);
    while (next.ticket < FRAMES && lane_write(&writer, &next, pattern + next.ticket % 256, next.count)) {
      next.ticket++;
      next.count = random_below(&seed, FRAME_BYTES + 1) >> random_below(&seed, 16);
    }
    lane_fall_asleep(parts[0]);
    require(lane_must_wake(&writer) && !lane_must_wake(&writer));
    while (lane_peek(&reader)) require(lane_read(&reader, check_frame, &received));
  } while (lane_must_wake(&reader));
  require(received == FRAMES);
  for (int i = 0; i < 2; i++) free(parts[i]);
}

static void a_lane_carries_frames_of_any_size_and_wakes_each_side(void **state) {
  (void)state;
  static const int ranks[] = {2, 20, 1024};
  for (size_t i = 0; i < LENGTH_OF(ranks); i++)
    job_run((job){.size = 1, .unjoined = true, .argument = &ranks[i]}, run_lane);
}

// Returns the addresses of the two wires, as wire_learn takes them.
static char *addresses_of(wire *const ends[2], size_t stride) {
  char *all = calloc(2, stride);
  for (size_t i = 0, bytes; i < 2; i++) {
    const void *address = wire_address(ends[i], &bytes);
    require(bytes <= stride);
    memcpy(all + i * stride, address, bytes);
  }
  return all;
}

// The third wire stands for a rank of an earlier job, whose dead peer had the port that the first has now.
static void hear_from_another_job(job_rank *self) {
  enum { STRIDE = 4096 };
  (void)self;
  wire *wires[3];
  uint64_t received = 0;
  for (int i = 0; i < 3; i++) require_ok(wire_open("lo", 2, i > 0, check_frame, &received, &wires[i]));
  for (int i = 0; i < 3; i++) {
    char *addresses = addresses_of((wire *[]){wires[0], wires[i ? i : 1]}, STRIDE);
    addresses[0] = (char)(addresses[0] + (i == 2));  // in the worker's name
    require_ok(wire_learn(wires[i], addresses, STRIDE));
  }
  uint64_t stray = wire_send(wires[2], 0, &(frame_header){.ticket = 99}, NULL, 0);
  while (!wire_sent(wires[2], 0, stray)) {
    for (int i = 0; i < 3; i++) wire_progress(wires[i]);
  }
  wire_send(wires[1], 0, &(frame_header){0}, NULL, 0);
  wire_ask_for_receipts(wires[1]);
  while (wire_draining(wires[1])) {
    for (int i = 0; i < 3; i++) wire_progress(wires[i]);
  }
  require(received == 1);
  for (int i = 0; i < 3; i++) wire_close(wires[i]);
}

static void frames_that_were_meant_for_another_job_are_dropped(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, hear_from_another_job);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_lane_carries_frames_of_any_size_and_wakes_each_side),
                                     cmocka_unit_test(frames_that_were_meant_for_another_job_are_dropped)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

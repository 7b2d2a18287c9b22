// Send, receive and permute thunks, two-sided and one-sided.
#include "program/rig.h"

static const cot_pair ring[] = {
    {.source = 0, .target = 1}, {.source = 1, .target = 2}, {.source = 2, .target = 0}};

// Every device posts its receive before its send, on one stream, and the send is too large to go ahead of it.
static void pass_large_blocks(job_rank *self) {
  enum { COUNT = 100000, TRIPS = 4 };
  rig test = rig_either_way(self);
  int32_t *data = malloc(COUNT * sizeof *data);
  for (int i = 0; i < COUNT; i++) data[i] = 3 * i + self->rank;
  cot_slice own = rig_argument(&test, "s32[100000]", data), other = rig_temporary(&test, "s32[100000]");
  cot_sequence *body = rig_sequence(&test);
  size_t receive =
      add(body, THUNK(COT_THUNK_RECV, TO(other), .pairs = ring, .pair_count = 3, .stream = COT_STREAM_P2P0));
  size_t send =
      add(body, THUNK(COT_THUNK_SEND, FROM(own), .pairs = ring, .pair_count = 3, .stream = COT_STREAM_P2P0));
  add(body, THUNK(COT_THUNK_DONE, .start = receive));
  add(body, THUNK(COT_THUNK_DONE, .start = send));
  add(body, THUNK(COT_THUNK_PERMUTE, FROM(other), TO(own), .pairs = ring, .pair_count = 3));
  add(test.entry, THUNK(COT_THUNK_WHILE, .body = body, .trip_count = TRIPS));
  for (int run = 1; run <= 2; run++) {
    require_ok(rig_run(&test));
    for (int i = 0; i < COUNT; i++) require(data[i] == 3 * i + (self->rank + run * TRIPS) % 3);
  }
  rig_destroy(&test);
  free(data);
}

static void large_blocks_go_round_a_ring(void **state) {
  (void)state;
  on_devices_both_ways(3, pass_large_blocks);
}

static cot_status append_digit(void *context, const cot_thunk_call *call) {
  (void)context;
  int32_t *record = call->destinations[0];
  *record = 10 * *record + *(const int32_t *)call->sources[0];
  return COT_OK;
}

// Device 0 sends in trips 0 and 1, and device 1 receives in trips 2 and 3.
static void validate(job_rank *self) {
  rig test = rig_either_way(self);
  int32_t trip, received, record, untouched;
  cot_slice counter = rig_argument(&test, "s32[]", &trip), inbox = rig_argument(&test, "s32[]", &received);
  cot_slice log = rig_argument(&test, "s32[]", &record), never = rig_argument(&test, "s32[]", &untouched);
  const cot_pair early = {0, 1, 0, 1}, late = {0, 1, 2, 3};
  cot_sequence *body = rig_sequence(&test);
  add(body, THUNK(COT_THUNK_HOST, TO(counter), .function = increment));
  add(body, THUNK(COT_THUNK_SEND, FROM(counter), .pairs = &early, .pair_count = 1,
                  .validation = COT_VALIDATION_NEVER));
  add(body,
      THUNK(COT_THUNK_RECV, TO(never), .pairs = &early, .pair_count = 1, .validation = COT_VALIDATION_NEVER));
  add(body, THUNK(COT_THUNK_SEND, FROM(counter), .pairs = &early, .pair_count = 1,
                  .validation = COT_VALIDATION_BOUNDED));
  add(body, THUNK(COT_THUNK_RECV, TO(inbox), .pairs = &late, .pair_count = 1,
                  .validation = COT_VALIDATION_BOUNDED));
  add(body, THUNK(COT_THUNK_HOST, FROM(inbox), TO(log), .function = append_digit));
  add(test.entry, THUNK(COT_THUNK_WHILE, .body = body, .trip_count = 5));
  for (int run = 0; run < 3; run++) {
    trip = run, received = untouched = 9, record = 0;
    require_ok(rig_run(&test));
    require(self->rank ? record == 99122 + 111 * run && untouched == 9 : record == 0 && untouched == 0);
  }
  rig_destroy(&test);
}

static void validation_counts_afresh_in_each_run(void **state) {
  (void)state;
  on_devices_both_ways(2, validate);
}

// The sender runs far ahead, and the receives are posted and awaited in other orders than the sends.
static void cross_channels(job_rank *self) {
  rig test = rig_either_way(self);
  int32_t counts[2] = {0}, seen[3] = {0};
  cot_slice a = rig_argument(&test, "s32[]", &counts[0]), b = rig_argument(&test, "s32[]", &counts[1]), in[3];
  for (int i = 0; i < 3; i++) in[i] = rig_argument(&test, "s32[]", &seen[i]);
  cot_sequence *body = rig_sequence(&test);
  for (int i = 0; i < 3; i++) {
    add(body, THUNK(COT_THUNK_HOST, TO(i ? b : a), .function = increment, .brief = true));
    add(body, THUNK(COT_THUNK_SEND, FROM(i ? b : a), .pairs = ring, .pair_count = 1, .channel = i > 0));
  }
  size_t starts[3];
  for (int i = 0; i < 3; i++)
    starts[i] = add(body, THUNK(COT_THUNK_RECV, TO(in[i]), .pairs = ring, .pair_count = 1, .channel = i < 2,
                                .stream = COT_STREAM_P2P1));
  for (int i = 3; i--;) add(body, THUNK(COT_THUNK_DONE, .start = starts[i]));
  add(test.entry, THUNK(COT_THUNK_WHILE, .body = body, .trip_count = 1000));
  require_ok(rig_run(&test));
  require(self->rank == 0 || (seen[0] == 1999 && seen[1] == 2000 && seen[2] == 1000));
  rig_destroy(&test);
}

static void messages_match_in_order_on_each_channel(void **state) {
  (void)state;
  on_devices_both_ways(2, cross_channels);
}

static void mistake_the_type(job_rank *self) {
  rig test = rig_either_way(self);
  cot_slice sent = rig_temporary(&test, "s32[4]"), wanted = rig_temporary(&test, "f32[4]");
  add(test.entry, THUNK(COT_THUNK_SEND, FROM(sent), .pairs = ring, .pair_count = 1));
  add(test.entry, THUNK(COT_THUNK_RECV, .name = "floats", TO(wanted), .pairs = ring, .pair_count = 1));
  require_status(rig_run(&test), COT_MISMATCH, "rank 0 sent * f32[4]");
  require(self->rank == 0 || strstr(cot_last_error(), "instruction floats on device 1"));
  rig_destroy(&test);
}

static void never_receive(job_rank *self) {
  rig test = rig_either_way(self);
  cot_slice sent = rig_temporary(&test, "s32[4]");
  add(test.entry, THUNK(COT_THUNK_SEND, FROM(sent), .pairs = ring, .pair_count = 1));
  require_status(rig_run(&test), COT_MISMATCH, "a send was never received");
  rig_destroy(&test);
}

static void sends_that_do_not_match_fail_the_run(void **state) {
  (void)state;
  on_devices_both_ways(2, mistake_the_type);
  on_devices_both_ways(2, never_receive);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(large_blocks_go_round_a_ring),
      cmocka_unit_test(validation_counts_afresh_in_each_run),
      cmocka_unit_test(messages_match_in_order_on_each_channel),
      cmocka_unit_test(sends_that_do_not_match_fail_the_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

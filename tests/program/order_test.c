// What waits for what, and what overlaps. Overlap is shown by thunks that cannot finish unless it happens.
#include <sched.h>

#include "base/text.h"
#include "program/rig.h"

static cot_status meet_the_others(void *self, const cot_thunk_call *call) {
  (void)call;
  job_raise(self, 0);
  job_await(self, 0, 3);
  return COT_OK;
}

static void run_side_by_side(job_rank *self) {
  rig test = rig_create(self);
  cot_slice input = rig_temporary(&test, "s32[]"), whole = rig_temporary(&test, "s32[3]");
  cot_resource_use shared = {0};
  require_ok(cot_program_add_resource(test.program, &shared.resource));
  cot_sequence *inner = rig_sequence(&test);
  for (size_t i = 0; i < 3; i++) {
    add(i ? inner : test.entry,
        THUNK(COT_THUNK_HOST, FROM(input), TO({whole.buffer, 4 * i, input.shape}), .resources = &shared,
              .resource_count = 1, .function = meet_the_others, .context = self));
  }
  add(test.entry, THUNK(COT_THUNK_CALL, .body = inner));
  require_ok(rig_run(&test));
  require(self->board->flags[0] == 3);
  rig_destroy(&test);
}

static void independent_thunks_run_side_by_side(void **state) {
  (void)state;
  on_devices(1, run_side_by_side, NULL);
}

static cot_status wait_at_gate(void *self, const cot_thunk_call *call) {
  if (call->device_id == 1) job_await(self, 0, 2);
  return COT_OK;
}

static cot_status open_gate(void *self, const cot_thunk_call *call) {
  (void)call;
  job_raise(self, 0);
  return COT_OK;
}

// Device 1's stream is held up until both devices have got past their starts, and through a synchronous
// collective among the same devices.
static void overlap(job_rank *self) {
  cot_stream_kind kind = *(const cot_stream_kind *)self->argument;
  rig test = rig_create(self);
  int32_t first = self->rank + 1, second = 10 * first;
  cot_slice a = rig_argument(&test, "s32[]", &first), b = rig_argument(&test, "s32[]", &second);
  size_t gate =
      add(test.entry, THUNK(COT_THUNK_HOST, .function = wait_at_gate, .context = self, .stream = kind));
  size_t start = add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(a), TO(a), .stream = kind));
  add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(b), TO(b)));
  add(test.entry, THUNK(COT_THUNK_HOST, FROM(b), .function = open_gate, .context = self));
  add(test.entry, THUNK(COT_THUNK_DONE, .start = start));
  add(test.entry, THUNK(COT_THUNK_DONE, .start = gate));
  test.options.thread_count = 1;
  require_ok(rig_run(&test));
  require(first == 3 && second == 30);
  rig_destroy(&test);
}

static void starts_overlap_with_the_main_stream(void **state) {
  (void)state;
  for (cot_stream_kind kind = COT_STREAM_COLLECTIVE; kind <= COT_STREAM_MEMCPY_P2P; kind++)
    on_devices(2, overlap, &kind);
}

static cot_status dawdle(void *seed, const cot_thunk_call *call) {
  (void)call;
  uint64_t state = atomic_fetch_add((_Atomic uint64_t *)seed, 1);
  sleep_seconds(1e-5 * (double)random_below(&state, 30));
  return COT_OK;
}

// The operands become ready in another order on each device.
static void launch_in_one_order(job_rank *self) {
  enum { COUNT = 24 };
  rig test = rig_create(self);
  int32_t values[COUNT];
  _Atomic uint64_t seed = 1000 * (uint64_t)self->rank;
  cot_slice all = rig_argument(&test, "s32[24]", values), each = {all.buffer, 0, rig_shape(&test, "s32[]")};
  size_t starts[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    values[i] = (int32_t)i * (self->rank + 1);
    each.offset = i * sizeof(int32_t);
    add(test.entry, THUNK(COT_THUNK_HOST, TO(each), .function = dawdle, .context = &seed));
    starts[i] = add(test.entry,
                    THUNK(COT_THUNK_ALL_REDUCE, FROM(each), TO(each), .stream = (cot_stream_kind)(i % 3)));
  }
  for (size_t i = COUNT; i--;) {
    if (i % 3) add(test.entry, THUNK(COT_THUNK_DONE, .start = starts[i]));
  }
  require_ok(rig_run(&test));
  for (int i = 0; i < COUNT; i++) require(values[i] == 6 * i);
  rig_destroy(&test);
}

static void collectives_launch_in_one_order(void **state) {
  (void)state;
  on_devices(3, launch_in_one_order, NULL);
}

enum { CELLS = 48, RANDOM_THUNKS = 400 };

typedef struct {
  size_t from, from_count, to, to_count;
  uint64_t *counter;  // what a resource stands for, or NULL
  bool counts;
} mixer;

static cot_status mix(void *context, const cot_thunk_call *call) {
  const mixer *step = context;
  uint64_t state = step->counter ? *step->counter : 0, *to = call->destinations[0];
  for (size_t i = 0; i < step->from_count; i++)
    state = random_next(&state) ^ ((const uint64_t *)call->sources[0])[i];
  if (state % 8 == 0) sched_yield();
  for (size_t i = 0; i < step->to_count; i++) to[i] += random_next(&state);
  if (step->counter && step->counts) *step->counter = state;
  return COT_OK;
}

// Some seeds read much and write little, which takes the planner past its limits.
static void run_random_program(job_rank *self, uint64_t seed) {
  rig test = rig_create(self);
  uint64_t cells[CELLS] = {0}, expected[CELLS] = {0}, counter = 0, expected_counter = 0;
  bool reads_much = seed % 2;
  size_t buffer = rig_argument(&test, "u64[48]", cells).buffer, resource;
  require_ok(cot_program_add_resource(test.program, &resource));
  const cot_shape *shapes[CELLS + 1];
  for (size_t count = 0; count <= CELLS; count++) {
    text words = {0};
    text_append(&words, "u64[%zu]", count);
    shapes[count] = rig_shape(&test, words.chars);
  }
  mixer steps[RANDOM_THUNKS];
  cot_sequence *inner = NULL;
  for (mixer *step = steps; step < steps + RANDOM_THUNKS; step++) {
    step->from_count = random_below(&seed, reads_much ? CELLS : 4);
    step->to_count = reads_much ? random_below(&seed, 12) == 0 : random_below(&seed, 4);
    step->from = random_below(&seed, CELLS - step->from_count + 1);
    step->to = random_below(&seed, CELLS - step->to_count + 1);
    bool uses = random_below(&seed, 8) == 0;
    step->counts = random_below(&seed, 2);
    step->counter = uses ? &expected_counter : NULL;
    mix(step, &(cot_thunk_call){.sources = (const void *[]){expected + step->from},
                                .destinations = (void *[]){expected + step->to}});
    step->counter = uses ? &counter : NULL;
    if (!inner && random_below(&seed, 30) == 0) inner = rig_sequence(&test);
    add(inner ? inner : test.entry,
        THUNK(COT_THUNK_HOST, FROM({buffer, 8 * step->from, shapes[step->from_count]}),
              TO({buffer, 8 * step->to, shapes[step->to_count]}),
              .resources = &(cot_resource_use){resource, step->counts}, .resource_count = uses,
              .function = mix, .context = step, .brief = random_below(&seed, 3) == 0));
    if (!inner || (random_below(&seed, 8) && step + 1 < steps + RANDOM_THUNKS)) continue;
    add(test.entry, THUNK(COT_THUNK_CALL, .body = inner));
    inner = NULL;
  }
  require_ok(rig_run(&test));
  require(memcmp(cells, expected, sizeof cells) == 0 && counter == expected_counter);
  rig_destroy(&test);
}

static void run_random_programs(job_rank *self) {
  for (uint64_t seed = 0; seed < 60; seed++) run_random_program(self, seed);
}

static void a_run_has_the_effect_of_its_thunks_in_order(void **state) {
  (void)state;
  on_devices(1, run_random_programs, NULL);
}

// Two executors share their communicators, so their runs must take turns, queued or not.
static void queue_runs(job_rank *self) {
  rig test = rig_create(self), doubler = rig_create(self);
  int32_t value = 0;
  cot_slice x = rig_argument(&test, "s32[]", &value), y = rig_argument(&doubler, "s32[]", &value);
  add(test.entry, THUNK(COT_THUNK_HOST, TO(x), .function = increment));
  add(doubler.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(y), TO(y)));
  require_ok(rig_start(&test));
  require_ok(cot_program_prepare(doubler.program));
  require_ok(cot_executor_create(doubler.program, test.topology, self->rank, NULL, &doubler.executor));

  cot_promise *promise;
  cot_event *gate, *runs[20];
  require_ok(cot_promise_create(&promise, &gate));
  for (size_t i = 0; i < LENGTH_OF(runs); i++)
    require_ok(cot_executor_run(i % 2 ? doubler.executor : test.executor, test.arguments, 1, i ? NULL : gate,
                                &runs[i]));
  require(!cot_event_wait_for(runs[0], 0.01) && value == 0);
  require_ok(cot_promise_set_ready(promise));
  require_ok(rig_run(&test));
  require(value == 2047);
  for (size_t i = 0; i < LENGTH_OF(runs); i++) {
    require_ok(cot_event_wait(runs[i]));
    cot_event_release(runs[i]);
  }
  cot_promise_destroy(promise);
  cot_event_release(gate);
  rig_destroy(&test);
  rig_destroy(&doubler);
}

static void the_runs_of_a_device_keep_their_order(void **state) {
  (void)state;
  on_devices(2, queue_runs, NULL);
}

static cot_status identify(void *context, const cot_thunk_call *call) {
  (void)context;
  *(int32_t *)call->destinations[0] = 100 * call->device_id + 10 * call->replica + call->partition;
  return COT_OK;
}

static void follow_the_assignment(job_rank *self) {
  rig test = rig_assigned(
      self, &(cot_assignment){.replica_count = 2, .partition_count = 2, .device_ids = (int[]){2, 0, 3, 1}});
  int32_t gathered[2][4], expected[] = {200, 1, 310, 111};
  cot_slice own = rig_temporary(&test, "s32[]"), all = rig_argument(&test, "s32[4]", gathered[0]);
  add(test.entry, THUNK(COT_THUNK_HOST, TO(own), .function = identify));
  add(test.entry, THUNK(COT_THUNK_ALL_GATHER, FROM(own), TO(all),
                        .groups = &(cot_replica_groups){.mode = COT_CROSS_REPLICA_AND_PARTITION}));
  require_ok(rig_run(&test));
  cot_buffer_release(test.arguments[0]);
  require_ok(cot_buffer_wrap(gathered[1], sizeof gathered[1], NULL, NULL, NULL, test.arguments));
  require_ok(rig_run(&test));
  for (int run = 0; run < 2; run++) require(memcmp(gathered[run], expected, sizeof expected) == 0);
  rig_destroy(&test);
}

static void devices_take_their_places_from_the_assignment(void **state) {
  (void)state;
  on_devices(4, follow_the_assignment, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(independent_thunks_run_side_by_side),
      cmocka_unit_test(starts_overlap_with_the_main_stream),
      cmocka_unit_test(collectives_launch_in_one_order),
      cmocka_unit_test(a_run_has_the_effect_of_its_thunks_in_order),
      cmocka_unit_test(the_runs_of_a_device_keep_their_order),
      cmocka_unit_test(devices_take_their_places_from_the_assignment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// A failure reaches every device, whatever it is doing, and says where it began.
#include <signal.h>

#include "program/executor.h"
#include "program/rig.h"

static const cot_replica_groups halves = {
    .count = 2, .starts = (const size_t[]){0, 2, 4}, .ids = (const int[]){0, 1, 2, 3}};

static cot_status break_device_3(void *self, const cot_thunk_call *call) {
  if (call->device_id != 3) return COT_OK;
  job_await(self, 0, 4);
  sleep_seconds(0.01);
  return cot_fail(COT_SYSTEM_ERROR, "the disk is full");
}

static cot_status only_on_device_0(void *context, const cot_thunk_call *call) {
  (void)context;
  *(bool *)call->destinations[0] = call->device_id == 0;
  return COT_OK;
}

// Device 0 is then in an endless loop, device 1 waits for it in a started collective, and device 2 has a
// receive from device 3 pending.
static void fail_in_a_host_thunk(job_rank *self) {
  rig test = rig_either_way(self);
  cot_slice a = rig_temporary(&test, "s32[]"), b = rig_temporary(&test, "s32[]"),
            again = rig_temporary(&test, "pred[]");
  const cot_pair pair = {.source = 3, .target = 2};
  size_t receive = add(
      test.entry, THUNK(COT_THUNK_RECV, TO(b), .pairs = &pair, .pair_count = 1, .stream = COT_STREAM_P2P0));
  add(test.entry, THUNK(COT_THUNK_HOST, .name = "save", TO(a), .function = break_device_3, .context = self));
  cot_sequence *condition = rig_sequence(&test), *body = rig_sequence(&test);
  add(condition, THUNK(COT_THUNK_HOST, TO(again), .function = only_on_device_0));
  add(body, THUNK(COT_THUNK_COPY, FROM(rig_temporary(&test, "s32[]")), TO(a)));
  add(test.entry, THUNK(COT_THUNK_WHILE, FROM(again), .condition = condition, .body = body));
  size_t sum = add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(a), TO(a), .groups = &halves,
                                     .stream = COT_STREAM_COLLECTIVE));
  add(test.entry, THUNK(COT_THUNK_DONE, .start = receive));
  add(test.entry, THUNK(COT_THUNK_DONE, .start = sum));
  require_ok(rig_start(&test));

  cot_event *run;
  require_ok(cot_executor_run(test.executor, NULL, 0, NULL, &run));
  job_raise(self, 0);
  require_status(cot_event_wait(run), COT_SYSTEM_ERROR, "");
  require(strcmp(cot_last_error(), "instruction save on device 3: the disk is full") == 0);
  cot_event_release(run);
  require_status(rig_run(&test), COT_SYSTEM_ERROR, "instruction save on device 3");
  rig_destroy(&test);
}

static void fail_where_nobody_depends_on_it(job_rank *self) {
  rig test = rig_create(self);
  add(test.entry, THUNK(COT_THUNK_HOST, .name = "save", .function = break_device_3, .context = self));
  require_ok(rig_start(&test));
  job_raise(self, 0);
  require_status(rig_run(&test), COT_SYSTEM_ERROR, "instruction save on device 3: the disk is full");
  rig_destroy(&test);
}

static cot_status quote_a_program(void *context, const cot_thunk_call *call) {
  (void)context;
  return call->device_id == 1 ? cot_fail(COT_SYSTEM_ERROR, "instruction set not found") : COT_OK;
}

static void fail_in_the_executors_words(job_rank *self) {
  rig test = rig_create(self);
  add(test.entry, THUNK(COT_THUNK_HOST, .name = "load", .function = quote_a_program));
  require_ok(rig_start(&test));
  job_raise(self, 0);
  job_await(self, 0, self->size);
  require_status(rig_run(&test), COT_SYSTEM_ERROR, "");
  require(strcmp(cot_last_error(), "instruction load on device 1: instruction set not found") == 0);
  rig_destroy(&test);
}

static void an_error_names_its_instruction_on_every_device(void **state) {
  (void)state;
  on_devices_both_ways(4, fail_in_a_host_thunk);
  on_devices(4, fail_where_nobody_depends_on_it, NULL);
  on_devices(2, fail_in_the_executors_words, NULL);
}

static rig summing_in_halves(job_rank *self, int32_t *value) {
  rig test = rig_create(self);
  cot_slice x = rig_argument(&test, "s32[]", value);
  add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, .name = "sum", FROM(x), TO(x), .groups = &halves));
  require_ok(rig_start(&test));
  job_raise(self, 0);
  job_await(self, 0, self->size);
  return test;
}

static void lose_device_3(job_rank *self) {
  int32_t value = 1;
  rig test = summing_in_halves(self, &value);
  if (self->rank == 3) raise(SIGKILL);
  require_status(rig_run(&test), COT_PEER_LOST, "on device *rank");
  rig_destroy(&test);
}

// Device 2 sees the death first, and in a clique in which device 3 is rank 1.
static void blame_device_3(job_rank *self) {
  int32_t value = 1;
  rig test = summing_in_halves(self, &value);
  if (self->rank == 3) raise(SIGKILL);
  if (self->rank != 2) job_await(self, 1, 1);
  require_status(rig_run(&test), COT_PEER_LOST, "");
  job_raise(self, 1);
  cot_failure in_world = {.struct_size = sizeof in_world};
  require_ok(cot_comm_failure(test.executor->world, &in_world));
  require(in_world.rank == (in_world.cause == COT_CAUSE_DIED ? 3 : 2));
  rig_destroy(&test);
}

static void a_death_fails_the_run_on_the_others(void **state) {
  (void)state;
  job_run((job){.size = 4, .unjoined = true, .killable = true}, lose_device_3);
  job_run((job){.size = 4, .unjoined = true, .killable = true}, blame_device_3);
}

static void give_a_short_argument(job_rank *self) {
  int32_t value = 1;
  rig test = summing_in_halves(self, &value);
  if (self->rank == 1) {
    cot_buffer_release(test.arguments[0]);
    require_ok(cot_buffer_wrap(&value, 2, NULL, NULL, NULL, test.arguments));
  }
  require_status(rig_run(&test), COT_INVALID_ARGUMENT,
                 "the program on device 1: argument 0: it has 2 bytes, but the program needs 4");
  rig_destroy(&test);
}

// Device 0's run waits for an event, and that device then either fails the event or gives up.
static void wait_in_vain(job_rank *self) {
  bool destroys = *(const bool *)self->argument;
  int32_t value = 1;
  rig test = summing_in_halves(self, &value);
  cot_promise *promise;
  cot_event *gate, *run;
  require_ok(cot_promise_create(&promise, &gate));
  require_ok(cot_executor_run(test.executor, test.arguments, 1, self->rank ? NULL : gate, &run));
  if (self->rank == 0 && destroys) {
    cot_executor_destroy(test.executor);
    test.executor = NULL;
  } else {
    require_ok(cot_promise_set_error(promise, COT_CANCELLED, "no input"));
  }
  require_status(cot_event_wait(run), COT_CANCELLED,
                 destroys ? "device 0: the executor was destroyed" : "device 0: no input");
  cot_event_release(run);
  cot_event_release(gate);
  cot_promise_destroy(promise);
  rig_destroy(&test);
}

static void a_run_that_cannot_begin_fails_on_every_device(void **state) {
  (void)state;
  on_devices(4, give_a_short_argument, NULL);
  on_devices_both_ways(4, wait_in_vain);
}

// Arguments of up to 3 elements lie anywhere in a short array. All but the first three are only read.
static void place_arguments_at_random(job_rank *self) {
  enum { ARGUMENTS = 12, WRITTEN = 3, ROUNDS = 150 };
  static const char *const shapes[] = {"s32[0]", "s32[1]", "s32[2]", "s32[3]"};
  uint64_t seed = 1;
  int refused = 0;
  for (int round = 0; round < ROUNDS; round++) {
    int32_t memory[64] = {0};
    size_t starts[ARGUMENTS], ends[ARGUMENTS];
    bool clash = false;
    rig test = rig_create(self);
    for (size_t i = 0; i < ARGUMENTS; i++) {
      size_t count = i < WRITTEN ? 1 + random_below(&seed, 3) : random_below(&seed, 4);
      starts[i] = random_below(&seed, LENGTH_OF(memory) - 3);
      ends[i] = starts[i] + count;
      cot_slice slice = rig_argument(&test, shapes[count], memory + starts[i]);
      if (i < WRITTEN) add(test.entry, THUNK(COT_THUNK_HOST, TO(slice), .function = increment));
      for (size_t k = 0; k < min_size(i, WRITTEN); k++)
        clash |= max_size(starts[i], starts[k]) < min_size(ends[i], ends[k]);
    }
    if (clash) {
      require_status(rig_run(&test), COT_INVALID_ARGUMENT, "overlap, and the program writes one of them");
    } else {
      require_ok(rig_run(&test));
    }
    require(memory[starts[0]] == !clash);
    refused += clash;
    rig_destroy(&test);
  }
  require(refused > 10 && refused < ROUNDS - 10);
}

static void only_arguments_that_are_not_written_may_overlap(void **state) {
  (void)state;
  on_devices(1, place_arguments_at_random, NULL);
}

static void describe_different_programs(job_rank *self) {
  rig test = rig_create(self);
  cot_slice x = rig_temporary(&test, "s32[]");
  add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(x), TO(x), .groups = self->rank == 2 ? NULL : &halves));
  require_status(rig_start(&test), COT_MISMATCH, "devices 0 and 2 differ in their programs");
  rig_destroy(&test);
}

static void ask_for_too_much(job_rank *self) {
  rig test = rig_create(self);
  cot_slice x = rig_temporary(&test, "s32[]");
  if (self->rank == 3) rig_temporary(&test, "u8[1000000,1000000000]");
  add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, FROM(x), TO(x), .groups = &halves));
  require_status(rig_start(&test), COT_OUT_OF_MEMORY, "the program on device 3: its buffers need");
  rig_destroy(&test);
}

static void an_executor_is_made_on_every_device_or_on_none(void **state) {
  (void)state;
  on_devices(4, describe_different_programs, NULL);
  on_devices(4, ask_for_too_much, NULL);
}

// The two calls look alike to the communicator; only their rendezvous keys differ.
static void take_different_branches(job_rank *self) {
  rig test = rig_create(self);
  int32_t choice = self->rank;
  cot_slice x = rig_temporary(&test, "s32[]"), selector = rig_argument(&test, "s32[]", &choice);
  cot_sequence *branches[] = {rig_sequence(&test), rig_sequence(&test)};
  for (int i = 0; i < 2; i++) add(branches[i], THUNK(COT_THUNK_ALL_REDUCE, FROM(x), TO(x)));
  add(test.entry, THUNK(COT_THUNK_CONDITIONAL, FROM(selector), .branches = branches, .branch_count = 2));
  require_status(rig_run(&test), COT_MISMATCH, "met in different collectives");
  rig_destroy(&test);
}

static void run_different_executors(job_rank *self) {
  rig test = rig_create(self);
  cot_executor *twin;
  require_ok(rig_start(&test));
  require_ok(cot_executor_create(test.program, test.topology, self->rank, NULL, &twin));
  require_status(cot_executor_run(self->rank ? twin : test.executor, NULL, 0, NULL, NULL), COT_MISMATCH,
                 "different executors");
  cot_executor_destroy(twin);
  rig_destroy(&test);
}

static void devices_that_part_ways_are_found_out(void **state) {
  (void)state;
  on_devices(2, take_different_branches, NULL);
  on_devices(2, run_different_executors, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_error_names_its_instruction_on_every_device),
      cmocka_unit_test(a_death_fails_the_run_on_the_others),
      cmocka_unit_test(a_run_that_cannot_begin_fails_on_every_device),
      cmocka_unit_test(only_arguments_that_are_not_written_may_overlap),
      cmocka_unit_test(an_executor_is_made_on_every_device_or_on_none),
      cmocka_unit_test(devices_that_part_ways_are_found_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Groups, and what a program refuses before anything runs.
#include "program/rig.h"

static void groups_resolve_in_every_mode(void **state) {
  (void)state;
  // Three replicas of two partitions. Device 13 is replica 1, partition 1.
  const cot_assignment devices = {
      .replica_count = 3, .partition_count = 2, .device_ids = (int[]){10, 11, 12, 13, 15, 14}};
  const struct {
    cot_replica_groups groups;
    int members[6];
    size_t count;
    int rank;
  } cases[] = {
      {{.mode = COT_CROSS_REPLICA}, {11, 13, 14}, 3, 1},
      {{0, COT_CROSS_REPLICA, 2, (size_t[]){0, 1, 3}, (int[]){0, 2, 1}}, {14, 13}, 2, 1},
      {{0, COT_CROSS_PARTITION, 1, (size_t[]){0, 2}, (int[]){1, 0}}, {13, 12}, 2, 0},
      {{0, COT_CROSS_REPLICA_AND_PARTITION, 2, (size_t[]){0, 2, 3}, (int[]){2, 1, 0}},
       {15, 14, 12, 13},
       4,
       3},
      {{0, COT_FLATTENED_ID, 2, (size_t[]){0, 2, 6}, (int[]){1, 2, 5, 0, 3, 4}}, {14, 10, 13, 15}, 4, 2},
      {{0, COT_FLATTENED_ID, 1, (size_t[]){0, 2}, (int[]){1, 2}}, {0}, 0, COT_NO_RANK},
  };
  int members[6], rank;
  size_t count;
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    assert_ok(cot_replica_groups_resolve(&cases[i].groups, &devices, 13, members, &count, &rank));
    assert_int_equal(count, cases[i].count);
    assert_int_equal(rank, cases[i].rank);
    assert_memory_equal(members, cases[i].members, count * sizeof(int));
  }
  assert_status(cot_replica_groups_resolve(NULL, &devices, 3, members, &count, &rank), COT_INVALID_ARGUMENT,
                "device 3 is not in the assignment");
  const cot_replica_groups falling = {.count = 2, .starts = (size_t[]){0, 2, 1}, .ids = (int[]){0, 1}};
  assert_status(cot_replica_groups_resolve(&falling, &devices, 13, members, &count, &rank),
                COT_INVALID_ARGUMENT, "must rise from 0");
}

static void bad_assignments_are_refused(void **state) {
  (void)state;
  cot_program *program;
  assert_status(
      cot_program_create(&(cot_assignment){.replica_count = 2, .device_ids = (int[]){4, 4}}, &program),
      COT_INVALID_ARGUMENT, "lists 4 twice");
  assert_status(cot_program_create(&(cot_assignment){.partition_count = -1}, &program), COT_INVALID_ARGUMENT,
                "cannot be");
  assert_status(
      cot_program_create(&(cot_assignment){.replica_count = 65536, .partition_count = 65536}, &program),
      COT_UNSUPPORTED, "over the limit of 2048 devices");
  assert_null(program);
}

#define require_refusal(description, words) \
  require_status(cot_sequence_add(test.entry, description, NULL), COT_INVALID_ARGUMENT, words)

static rig four_replicas(job_rank *self) { return rig_assigned(self, &(cot_assignment){.replica_count = 4}); }

static void refuse_operands(job_rank *self) {
  rig test = four_replicas(self);
  cot_slice a = rig_temporary(&test, "f32[2,3]"), b = rig_temporary(&test, "f32[2,3]{0,1}");
  cot_slice wave = rig_temporary(&test, "c64[2]"), table = rig_temporary(&test, "s32[4]"), constant = a;
  require_ok(cot_program_add_buffer(test.program, COT_BUFFER_CONSTANT, 24, (float[6]){0}, &constant.buffer));
  const cot_shape *pair = rig_shape(&test, "f32[2]"), *tuple = rig_shape(&test, "(f32[])");
  require_refusal(THUNK(COT_THUNK_ALL_REDUCE, .name = "sum", FROM(a), TO(b)),
                  "sum: operand 0 cannot go from f32[2,3]{1,0} to f32[2,3]{0,1}");
  require_refusal(THUNK(COT_THUNK_ALL_GATHER, FROM(a), TO(b)), "all-gather.0: * among 4 ranks");
  require_refusal(THUNK(COT_THUNK_REDUCE_SCATTER, FROM(a), TO(b)), "among 4 ranks");
  require_refusal(THUNK(COT_THUNK_ALL_TO_ALL, FROM(a), TO(a)), "among 4 ranks");
  require_refusal(THUNK(COT_THUNK_ALL_REDUCE, FROM(a, wave), TO(a)), "destination_count is 1, not 2");
  require_refusal(THUNK(COT_THUNK_COPY, FROM(a), TO(constant)), "destination 0: buffer * is a constant");
  require_refusal(THUNK(COT_THUNK_COPY, FROM(a), TO(a)), "overlap");
  require_refusal(THUNK(COT_THUNK_BROADCAST, FROM({a.buffer, 0, pair}), TO({a.buffer, 4, pair})), "overlap");
  require_refusal(THUNK(COT_THUNK_SEND, FROM({a.buffer, 20, pair})), "does not fit the 24 bytes");
  require_refusal(THUNK(COT_THUNK_SEND, FROM({a.buffer, SIZE_MAX - 3, pair})), "does not fit");
  require_refusal(THUNK(COT_THUNK_SEND, FROM({a.buffer, 2, pair})), "not aligned for f32");
  require_refusal(THUNK(COT_THUNK_SEND, FROM({99, 0, pair})), "there is no buffer 99");
  require_refusal(THUNK(COT_THUNK_SEND, FROM({a.buffer, 0, tuple})), "array");
  require_refusal(THUNK(COT_THUNK_RAGGED_ALL_TO_ALL, FROM(a, table, table, table, table), TO(b)),
                  "contiguous rows");
  require_refusal(THUNK(COT_THUNK_RAGGED_ALL_TO_ALL, FROM(constant, table, table, wave, table), TO(a)),
                  "source 3 is c64[2]{0}, not a table");
  cot_status unreducible = cot_reduction_check(COT_C64, COT_MAX);
  require_status(
      cot_sequence_add(test.entry,
                       THUNK(COT_THUNK_ALL_REDUCE, FROM(a, wave), TO(a, wave), .reduction = COT_MAX), NULL),
      unreducible, "c64");
  require(!cot_program_thunk_name(test.program, 0));
  rig_destroy(&test);
}

static void refuse_groups_and_pairs(job_rank *self) {
  rig test = four_replicas(self);
  cot_slice a = rig_temporary(&test, "f32[12]");
  const cot_replica_groups uneven = {.count = 2, .starts = (size_t[]){0, 1, 4}, .ids = (int[]){2, 3, 0, 1}};
  const cot_replica_groups partial = {.count = 1, .starts = (size_t[]){0, 2}, .ids = (int[]){2, 3}};
  require_refusal(THUNK(COT_THUNK_ALL_TO_ALL, FROM(a), TO(a), .groups = &uneven), "one size");
  require_refusal(THUNK(COT_THUNK_ALL_REDUCE, FROM(a), TO(a), .groups = &partial),
                  "replica 0 of 4 is in no group");
  require_refusal(THUNK(COT_THUNK_PERMUTE, FROM(a), TO(a), .groups = &partial), "pairs take no lists");
  const cot_pair pairs[] = {{.source = 0, .target = 1}, {.source = 2, .target = 1}, {.source = 4}};
  require_refusal(THUNK(COT_THUNK_RECV, TO(a), .pairs = pairs, .pair_count = 2),
                  "1 is the target of two pairs");
  require_refusal(THUNK(COT_THUNK_RECV, TO(a), .pairs = pairs + 2, .pair_count = 1), "the ids are 0 to 3");
  require_refusal(THUNK(COT_THUNK_ALL_REDUCE, FROM(a), TO(a), .pairs = pairs, .pair_count = 1),
                  "takes no pairs");
  require_refusal(THUNK(COT_THUNK_RECV, TO(a), .channel = -1), "the channel is -1");
  require_refusal(THUNK((cot_thunk_kind)99, .name = NULL), "99 is no cot_thunk_kind");
  rig_destroy(&test);
}

static void refuse_structure(job_rank *self) {
  rig test = rig_create(self);
  cot_slice count = rig_temporary(&test, "s32[]");
  cot_sequence *body = rig_sequence(&test), *twice[] = {body, body};
  require_refusal(THUNK(COT_THUNK_CALL, .body = test.entry), "already in use");
  require_refusal(THUNK(COT_THUNK_WHILE, FROM(count), .body = body, .condition = rig_sequence(&test)),
                  "not pred[]");
  require_refusal(THUNK(COT_THUNK_CONDITIONAL, FROM(count), .branches = twice, .branch_count = 2),
                  "already in use");
  add(body, THUNK(COT_THUNK_HOST, .name = "lost", TO(count), .function = increment));
  require_status(cot_program_prepare(test.program), COT_INVALID_ARGUMENT, "lost: no thunk runs its sequence");
  for (int depth = 1; depth < COT_PROGRAM_MAX_DEPTH; depth++) {
    cot_sequence *outer = rig_sequence(&test);
    add(outer, THUNK(COT_THUNK_CALL, .body = body));
    require_status(cot_sequence_add(body, THUNK(COT_THUNK_COPY, .name = NULL), NULL), COT_INVALID_ARGUMENT,
                   "already belongs to a thunk");
    body = outer;
  }
  size_t call = add(test.entry, THUNK(COT_THUNK_CALL, .body = body));
  require_refusal(THUNK(COT_THUNK_DONE, .start = call), "is no start");

  size_t start = add(test.entry, THUNK(COT_THUNK_ALL_REDUCE, .name = "sum", FROM(count), TO(count),
                                       .stream = COT_STREAM_COLLECTIVE));
  require_status(cot_program_prepare(test.program), COT_INVALID_ARGUMENT, "sum: the start has no done");
  add(test.entry, THUNK(COT_THUNK_HOST, .name = "early", FROM(count), .function = increment));
  add(test.entry, THUNK(COT_THUNK_DONE, .start = start));
  require_refusal(THUNK(COT_THUNK_DONE, .start = start), "sum already has a done");
  require_status(cot_program_prepare(test.program), COT_INVALID_ARGUMENT,
                 "early: * that sum holds until its done");
  require_status(cot_executor_create(test.program, test.topology, 0, NULL, &test.executor),
                 COT_INVALID_ARGUMENT, "not prepared");
  rig_destroy(&test);
}

static void malformed_thunks_are_refused_by_name(void **state) {
  (void)state;
  on_devices(1, refuse_operands, NULL);
  on_devices(1, refuse_groups_and_pairs, NULL);
  on_devices(1, refuse_structure, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(groups_resolve_in_every_mode),
      cmocka_unit_test(bad_assignments_are_refused),
      cmocka_unit_test(malformed_thunks_are_refused_by_name),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

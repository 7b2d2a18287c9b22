// The spellings of replica groups, and who meets whom in each mode.
#include "hlo/modules.h"

static text all_reduce(const char *counts, const char *attributes) {
  text source = {0};
  text_append(&source,
              "HloModule m, %s e { a = f32[] parameter(0) r = f32[] all-reduce(a), %s,"
              " to_apply={ x = f32[] parameter(0) y = f32[] parameter(1) z = add(x, y) } }",
              counts, attributes);
  return source;
}

static text on_eight(const char *groups) {
  text attribute = {0};
  text_append(&attribute, "replica_groups=%s", groups);
  return all_reduce("replica_count=8", attribute.chars);
}

static void spellings_give_their_ids(void **state) {
  (void)state;
  static const char *const spellings[][2] = {
      {"{{7,0,1},{2},{3,4,6,5}}", "{7,0,1} {2} {3,4,6,5}"},
      {"[2,4]<=[8]", "{0,1,2,3} {4,5,6,7}"},
      {"[2,4]<=[4,2]T(1,0)", "{0,2,4,6} {1,3,5,7}"},
      {"[ 4, 2 ] <= [2,2,2] T (1, 2, 0)", "{0,4} {1,5} {2,6} {3,7}"},
      {"mesh['a'=2,'b'=4] {'b','a'}", "{0,4,1,5,2,6,3,7}"},
      {"mesh['a'=2,'u'=1,'b'=4] {'a','u'}", "{0,4} {1,5} {2,6} {3,7}"},
      {"mesh[a=2,b=4] {}", "{0} {1} {2} {3} {4} {5} {6} {7}"},
      {"mesh['a'=2,'b'=4] {'b':(1)2}", "{0,2} {1,3} {4,6} {5,7}"},
      {"mesh['a'=2,'b'=4] {'b':(2)2,'a'}", "{0,4,1,5} {2,6,3,7}"},
      {"mesh['a'=8] {'a':(4)2,'a':(1)2}", "{0,4,1,5} {2,6,3,7}"},
      {"mesh['a'=2,'b'=4], device_ids=(7,6,5,4,3,2,1,0) {'a'}", "{7,3} {6,2} {5,1} {4,0}"},
      {"mesh['a'=2,'b'=4], device_ids=([4,2]T(1,0)) {'b'}", "{0,2,4,6} {1,3,5,7}"},
  };
  for (size_t i = 0; i < LENGTH_OF(spellings); i++) {
    cot_hlo *module = verified(on_eight(spellings[i][0]).chars);
    assert_string_equal(cot_hlo_collective_at(module, 0)->groups + strlen("replicas "), spellings[i][1]);
    cot_hlo_destroy(module);
  }
}

static void bad_spellings_are_refused(void **state) {
  (void)state;
  static const char *const faults[][2] = {
      {"{0,1}", "expected '{' to open a group"},
      {"{{0,1,999999}}", "over the limit of 131071"},
      {"[8]<=[8]", "expected two numbers"},
      {"[0,4]<=[0]", "under the limit of 1"},
      {"[1024,1024]<=[1048576]", "more ids than the limit"},
      {"[2,4]<=[2,4]T(0,0)", "names dimension 0 twice"},
      {"[2,4]<=[2,4]T(0,2)", "over the limit of 1"},
      {"[2,4]<=[2,4]T(1)", "expected ',' and another dimension"},
      {"[2,2]<=[4]", "replica 4 of 8 is in no group"},
      {"mesh['a'=2,'a'=4] {'a'}", "has an axis 'a' already"},
      {"mesh['a'=2,'b'=4] {'b','b'}", "overlaps"},
      {"mesh['a'=8] {'a':(1)4,'a':(2)2}", "overlaps"},
      {"mesh['a'=8] {'a':(2)3}", "does not divide"},
      {"mesh['a'=8], device_ids=(0,1) {'a'}", "8 devices, but 2 ids"},
      {"mesh['a'=8], device_ids=(0,1,2,3,4,5,6,6) {'a'}", "replica 6 twice"},
  };
  for (size_t i = 0; i < LENGTH_OF(faults); i++) {
    assert_status(parse_and_verify(on_eight(faults[i][0]).chars), COT_INVALID_ARGUMENT, faults[i][1]);
  }
}

static text members_of(const hlo_collective *collective, cot_group_mode mode, int device) {
  int members[6];
  int count = replica_groups_members(&collective->groups->list, mode, collective->grid, device, members);
  text list = {0};
  for (int i = 0; i < count; i++) text_append(&list, "%d", members[i]);
  return list;
}

static void modes_give_the_members_in_rank_order(void **state) {
  (void)state;
  static const struct {
    const char *attributes;
    cot_group_mode mode;
    const char *members;  // for device 4, which is partition 1 of replica 1
  } cases[] = {
      {"replica_groups={}", COT_CROSS_REPLICA, "14"},
      {"replica_groups={{1,0}}", COT_CROSS_REPLICA, "41"},
      {"replica_groups={{1,0}}, channel_id=0", COT_CROSS_REPLICA_AND_PARTITION, "345012"},
      {"replica_groups={{0},{1}}, channel_id=1, use_global_device_ids=false", COT_CROSS_REPLICA_AND_PARTITION,
       "345"},
      {"replica_groups={{1,3},{5,4,0,2}}, channel_id=1, use_global_device_ids=true", COT_FLATTENED_ID,
       "5402"},
  };
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    cot_hlo *module = verified(all_reduce("replica_count=2, num_partitions=3", cases[i].attributes).chars);
    const hlo_collective *collective = module->entry->root->collective;
    assert_int_equal(collective->mode, cases[i].mode);
    assert_string_equal(members_of(collective, collective->mode, 4).chars, cases[i].members);
    assert_int_equal(collective->group_size, strlen(cases[i].members));
    cot_hlo_destroy(module);
  }
  cot_hlo *module = verified(
      "HloModule m, replica_count=2, num_partitions=3 e { a = f32[] parameter(0)"
      " b = f32[] collective-broadcast(a), channel_id=1, replica_groups={{2,1}} }");
  const hlo_collective *broadcast = module->entry->root->collective;
  assert_string_equal(members_of(broadcast, broadcast->mode, 4).chars, "54");
  assert_string_equal(members_of(broadcast, broadcast->mode, 3).chars, "");
  cot_hlo_destroy(module);
}

static void a_count_of_one_is_listed_but_not_run(void **state) {
  (void)state;
  cot_hlo *module = parsed(all_reduce("is_scheduled=true", "replica_groups={{0,1},{2,3}}").chars);
  assert_int_equal(cot_hlo_collective_at(module, 0)->group_size, 2);
  assert_status(cot_hlo_verify(module), COT_INVALID_ARGUMENT,
                "needs 4 replicas, but the module has replica_count=1");
  cot_hlo_destroy(module);
  module = parsed("e { a = f32[2] parameter(0) g = f32[6] all-gather(a), dimensions={0} }");
  assert_int_equal(cot_hlo_collective_at(module, 0)->group_size, 3);
  assert_status(cot_hlo_verify(module), COT_INVALID_ARGUMENT, "needs 3 replicas");
  cot_hlo_destroy(module);
  assert_ok(parse_and_verify(all_reduce("num_partitions=2", "replica_groups={{1},{0}}").chars));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spellings_give_their_ids),
      cmocka_unit_test(bad_spellings_are_refused),
      cmocka_unit_test(modes_give_the_members_in_rank_order),
      cmocka_unit_test(a_count_of_one_is_listed_but_not_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

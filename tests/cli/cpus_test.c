// The launcher's shares of CPUs, on machines larger than the one that runs the tests.
#include "launch/cpus.h"
#include "support/test.h"

// Two packages of two cores; CPU n + 4 is the second thread of CPU n.
static const cpu_list machine = {
    8, {{0, 0, 0}, {0, 0, 4}, {0, 1, 1}, {0, 1, 5}, {1, 2, 2}, {1, 2, 6}, {1, 3, 3}, {1, 3, 7}}};

static unsigned share(int rank, int size) {
  cpu_set_t set;
  assert_true(cpus_share(&machine, rank, size, &set));
  unsigned mask = 0;
  for (int number = 0; number < machine.count; number++) mask |= (CPU_ISSET(number, &set) != 0) << number;
  return mask;
}

static void ranks_get_whole_cores_while_there_are_enough(void **state) {
  (void)state;
  assert_int_equal(share(0, 1), 0xff);
  assert_int_equal(share(0, 2), 0x33);
  assert_int_equal(share(1, 2), 0xcc);
  assert_int_equal(share(1, 3), 0x22);
  for (int rank = 0; rank < 4; rank++) assert_int_equal(share(rank, 4), 0x11 << rank);
}

static void shares_are_disjoint_and_cover_the_machine(void **state) {
  (void)state;
  for (int size = 1; size <= machine.count; size++) {
    unsigned taken = 0;
    for (int rank = 0; rank < size; rank++) {
      assert_int_not_equal(share(rank, size), 0);
      assert_int_equal(share(rank, size) & taken, 0);
      taken |= share(rank, size);
    }
    assert_int_equal(taken, 0xff);
  }
}

static void too_many_ranks_get_no_share(void **state) {
  (void)state;
  cpu_set_t set;
  assert_false(cpus_share(&machine, 0, machine.count + 1, &set));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ranks_get_whole_cores_while_there_are_enough),
      cmocka_unit_test(shares_are_disjoint_and_cover_the_machine),
      cmocka_unit_test(too_many_ranks_get_no_share),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

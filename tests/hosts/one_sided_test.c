// Puts and signals keep their rules on the network, and between neighbours in a job that has one.
#include "hosts/elsewhere.h"

#include "comm/one_sided_test.c"  // NOLINT(bugprone-suspicious-include)
#undef main

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(whoever_sees_the_signal_sees_the_data),
      cmocka_unit_test(additions_are_atomic),
      cmocka_unit_test(a_wait_notices_a_dead_peer_but_gets_its_last_signal),
      cmocka_unit_test(destroying_the_communicator_ends_a_queued_wait),
  };
  return run_elsewhere(tests, LENGTH_OF(tests));
}

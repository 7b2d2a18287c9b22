// Sends and receives keep their rules on the network, and between neighbours in a job that has one.
#include "hosts/elsewhere.h"

#include "comm/transfer_test.c"  // NOLINT(bugprone-suspicious-include)
#undef main

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blocking_calls_carry_every_size),
      cmocka_unit_test(messages_match_by_tag_and_then_in_order),
      cmocka_unit_test(any_rank_names_the_sender_and_lasts_until_all_have_left),
      cmocka_unit_test(transfers_progress_without_further_calls),
      cmocka_unit_test(short_sends_complete_before_their_receives_and_outlive_the_sender),
      cmocka_unit_test(a_wrong_size_or_dtype_is_a_mismatch_and_writes_nothing),
      cmocka_unit_test(transfers_start_in_stream_order_without_holding_it),
      cmocka_unit_test(a_receive_times_out_naming_the_sender_and_a_stray_tag),
      cmocka_unit_test(a_killed_peer_fails_what_needs_it),
      cmocka_unit_test(destroying_cancels_transfers_even_from_a_callback),
      cmocka_unit_test(calls_that_do_not_fail_keep_the_last_error),
      cmocka_unit_test(a_short_wait_does_not_last_as_long_as_the_message),
      cmocka_unit_test(another_rank_s_messages_do_not_hide_a_late_one),
      cmocka_unit_test(the_timeout_does_not_run_before_a_transfer_starts),
  };
  return run_elsewhere(tests, LENGTH_OF(tests));
}

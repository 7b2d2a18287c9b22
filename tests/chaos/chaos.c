// `chaos FAULTS SEED [hosts|network]`: runs episodes until that many faults have been survived, and reports.
// With `hosts`, the ranks are spread over pretend hosts, or the namespaces of on_test_network. `network`
// needs those, and breaks the links between them too.
#include "chaos/chaos.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int wanted_faults;
static uint64_t first_seed;
static bool across_hosts, breaks_network;

static int count_faults(const tally *totals) {
  int count = 0;
  for (fault_kind kind = KILL; kind < FAULT_KINDS; kind++) count += totals->faults[kind];
  return count;
}

static void report(const tally *totals, int episodes) {
  printf("Seed %" PRIu64 ": %d faults (%d kills, %d aborts, %d stops) and %ld delays in %d jobs.\n",
         first_seed, count_faults(totals), totals->faults[KILL], totals->faults[ABORT], totals->faults[STOP],
         atomic_load(&totals->delays), episodes);
  if (breaks_network) {
    printf("The rest were %d resets, %d cuts between two hosts, %d partitions and %d slow links.\n",
           totals->faults[RESET], totals->faults[CUT], totals->faults[PARTITION], totals->faults[SLOW_LINK]);
  }
  printf("Ranks checked %ld results, timed out %ld times, shrank %ld times and were left out %ld times.\n",
         atomic_load(&totals->results), atomic_load(&totals->timeouts), atomic_load(&totals->shrinks),
         atomic_load(&totals->exclusions));
  printf("They forked %ld times, and wrote to the survivors' memory after being left out %ld times.\n",
         atomic_load(&totals->forks), atomic_load(&totals->late_writes));
  samples_print_heading();
  samples_print(&totals->detection[KILL], "from a kill to a survivor's error");
  samples_print(&totals->detection[ABORT], "from an abort to a rank's error");
  samples_print(&totals->recovery, "from either to the end of the shrink");
}

static void no_hang_and_no_wrong_value(void **state) {
  (void)state;
  tally *totals = shared_zeros(sizeof *totals);
  episode *plan = shared_zeros(sizeof *plan);
  uint64_t seed = first_seed;
  int episodes = 0;
  for (; count_faults(totals) < wanted_faults; episodes++) {
    int size = 2 + (int)random_below(&seed, MOST_CHAOS_RANKS - 1);
    static const char *const layouts[] = {"ab", "abcdefgh", "abca"};
    const int placements[] = {1, 1, 1, 2, 3, size};
    *plan = (episode){.size = size, .totals = totals, .impatient = episodes % 10 == 2};
    // They are closed after set-up, and UCX's thread could then accept a socket in the place of one.
    const char *transport = getenv("COTERIE_TRANSPORT");
    plan->closed_descriptors = episodes % 4 == 1 && !(transport && strcmp(transport, "ucx") == 0);
    plan->hosts = across_hosts ? layouts[episodes % LENGTH_OF(layouts)] : NULL;
    plan->breaks_network = breaks_network;
    plan->lasting_cut = breaks_network && episodes % 5 == 1;
    assert_int_equal(setenv("COTERIE_HOST_TIMEOUT", plan->lasting_cut ? "1" : "", 1), 0);
    plan->seed = random_next(&seed);
    plan->threads = placements[random_below(&seed, LENGTH_OF(placements))];
    plan->most_faults = (int)min_size(12, (size_t)(wanted_faults - count_faults(totals)));
    for (int rank = 0; rank < size; rank++)
      assert_int_equal(sem_init(&plan->ranks[rank].abort_wanted, true, 0), 0);
    job_run((job){.size = size,
                  .threads = plan->threads,
                  .hosts = plan->hosts,
                  .timeout = 20,
                  .killable = true,
                  .argument = &plan,
                  .meddle = chaos_meddle},
            chaos_rank);
  }
  report(totals, episodes);
  assert_true(atomic_load(&totals->results) > 0);
}

int main(int argc, char **argv) {
  breaks_network = argc == 4 && strcmp(argv[3], "network") == 0 && getenv("TEST_NETWORK");
  across_hosts = breaks_network || (argc == 4 && strcmp(argv[3], "hosts") == 0);
  argc -= across_hosts;
  char *ends[2] = {NULL};
  if (argc == 3) {
    wanted_faults = (int)strtol(argv[1], &ends[0], 10);
    first_seed = strtoull(argv[2], &ends[1], 10);
  }
  if (argc != 3 || wanted_faults < 1 || *ends[0] || *ends[1]) {
    fprintf(stderr, "Usage: chaos FAULTS SEED [hosts]\n       on_test_network chaos FAULTS SEED network\n");
    return 2;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_hang_and_no_wrong_value)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

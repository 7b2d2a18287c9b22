// `coterie run`.
#include <limits.h>
#include <stdlib.h>

#include "commands.h"
#include "launch/job.h"

static const char help[] =
    "Usage: coterie run -n N [--keep-going] [--no-pin] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Starts N ranks of PROGRAM on this host, and ends them all when one fails. Exits with the status of\n"
    "the first failure, or 128 plus the signal that killed that rank.\n"
    "\n"
    "  -n, --ranks N   the number of ranks\n"
    "  --keep-going    let the other ranks go on when one fails\n"
    "  --no-pin        let every rank use every CPU, instead of a share of its own\n";

static int run_main(int argc, char **argv) {
  enum { KEEP_GOING = UCHAR_MAX + 1, NO_PIN };
  static const struct option options[] = {
      {"ranks", required_argument, NULL, 'n'},
      {"keep-going", no_argument, NULL, KEEP_GOING},
      {"no-pin", no_argument, NULL, NO_PIN},
      {0},
  };
  job_plan plan = {.pin = true};
  for (int option; (option = command_option(argc, argv, options)) != -1;) {
    if (option == 'n') plan.size = command_number("-n", optarg, JOB_MOST_RANKS);
    if (option == KEEP_GOING) plan.keep_going = true;
    if (option == NO_PIN) plan.pin = false;
  }
  if (!plan.size) command_misuse("-n is missing: say how many ranks to start, before the program");
  if (optind == argc) command_misuse("the program to run is missing");
  plan.arguments = argv + optind;
  return job_run(&plan);
}

const command run_command = {"run", "start the ranks of a job on this host", help, run_main};

// `coterie hlo`: picks the action.
#include "hlo/hlo.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: coterie hlo list FILE [--tsv]\n"
    "       coterie hlo run FILE [--inputs PATH | --seed N] [--outputs FOLDER] [--one-sided]\n"
    "                            [--device host|cuda] [--backend NAME]\n"
    "       coterie hlo replay FILE [--steps N] [--one-sided]\n"
    "\n"
    "Reads a module in XLA's HLO text, such as a dump of a JAX program.\n"
    "\n"
    "  list    show each collective with its bytes, its groups and how often it runs\n"
    "          --tsv             as tab-separated values, under a header\n"
    "  run     run the module, and print each device's results\n"
    "          --inputs PATH     a file of arrays as text, or a folder of DEVICE_INDEX.npy\n"
    "          --seed N          chooses the inputs that are made up otherwise (default 1)\n"
    "          --outputs FOLDER  write the results there as DEVICE_INDEX.npy instead\n"
    "  replay  run just the collectives, in their order and loops, and time them\n"
    "          --steps N         how many runs to time (default 20)\n"
    "\n"
    "Devices are threads, or are spread over the ranks of `coterie run`. With --one-sided,\n"
    "sends, receives and permutes go by put and signal.\n";

static const struct {
  const char *name;
  int (*main)(int argc, char **argv);
} actions[] = {{"list", hlo_list_main}, {"run", hlo_run_main}, {"replay", hlo_replay_main}};

int hlo_option(int argc, char **argv, const struct option *options, const char **file) {
  for (;;) {
    int option = command_option(argc, argv, options);
    if (option != -1) return option;
    if (optind < argc && *file) command_misuse("unexpected argument '%s'", argv[optind]);
    if (optind < argc) *file = argv[optind++];
    if (optind < argc) continue;
    if (!*file) command_misuse("FILE is missing");
    return -1;
  }
}

int hlo_report(const char *file) {
  const char *message = cot_last_error();
  if (strncmp(message, file, strlen(file)) != 0 || message[strlen(file)] != ':')
    return command_error("%s", message);
  fprintf(stderr, "%s\n", message);
  return EXIT_FAILURE;
}

static int hlo_main(int argc, char **argv) {
  for (size_t i = 0; argc > 1 && i < LENGTH_OF(actions); i++) {
    if (strcmp(argv[1], actions[i].name) == 0) return actions[i].main(argc - 1, argv + 1);
  }
  static const struct option none[] = {{0}};
  command_option(argc, argv, none);
  if (optind == argc) command_misuse("an action is missing");
  command_misuse("unknown action '%s'", argv[optind]);
}

const command hlo_command = {"hlo", "list, run or time the collectives of an XLA module", help, hlo_main};

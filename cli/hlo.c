// `coterie hlo`: picks the action.
#include "hlo.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: coterie hlo list FILE [--tsv]\n"
    "\n"
    "Reads a module in XLA's HLO text, such as a dump of a JAX program.\n"
    "\n"
    "  list    show each collective with its bytes, its groups and how often it runs\n"
    "          --tsv   as tab-separated values, under a header\n";

static const struct {
  const char *name;
  int (*main)(int argc, char **argv);
} actions[] = {{"list", hlo_list_main}};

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

const command hlo_command = {"hlo", "list the collectives of an XLA module", help, hlo_main};

// `coterie info`.
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"

static const char help[] =
    "Usage: coterie info\n"
    "\n"
    "Says which backends, instruction set and copy method this machine gets, and why.\n";

static void print_fact(void *context, const char *topic, const char *choice, const char *reason) {
  (void)context;
  bool explained = reason && *reason;
  printf("%s: %s%s%s%s\n", topic, choice, explained ? " (" : "", explained ? reason : "",
         explained ? ")" : "");
}

static int info_main(int argc, char **argv) {
  command_only_operand(argc, argv, NULL);
  print_fact(NULL, "version", cot_version(), NULL);
  return cot_describe_machine(print_fact, NULL) == COT_OK ? EXIT_SUCCESS
                                                          : command_error("%s", cot_last_error());
}

const command info_command = {"info", "say what this machine gets, and why", help, info_main};

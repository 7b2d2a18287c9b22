// `coterie`: picks the subcommand.
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

static const command *const commands[] = {&run_command,    &bench_command, &info_command,
                                          &status_command, &trace_command, &hlo_command};

static int print_help(void) {
  puts("Usage: coterie COMMAND [ARGUMENT...]\n       coterie --version\n\nCommands:");
  for (size_t i = 0; i < LENGTH_OF(commands); i++)
    printf("  %-8s%s\n", commands[i]->name, commands[i]->summary);
  puts("\n'coterie COMMAND --help' says more.");
  return EXIT_SUCCESS;
}

static int print_version(void) {
  printf("coterie %s\n", cot_version());
  return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv) {
  if (argc < 2) command_misuse("a command is missing");
  if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) return print_help();
  if (strcmp(argv[1], "--version") == 0) return print_version();
  for (size_t i = 0; i < LENGTH_OF(commands); i++) {
    if (strcmp(argv[1], commands[i]->name) == 0) return command_run(commands[i], argc - 1, argv + 1);
  }
  command_misuse("unknown command '%s'", argv[1]);
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) || ferror(stdout)) return command_error("cannot write the output: %m");
  return status;
}

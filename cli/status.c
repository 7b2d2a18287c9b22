// `coterie status`.
#include <coterie/coterie.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"

static const char help[] =
    "Usage: coterie status PID\n"
    "\n"
    "Shows the ranks of a running job, the call that each is in, and who is holding up the rest. PID is a\n"
    "rank or its launcher, and must be yours. The job is not disturbed.\n";

static void print_line(void *context, const char *line) {
  (void)context;
  puts(line);
}

static int status_main(int argc, char **argv) {
  int pid = command_number("PID", command_only_operand(argc, argv, "PID"), INT_MAX);
  return cot_describe_job(pid, print_line, NULL) == COT_OK ? EXIT_SUCCESS
                                                           : command_error("%s", cot_last_error());
}

const command status_command = {"status", "show what a running job is waiting for", help, status_main};

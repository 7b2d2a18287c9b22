// The parts of `coterie hlo`. Each takes the words from its own name on, and returns the exit status.
#pragma once

#include <coterie/coterie.h>

#include "commands.h"

int hlo_list_main(int argc, char **argv);
int hlo_run_main(int argc, char **argv);
int hlo_replay_main(int argc, char **argv);

// For a table of the module's collectives: says so if there are none, and measures two of the columns.
bool hlo_say_if_empty(const cot_hlo *module);
void hlo_column_widths(const cot_hlo *module, int *name_width, int *opcode_width);

// As command_option, but the one operand may stand anywhere among the options, and goes to `*file`, which
// starts as NULL. Exits if it is missing.
int hlo_option(int argc, char **argv, const struct option *options, const char **file);

// Prints cot_last_error, a fault in a file as the bare "FILE:LINE:COLUMN: cause", and returns EXIT_FAILURE.
int hlo_report(const char *file);

// The subcommands of `coterie`, and what they share.
#pragma once

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

enum { EXIT_USAGE = 2 };

typedef struct {
  const char *name;
  const char *summary;
  const char *help;
  int (*main)(int argc, char **argv);  // takes the words from `name` on, and returns the exit status
} command;

extern const command run_command, bench_command, info_command, status_command, trace_command, hlo_command;

// Runs a subcommand, in whose name the functions below then speak.
int command_run(const command *chosen, int argc, char **argv);

// Prints "coterie COMMAND: ..." on stderr, and returns EXIT_FAILURE.
__attribute__((format(printf, 1, 2))) int command_error(const char *format, ...);

// The same with a pointer to `--help`; exits with EXIT_USAGE.
__attribute__((format(printf, 1, 2))) _Noreturn void command_misuse(const char *format, ...);

// The next option's letter, or -1 at the first operand. `options` ends with a zeroed entry, and an option
// whose `val` is a letter has that short form too. Exits after `--help` or a bad option.
int command_option(int argc, char **argv, const struct option *options);

// The operand of a command with no options, or NULL where `name` is NULL and there must be none. Exits if the
// words are otherwise.
const char *command_only_operand(int argc, char **argv, const char *name);

// `text` as a whole number from 1 to `most`. Exits if it is not, blaming `what`.
int command_number(const char *what, const char *text, int most);

// Zeroed memory. Exits if there is none.
__attribute__((returns_nonnull)) void *command_allocate(size_t count, size_t size);

#include "commands.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPTIONS = 32 };

static char title[32] = "coterie";
static const char *help_text;

int command_run(const command *chosen, int argc, char **argv) {
  snprintf(title, sizeof title, "coterie %s", chosen->name);
  help_text = chosen->help;
  return chosen->main(argc, argv);
}

// One write, so that the messages of several threads do not mix.
static void complain(const char *format, va_list arguments) {
  char message[4096];
  vsnprintf(message, sizeof message, format, arguments);
  fprintf(stderr, "%s: %s\n", title, message);
}

int command_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  complain(format, arguments);
  va_end(arguments);
  return EXIT_FAILURE;
}

void command_misuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  complain(format, arguments);
  va_end(arguments);
  fprintf(stderr, "Try '%s --help'.\n", title);
  exit(EXIT_USAGE);
}

int command_option(int argc, char **argv, const struct option *options) {
  struct option all[MOST_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
  char letters[2 * MOST_OPTIONS + 4] = "+:h";
  char *end = letters + strlen(letters);
  for (int i = 0; i < MOST_OPTIONS && options[i].name; i++) {
    all[i + 1] = options[i];
    if (options[i].val > UCHAR_MAX) continue;
    *end++ = (char)options[i].val;
    if (options[i].has_arg) *end++ = ':';
  }
  const char *word = argv[optind];
  int letter = getopt_long(argc, argv, letters, all, NULL);
  if (letter == ':') command_misuse("%s needs a value", word);
  if (letter == '?') command_misuse("unknown option '%s'", word);
  if (letter == 'h') {
    fputs(help_text, stdout);
    exit(EXIT_SUCCESS);
  }
  return letter;
}

const char *command_only_operand(int argc, char **argv, const char *name) {
  static const struct option none[] = {{0}};
  command_option(argc, argv, none);
  if (name && optind == argc) command_misuse("%s is missing", name);
  const char *operand = name ? argv[optind++] : NULL;
  if (optind < argc) command_misuse("unexpected argument '%s'", argv[optind]);
  return operand;
}

int command_number(const char *what, const char *text, int most) {
  char *end;
  long number = strtol(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || number < 1 || number > most) {
    command_misuse("%s must be a whole number from 1 to %d, not '%s'", what, most, text);
  }
  return (int)number;
}

void *command_allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) exit(command_error("out of memory"));
  return memory;
}

// `coterie hlo list`.
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hlo/hlo.h"

static bool count_is_known(const cot_hlo_collective *entry) {
  return entry->min_executions == entry->max_executions;
}

static void print_tsv(const cot_hlo *module) {
  puts("instruction\topcode\toperand_bytes_per_device\tgroup_size\texecutions_per_run");
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(module, i)); i++) {
    printf("%s\t%s\t%zu\t%d\t", entry->name, entry->opcode, entry->bytes, entry->group_size);
    if (count_is_known(entry)) {
      printf("%" PRIu64 "\n", entry->min_executions);
    } else {
      puts("unknown");
    }
  }
}

static void print_executions(const cot_hlo_collective *entry) {
  char words[48] = "unknown";
  if (count_is_known(entry)) {
    snprintf(words, sizeof words, "%" PRIu64, entry->min_executions);
  } else if (entry->max_executions != COT_HLO_UNBOUNDED) {
    snprintf(words, sizeof words, "%" PRIu64 " to %" PRIu64, entry->min_executions, entry->max_executions);
  }
  printf("%10s", words);
}

// One long name pushes its own row aside, not the whole table.
static int widen(int width, const char *words) {
  enum { WIDEST = 48 };
  int length = (int)strnlen(words, WIDEST);
  return length > width ? length : width;
}

static void print_totals(const cot_hlo *module) {
  long double executions = 0, bytes = 0;  // these may pass 64 bits
  size_t unknown = 0;
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(module, i)); i++) {
    executions += entry->min_executions;
    bytes += (long double)entry->min_executions * entry->bytes;
    unknown += !count_is_known(entry);
  }
  printf("Per run and device: %s%.0Lf execution%s, %.0Lf bytes.\n", unknown ? "at least " : "", executions,
         executions == 1 ? "" : "s", bytes);
  if (unknown)
    printf("The text does not tell how often %zu of the collectives run%s.\n", unknown,
           unknown == 1 ? "s" : "");
}

bool hlo_say_if_empty(const cot_hlo *module) {
  if (cot_hlo_collective_count(module)) return false;
  printf("%s has no collectives. XLA adds those of automatic sharding when it optimizes a module.\n",
         cot_hlo_name(module));
  return true;
}

void hlo_column_widths(const cot_hlo *module, int *name_width, int *opcode_width) {
  *name_width = widen(0, "instruction");
  *opcode_width = widen(0, "opcode");
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(module, i)); i++) {
    *name_width = widen(*name_width, entry->name);
    *opcode_width = widen(*opcode_width, entry->opcode);
  }
}

static void print_table(const cot_hlo *module) {
  if (hlo_say_if_empty(module)) return;
  int name_width, opcode_width;
  hlo_column_widths(module, &name_width, &opcode_width);
  const cot_hlo_collective *entry;
  printf("%6s  %-*s  %-*s  %11s  %7s  %10s  groups\n", "line", name_width, "instruction", opcode_width,
         "opcode", "bytes", "devices", "executions");
  for (size_t i = 0; (entry = cot_hlo_collective_at(module, i)); i++) {
    printf("%6zu  %-*s  %-*s  %11zu  %7d  ", entry->line, name_width, entry->name, opcode_width,
           entry->opcode, entry->bytes, entry->group_size);
    print_executions(entry);
    printf("  %s\n", entry->groups);
  }
  print_totals(module);
}

int hlo_list_main(int argc, char **argv) {
  enum { TSV = UCHAR_MAX + 1 };
  static const struct option options[] = {{"tsv", no_argument, NULL, TSV}, {0}};
  const char *file = NULL;
  bool tsv = false;
  while (hlo_option(argc, argv, options, &file) == TSV) tsv = true;
  cot_hlo *module;
  if (cot_hlo_read(file, &module) != COT_OK) return hlo_report(file);
  (tsv ? print_tsv : print_table)(module);
  cot_hlo_destroy(module);
  return EXIT_SUCCESS;
}

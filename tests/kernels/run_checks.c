// run_checks TABLE [CHECK]: fails unless kernels_select picks TABLE and that passes CHECK, or all checks.
// This is the program that runs under emulators.
#include <stdio.h>
#include <string.h>

#include "checks.h"

int main(int argc, char **argv) {
  const kernel_table *table;
  if (argc < 2 || kernels_select(&table, NULL) != COT_OK) return 2;
  printf("selected %s\n", table->name);
  if (strcmp(table->name, argv[1]) != 0) return 1;
  int passed = 0;
  for (size_t i = 0; i < KERNEL_CHECK_COUNT; i++) {
    if (argc > 2 && strcmp(argv[2], kernel_checks[i].name) != 0) continue;
    if (!kernel_checks[i].passes(table)) return 1;
    printf("passed %s\n", kernel_checks[i].name);
    passed++;
  }
  return passed ? 0 : 2;
}

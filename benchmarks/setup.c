// How long creating a communicator takes, and how much shared memory it holds; compare.py starts it.
//
//   coterie run -n N setup LINEUP_FILE
#include <coterie/coterie.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lineup.h"
#include "timing.h"

enum { REPEATS = 25, LARGE_BYTES = 64 << 20 };

static void require(cot_status status) {
  if (status != COT_OK) errx(EXIT_FAILURE, "%s", cot_last_error());
}

// From when all ranks begin until the last has its communicator, in nanoseconds.
static int64_t time_create(cot_comm **out) {
  double start = lineup_max((double)timing_now());
  require(cot_comm_from_env(NULL, out));
  return (int64_t)(lineup_max((double)timing_now()) - start);
}

// The size of this process's shared mappings, and its share of their pages in memory.
static void measure_shared(double *mapped_kib, double *resident_kib) {
  FILE *maps = fopen("/proc/self/smaps", "re");
  if (!maps) err(EXIT_FAILURE, "/proc/self/smaps");
  *mapped_kib = *resident_kib = 0;
  char line[4352];
  char mode[5] = "";
  while (fgets(line, sizeof line, maps)) {
    if (sscanf(line, "%*x-%*x %4s", mode) == 1 || mode[3] != 's') continue;
    if (strncmp(line, "Size:", 5) == 0) *mapped_kib += strtod(line + 5, NULL);
    if (strncmp(line, "Pss:", 4) == 0) *resident_kib += strtod(line + 4, NULL);
  }
  fclose(maps);
}

// Small calls and large, so that every kind of staging has been used.
static void exercise(cot_comm *comm) {
  float *src = calloc(2, LARGE_BYTES);
  if (!src) err(EXIT_FAILURE, "calloc");
  float *dst = src + LARGE_BYTES / sizeof *src;
  for (size_t count = 1; count <= LARGE_BYTES / sizeof *src; count *= 4) {
    require(cot_all_reduce(comm, src, dst, count, COT_F32, COT_SUM, NULL));
    require(cot_all_to_all(comm, src, dst, count / cot_comm_size(comm), COT_F32, NULL));
  }
  free(src);
}

int main(int argc, char **argv) {
  const char *size_text = getenv("COTERIE_SIZE");
  if (argc != 2 || !size_text) errx(EXIT_FAILURE, "this is started by benchmarks/compare.py");
  int size = (int)strtol(size_text, NULL, 10);
  lineup_open(argv[1], size, true);

  double mapped_before, resident_before, mapped, resident;
  measure_shared(&mapped_before, &resident_before);
  cot_comm *comm;
  int64_t first = time_create(&comm);
  int rank = cot_comm_rank(comm);
  exercise(comm);
  lineup_max(0);
  measure_shared(&mapped, &resident);
  resident -= resident_before;
  require(cot_all_reduce(comm, &resident, &resident, 1, COT_F64, COT_AVG, NULL));
  mapped = lineup_max(mapped - mapped_before) / size;
  cot_comm_destroy(comm);

  int64_t times[REPEATS];
  for (int i = 0; i < REPEATS; i++) {
    times[i] = time_create(&comm);
    cot_comm_destroy(comm);
  }
  if (rank == 0) {
    printf("first %.0f\nlater %.0f\n", (double)first, timing_median(times, REPEATS));
    printf("mapped %.0f\nresident %.0f\n", mapped * 1024, resident * 1024);
  }
}

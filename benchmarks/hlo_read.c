// Shows that reading and verifying HLO text take time in proportion to its size.
// Usage: hlo_read_coterie [MEGABYTES], the size of the largest module; 100 by default.
#include <coterie/coterie.h>
#include <stdlib.h>

#include "timing.h"

enum { PASSES = 5 };

static const char start[] =
    "HloModule m, num_partitions=8\n"
    "sum { x = f32[] parameter(0) y = f32[] parameter(1) z = f32[] add(x, y) }\n";

// As in a dump: long lines, mostly metadata.
static void write_dump(FILE *text, size_t i) {
  if (!i) fputs("ENTRY e {\n  %v0 = f32[128,64]{1,0} parameter(0)\n", text);
  fprintf(text,
          "  %%v%zu = f32[128,64]{1,0} all-reduce(f32[128,64]{1,0} %%v%zu), channel_id=%zu, replica_groups="
          "[2,4]<=[4,2]T(1,0), use_global_device_ids=true, to_apply=%%sum, metadata={op_name=\"",
          i + 1, i, i + 1);
  for (int depth = 0; depth < 20; depth++) fputs("transpose(jvp())/while/body/closed_call/", text);
  fputs("psum\" stack_frame_id=7}\n", text);
}

static void write_dense(FILE *text, size_t i) {
  if (!i) fputs("ENTRY e {\nv0 = f32[4] parameter(0)\n", text);
  fprintf(text, "v%zu = f32[4] add(v%zu, v%zu)\n", i + 1, i, i / 2);
}

// No name or shape comes twice.
static void write_computations(FILE *text, size_t i) {
  fprintf(text, "%sc%zu {\np = f32[%zu] parameter(0)\nq = f32[%zu] all-reduce(p), to_apply=sum\n",
          i ? "}\n" : "", i, i, i);
}

static void measure(const char *kind, void (*write)(FILE *, size_t), double megabytes) {
  char *source;
  size_t length, items = 0;
  FILE *text = open_memstream(&source, &length);
  if (!text) exit(EXIT_FAILURE);
  fputs(start, text);
  do {
    write(text, items++);
  } while ((double)ftell(text) < megabytes * 1e6);
  fputs("}\n", text);
  fclose(text);
  int64_t times[PASSES];
  for (int pass = 0; pass < PASSES; pass++) {
    int64_t began = timing_now();
    cot_hlo *module;
    if (cot_hlo_parse(source, length, kind, &module) != COT_OK || cot_hlo_verify(module) != COT_OK) {
      fprintf(stderr, "%s\n", cot_last_error());
      exit(EXIT_FAILURE);
    }
    cot_hlo_destroy(module);
    times[pass] = timing_now() - began;
  }
  double time = timing_median(times, PASSES);
  printf("%-13s %9.2f %9zu %9.1f %9.2f\n", kind, (double)length / 1e6, items, time / 1e6,
         time / (double)length);
  free(source);
}

int main(int argc, char **argv) {
  double largest = argc > 1 ? strtod(argv[1], NULL) : 100;
  printf("%-13s %9s %9s %9s %9s\n", "kind", "MB", "items", "ms", "ns/byte");
  for (int divisor = 100; divisor; divisor /= 10) measure("dump", write_dump, largest / divisor);
  for (int divisor = 100; divisor; divisor /= 10) measure("dense", write_dense, largest / divisor);
  for (int divisor = 100; divisor; divisor /= 10)
    measure("computations", write_computations, largest / divisor);
  return EXIT_SUCCESS;
}

// The executor's overhead for each thunk, and the time to plan programs of growing size.
// Usage: program_coterie [THUNKS], the size of the largest program; 100000 by default.
#include <coterie/coterie.h>
#include <stdlib.h>

#include "timing.h"

enum { PASSES = 7, RUNS = 21 };

static void check(cot_status status) {
  if (status == COT_OK) return;
  fprintf(stderr, "program_coterie: %s\n", cot_last_error());
  exit(EXIT_FAILURE);
}

static cot_status count_call(void *context, const cot_thunk_call *call) {
  (void)context;
  ++*(uint64_t *)call->destinations[0];
  return COT_OK;
}

// Thunk i of n writes the cell that `place` gives. No thunk is
// brief, so whatever is independent goes through the threads.
typedef struct {
  const char *name;
  size_t (*place)(size_t i, size_t n);
  bool second_half_reads_first;
} pattern;

static size_t one_cell(size_t i, size_t n) { return (void)i, (void)n, 0; }
static size_t own_cell(size_t i, size_t n) { return (void)n, i; }
static size_t eight_cells(size_t i, size_t n) { return (void)n, i % 8; }

static const pattern patterns[] = {{"one chain", one_cell, false},
                                   {"eight chains", eight_cells, false},
                                   {"independent", own_cell, false},
                                   {"all to all", own_cell, true}};

static cot_program *describe(const pattern *shape, size_t thunks) {
  cot_program *program;
  cot_shape *cell, *half;
  size_t buffer;
  check(cot_program_create(NULL, &program));
  check(cot_shape_create_array(COT_U64, NULL, 0, NULL, &cell));
  check(cot_shape_create_array(COT_U64, &(size_t){thunks / 2}, 1, NULL, &half));
  check(cot_program_add_buffer(program, COT_BUFFER_ARGUMENT, thunks * sizeof(uint64_t), NULL, &buffer));
  for (size_t i = 0; i < thunks; i++) {
    cot_thunk thunk = {.struct_size = sizeof thunk,
                       .kind = COT_THUNK_HOST,
                       .sources = &(cot_slice){buffer, 0, half},
                       .source_count = shape->second_half_reads_first && i >= thunks / 2,
                       .destinations = &(cot_slice){buffer, shape->place(i, thunks) * sizeof(uint64_t), cell},
                       .destination_count = 1,
                       .function = count_call};
    check(cot_sequence_add(cot_program_entry(program), &thunk, NULL));
  }
  check(cot_program_prepare(program));
  cot_shape_release(cell);
  cot_shape_release(half);
  return program;
}

static double time_runs(cot_executor *executor, size_t thunks) {
  uint64_t *cells = calloc(thunks, sizeof *cells), calls = 0;
  cot_buffer *argument;
  check(cot_buffer_wrap(cells, thunks * sizeof *cells, NULL, NULL, NULL, &argument));
  int64_t samples[RUNS];
  for (int run = 0; run < RUNS; run++) {
    int64_t begin = timing_now();
    check(cot_executor_run(executor, &argument, 1, NULL, NULL));
    samples[run] = timing_now() - begin;
  }
  for (size_t i = 0; i < thunks; i++) calls += cells[i];
  if (calls != RUNS * thunks) check(cot_fail(COT_MISMATCH, "some thunks did not run once in each run"));
  cot_buffer_release(argument);
  free(cells);
  return timing_median(samples, RUNS) / (double)thunks;
}

static void measure_pattern(cot_topology *topology, const pattern *shape, size_t thunks) {
  int64_t samples[PASSES];
  cot_executor *executor = NULL;
  for (int pass = 0; pass < PASSES; pass++) {
    cot_executor_destroy(executor);
    int64_t begin = timing_now();
    cot_program *program = describe(shape, thunks);
    check(cot_executor_create(program, topology, 0, NULL, &executor));
    samples[pass] = timing_now() - begin;
    cot_program_release(program);
  }
  printf("%-14s %8zu %10.0f %10.1f\n", shape->name, thunks, timing_median(samples, PASSES) / (double)thunks,
         time_runs(executor, thunks));
  cot_executor_destroy(executor);
}

// From a module that has been read, with an all-reduce as every fourth instruction, to its executor.
static void measure_lowering(cot_topology *topology, size_t thunks) {
  char *source;
  size_t length;
  FILE *text = open_memstream(&source, &length);
  fputs(
      "HloModule m\nsum { x = f32[] parameter(0) y = f32[] parameter(1) z = f32[] add(x, y) }\n"
      "ENTRY e {\nv0 = f32[4] parameter(0)\n",
      text);
  for (size_t i = 0; i < thunks; i++) {
    if (i % 4) fprintf(text, "v%zu = f32[4] add(v%zu, v%zu)\n", i + 1, i, i / 2);
    if (i % 4 == 0) fprintf(text, "v%zu = f32[4] all-reduce(v%zu), to_apply=sum\n", i + 1, i);
  }
  fputs("}\n", text);
  fclose(text);
  cot_hlo *module;
  check(cot_hlo_parse(source, length, "m", &module));
  int64_t samples[PASSES];
  for (int pass = 0; pass < PASSES; pass++) {
    cot_program *program;
    cot_executor *executor;
    int64_t begin = timing_now();
    check(cot_hlo_lower(module, NULL, &program));
    check(cot_executor_create(program, topology, 0, NULL, &executor));
    samples[pass] = timing_now() - begin;
    cot_executor_destroy(executor);
    cot_program_release(program);
  }
  printf("%-14s %8zu %10.0f\n", "from HLO", thunks, timing_median(samples, PASSES) / (double)thunks);
  cot_hlo_destroy(module);
  free(source);
}

int main(int argc, char **argv) {
  size_t largest = argc > 1 ? strtoul(argv[1], NULL, 10) : 100000;
  if (largest < 100) check(cot_fail(COT_INVALID_ARGUMENT, "THUNKS must be at least 100"));
  cot_topology *topology;
  check(cot_topology_create(NULL, 1, 0, NULL, &topology));
  printf("%-14s %8s %10s %10s   (ns for each thunk)\n", "pattern", "thunks", "planning", "running");
  const size_t sizes[] = {largest / 100, largest / 10, largest};
  for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
    for (int k = 0; k < 3; k++) measure_pattern(topology, &patterns[i], sizes[k]);
  }
  for (int k = 0; k < 3; k++) measure_lowering(topology, sizes[k]);
  cot_topology_release(topology);
  return EXIT_SUCCESS;
}

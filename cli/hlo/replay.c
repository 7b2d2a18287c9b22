// `coterie hlo replay`. The steps are run twice: once for their own time, and once with a clock round each
// collective, which costs as much as a small one.
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hlo/devices.h"
#include "timing.h"

enum { DEFAULT_STEPS = 20, MOST_STEPS = 1000000, WARM_UP_STEPS = 2 };

typedef struct {
  size_t thunk;
  size_t collective;
  bool done;
} origin;

typedef struct {
  double seconds;
  double executions;
} tally;

typedef struct {
  const cot_hlo *module;
  int steps;
  bool one_sided;
  origin *origins;
  size_t origin_count;
  size_t thunk_count;
  tally *by_thunk;       // for each local device
  double *step_medians;  // for each device, in seconds
} replay;

// A collective's start has the time of its work, but a transfer's only posts it.
static void note_origin(void *context, size_t thunk, size_t collective, bool done) {
  replay *plan = context;
  const char *opcode = cot_hlo_collective_at(plan->module, collective)->opcode;
  if (done && strcmp(opcode, "send") != 0 && strcmp(opcode, "recv") != 0) return;
  if ((plan->origin_count & (plan->origin_count + 1)) == 0) {
    plan->origins = reallocarray(plan->origins, 2 * plan->origin_count + 1, sizeof(origin));
    if (!plan->origins) exit(command_error("out of memory"));
  }
  plan->origins[plan->origin_count++] = (origin){thunk, collective, done};
}

static void add_time(void *tallies, size_t thunk, double seconds) {
  tally *total = (tally *)tallies + thunk;
  total->seconds += seconds;
  total->executions++;
}

// With `tallies`, they count the timed steps alone.
static cot_status time_steps(const hlo_devices *devices, int device, const replay *plan, tally *tallies,
                             int64_t *samples) {
  cot_executor_options options = {.struct_size = sizeof options,
                                  .one_sided = plan->one_sided,
                                  .observer = tallies ? add_time : NULL,
                                  .observer_context = tallies};
  cot_executor *executor;
  cot_status status = cot_executor_create(devices->program, devices->topology, device, &options, &executor);
  for (int step = -WARM_UP_STEPS; step < plan->steps && status == COT_OK; step++) {
    if (tallies && step == 0) memset(tallies, 0, plan->thunk_count * sizeof *tallies);
    int64_t begin = timing_now();
    status = cot_executor_run(executor, NULL, 0, NULL, NULL);
    if (step >= 0) samples[step] = timing_now() - begin;
  }
  cot_executor_destroy(executor);
  return status;
}

static cot_status replay_device(const hlo_devices *devices, int device, void *context) {
  const replay *plan = context;
  int64_t *samples = command_allocate((size_t)plan->steps, sizeof *samples);
  cot_status status = time_steps(devices, device, plan, NULL, samples);
  plan->step_medians[device] = timing_median(samples, (size_t)plan->steps) * 1e-9;
  tally *tallies = plan->by_thunk + (size_t)(device - devices->first) * plan->thunk_count;
  if (status == COT_OK) status = time_steps(devices, device, plan, tallies, samples);
  free(samples);
  return status;
}

// For each collective, the sum over all devices and steps. The caller frees the list.
static tally *gather_tallies(const replay *plan, const hlo_devices *devices) {
  size_t count = cot_hlo_collective_count(plan->module);
  tally *totals = command_allocate(count, sizeof *totals);
  for (size_t local = 0; local < (size_t)devices->local; local++) {
    for (const origin *each = plan->origins; each < plan->origins + plan->origin_count; each++) {
      const tally *seen = &plan->by_thunk[local * plan->thunk_count + each->thunk];
      totals[each->collective].seconds += seen->seconds;
      if (!each->done) totals[each->collective].executions += seen->executions;
    }
  }
  hlo_require(cot_all_reduce(devices->ranks, totals, totals, 2 * count, COT_F64, COT_SUM, NULL), NULL);
  hlo_require(cot_all_gather(devices->ranks, plan->step_medians + devices->first, plan->step_medians,
                             (size_t)devices->local, COT_F64, NULL),
              NULL);
  return totals;
}

static void print_notes(const replay *plan, const hlo_devices *devices) {
  size_t unknown = 0;
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(plan->module, i)); i++)
    unknown += entry->min_executions != entry->max_executions;
  if (unknown) {
    printf("The text does not tell how often %zu of the collectives run%s: such loops made one trip.\n",
           unknown, unknown == 1 ? "s" : "");
  }
  cpu_set_t cores;
  long usable = cot_comm_size(devices->ranks) == 1 && sched_getaffinity(0, sizeof cores, &cores) == 0
                    ? CPU_COUNT(&cores)
                    : sysconf(_SC_NPROCESSORS_ONLN);
  if (devices->count > usable)
    printf("The %d devices took turns on %ld core%s, so the times are longer than with a core each.\n",
           devices->count, usable, usable == 1 ? "" : "s");
}

static void print_report(const replay *plan, const hlo_devices *devices, const tally *totals) {
  int name_width, opcode_width;
  hlo_column_widths(plan->module, &name_width, &opcode_width);
  printf("%6s  %-*s  %-*s  %11s  %7s  %10s  %11s  %11s\n", "line", name_width, "instruction", opcode_width,
         "opcode", "bytes", "devices", "executions", "us each", "us a step");
  double runs = (double)plan->steps * devices->count, slowest = 0;
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(plan->module, i)); i++) {
    double microseconds = totals[i].seconds * 1e6;
    printf("%6zu  %-*s  %-*s  %11zu  %7d  %10.0f  %11.2f  %11.2f\n", entry->line, name_width, entry->name,
           opcode_width, entry->opcode, entry->bytes, entry->group_size, totals[i].executions / runs,
           totals[i].executions ? microseconds / totals[i].executions : 0, microseconds / runs);
  }
  for (int device = 0; device < devices->count; device++) {
    if (plan->step_medians[device] > slowest) slowest = plan->step_medians[device];
  }
  printf("A step takes %.2f us on %d device%s: the slowest one's median of %d.\n", slowest * 1e6,
         devices->count, devices->count == 1 ? "" : "s", plan->steps);
  print_notes(plan, devices);
}

int hlo_replay_main(int argc, char **argv) {
  enum { STEPS = UCHAR_MAX + 1, ONE_SIDED };
  static const struct option options[] = {
      {"steps", required_argument, NULL, STEPS}, {"one-sided", no_argument, NULL, ONE_SIDED}, {0}};
  const char *file = NULL;
  replay plan = {.steps = DEFAULT_STEPS};
  for (int option; (option = hlo_option(argc, argv, options, &file)) != -1;) {
    if (option == STEPS) plan.steps = command_number("--steps", optarg, MOST_STEPS);
    if (option == ONE_SIDED) plan.one_sided = true;
  }
  cot_hlo *module;
  cot_program *program;
  hlo_require(cot_hlo_read(file, &module), file);
  plan.module = module;
  cot_lowering_options lowering = {.struct_size = sizeof lowering,
                                   .collectives_only = true,
                                   .origin = note_origin,
                                   .origin_context = &plan};
  hlo_require(cot_hlo_lower(module, &lowering, &program), file);
  while (cot_program_thunk_name(program, plan.thunk_count)) plan.thunk_count++;

  hlo_devices devices = hlo_devices_open(program);
  plan.by_thunk = command_allocate((size_t)devices.local * plan.thunk_count, sizeof(tally));
  plan.step_medians = command_allocate((size_t)devices.count, sizeof(double));
  hlo_devices_run(&devices, replay_device, &plan);
  tally *totals = gather_tallies(&plan, &devices);
  if (devices.first == 0 && !hlo_say_if_empty(module)) print_report(&plan, &devices, totals);
  free(totals);
  free(plan.step_medians);
  free(plan.by_thunk);
  free(plan.origins);
  hlo_devices_close(&devices);
  cot_hlo_destroy(module);
  return EXIT_SUCCESS;
}

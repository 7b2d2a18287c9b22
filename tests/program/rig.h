// Building and running programs in the ranks of a job. Each rank is one device, with a topology of its own.
#pragma once

#include <stdlib.h>

#include "support/job.h"

typedef struct {
  job_rank *self;
  cot_program *program;
  cot_sequence *entry;
  cot_topology *topology;
  cot_executor_options options;
  cot_executor *executor;
  cot_buffer *arguments[16];
  size_t argument_count;
  cot_shape *shapes[64];
  size_t shape_count;
} rig;

static inline rig rig_assigned(job_rank *self, const cot_assignment *assignment) {
  rig made = {.self = self, .options.struct_size = sizeof made.options};
  require_ok(cot_program_create(assignment, &made.program));
  made.entry = cot_program_entry(made.program);
  require_ok(cot_topology_create(&self->id, self->size, self->rank, &self->options, &made.topology));
  return made;
}

// For a replica on each rank.
static inline rig rig_create(job_rank *self) {
  return rig_assigned(self, &(cot_assignment){.replica_count = self->size});
}

static inline const cot_shape *rig_shape(rig *test, const char *words) {
  require(test->shape_count < LENGTH_OF(test->shapes));
  require_ok(cot_shape_parse(words, &test->shapes[test->shape_count]));
  return test->shapes[test->shape_count++];
}

static inline cot_slice rig_temporary(rig *test, const char *shape) {
  cot_slice made = {.shape = rig_shape(test, shape)};
  require_ok(cot_program_add_buffer(test->program, COT_BUFFER_TEMPORARY, cot_shape_bytes(made.shape), NULL,
                                    &made.buffer));
  return made;
}

// A new argument over `data`.
static inline cot_slice rig_argument(rig *test, const char *shape, void *data) {
  cot_slice made = {.shape = rig_shape(test, shape)};
  size_t bytes = cot_shape_bytes(made.shape);
  require_ok(cot_program_add_buffer(test->program, COT_BUFFER_ARGUMENT, bytes, NULL, &made.buffer));
  require_ok(cot_buffer_wrap(data, bytes, NULL, NULL, NULL, &test->arguments[test->argument_count++]));
  return made;
}

#define FROM(...)                        \
  .sources = (cot_slice[]){__VA_ARGS__}, \
  .source_count = sizeof((cot_slice[]){__VA_ARGS__}) / sizeof(cot_slice)
#define TO(...)                               \
  .destinations = (cot_slice[]){__VA_ARGS__}, \
  .destination_count = sizeof((cot_slice[]){__VA_ARGS__}) / sizeof(cot_slice)
#define THUNK(thunk_kind, ...) \
  (&(cot_thunk){.struct_size = sizeof(cot_thunk), .kind = (thunk_kind), __VA_ARGS__})

static inline size_t add(cot_sequence *sequence, const cot_thunk *description) {
  size_t number;
  require_ok(cot_sequence_add(sequence, description, &number));
  return number;
}

static inline cot_sequence *rig_sequence(rig *test) {
  cot_sequence *made;
  require_ok(cot_program_add_sequence(test->program, &made));
  return made;
}

static inline cot_status rig_start(rig *test) {
  require_ok(cot_program_prepare(test->program));
  return cot_executor_create(test->program, test->topology, test->self->rank, &test->options,
                             &test->executor);
}

static inline cot_status rig_run(rig *test) {
  if (!test->executor) require_ok(rig_start(test));
  return cot_executor_run(test->executor, test->arguments, test->argument_count, NULL, NULL);
}

static inline void rig_destroy(rig *test) {
  cot_executor_destroy(test->executor);
  cot_topology_release(test->topology);
  cot_program_release(test->program);
  for (size_t i = 0; i < test->argument_count; i++) cot_buffer_release(test->arguments[i]);
  for (size_t i = 0; i < test->shape_count; i++) cot_shape_release(test->shapes[i]);
}

// Runs `body` on that many devices: as processes, and then as threads.
static inline void on_devices(int size, void (*body)(job_rank *), const void *argument) {
  job plan = {.size = size, .timeout = 20, .unjoined = true, .argument = argument};
  job_run(plan, body);
  plan.threads = size;
  if (size > 1) job_run(plan, body);
}

// The same twice, with an argument that points to false and then to true.
static inline void on_devices_both_ways(int size, void (*body)(job_rank *)) {
  static const bool choices[] = {false, true};
  for (size_t i = 0; i < LENGTH_OF(choices); i++) on_devices(size, body, &choices[i]);
}

// Two-sided or one-sided, as that argument says.
static inline rig rig_either_way(job_rank *self) {
  rig made = rig_create(self);
  made.options.one_sided = *(const bool *)self->argument;
  return made;
}

// A host thunk that adds 1 to its s32 destination.
static inline cot_status increment(void *context, const cot_thunk_call *call) {
  (void)context;
  ++*(int32_t *)call->destinations[0];
  return COT_OK;
}

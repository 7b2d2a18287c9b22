// Describes a step once and runs it three times: each rank's gradient is summed with the others' while an
// unrelated count goes up, and the sum is then added to the weight.
//
//   cc program.c $(pkg-config --cflags --libs coterie) -o program
//   coterie run -n 4 ./program
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(cot_status status) {
  if (status == COT_OK) return;
  fprintf(stderr, "%s: %s\n", cot_status_name(status), cot_last_error());
  exit(EXIT_FAILURE);
}

static cot_status find_gradient(void *context, const cot_thunk_call *call) {
  (void)context;
  *(float *)call->destinations[0] = (float)call->replica + 1;
  return COT_OK;
}

static cot_status accumulate(void *context, const cot_thunk_call *call) {
  (void)context;
  *(float *)call->destinations[0] += *(const float *)call->sources[0];
  return COT_OK;
}

// Zero is the default in every field. C has designated initialisers for this, but the file is also C++.
static cot_thunk describe(cot_thunk_kind kind, const cot_slice *source, const cot_slice *destination) {
  cot_thunk thunk;
  memset(&thunk, 0, sizeof thunk);
  thunk.struct_size = sizeof thunk;
  thunk.kind = kind;
  thunk.sources = source;
  thunk.source_count = source ? 1 : 0;
  thunk.destinations = destination;
  thunk.destination_count = destination ? 1 : 0;
  return thunk;
}

static void add_function(cot_sequence *step, cot_thunk_function *function, const cot_slice *source,
                         const cot_slice *destination) {
  cot_thunk thunk = describe(COT_THUNK_HOST, source, destination);
  thunk.function = function;
  check(cot_sequence_add(step, &thunk, NULL));
}

static cot_program *describe_step(int replicas) {
  cot_program *program;
  cot_shape *scalar;
  cot_assignment assignment = {sizeof assignment, replicas, 1, NULL};
  check(cot_program_create(&assignment, &program));
  check(cot_shape_parse("f32[]", &scalar));

  // The one argument holds the weight and, behind it, the count.
  const float increment = 1;
  cot_slice weight = {0, 0, scalar}, gradient = weight, one = weight;
  check(cot_program_add_buffer(program, COT_BUFFER_ARGUMENT, 2 * sizeof(float), NULL, &weight.buffer));
  check(cot_program_add_buffer(program, COT_BUFFER_TEMPORARY, sizeof(float), NULL, &gradient.buffer));
  check(cot_program_add_buffer(program, COT_BUFFER_CONSTANT, sizeof(float), &increment, &one.buffer));
  cot_slice count = {weight.buffer, sizeof(float), scalar};

  cot_thunk start = describe(COT_THUNK_ALL_REDUCE, &gradient, &gradient);
  start.name = "sum of gradients";
  start.stream = COT_STREAM_COLLECTIVE;
  cot_thunk done = describe(COT_THUNK_DONE, NULL, NULL);

  cot_sequence *step = cot_program_entry(program);
  add_function(step, find_gradient, NULL, &gradient);
  check(cot_sequence_add(step, &start, &done.start));
  add_function(step, accumulate, &one, &count);
  check(cot_sequence_add(step, &done, NULL));
  add_function(step, accumulate, &gradient, &weight);
  check(cot_program_prepare(program));
  cot_shape_release(scalar);
  return program;
}

int main(void) {
  // Each process has one device, whose id is its rank. Rank 0's clique id names the topology.
  cot_comm *comm;
  cot_clique_id id;
  cot_topology *topology;
  check(cot_comm_from_env(NULL, &comm));
  int rank = cot_comm_rank(comm), size = cot_comm_size(comm);
  check(cot_clique_id_create(&id));
  check(cot_broadcast(comm, &id, &id, sizeof id, COT_U8, 0, NULL));
  check(cot_topology_create(&id, size, rank, NULL, &topology));

  cot_program *program = describe_step(size);
  cot_executor *executor;
  check(cot_executor_create(program, topology, rank, NULL, &executor));

  float state[2] = {0, 0};
  cot_buffer *argument;
  check(cot_buffer_wrap(state, sizeof state, NULL, NULL, NULL, &argument));
  for (int step = 0; step < 3; step++) {
    cot_event *done;
    check(cot_executor_run(executor, &argument, 1, NULL, &done));
    check(cot_event_wait(done));
    cot_event_release(done);
  }
  printf("rank %d: weight %g after %g steps\n", rank, state[0], state[1]);

  cot_buffer_release(argument);
  cot_executor_destroy(executor);
  cot_program_release(program);
  cot_topology_release(topology);
  cot_comm_destroy(comm);
  return EXIT_SUCCESS;
}

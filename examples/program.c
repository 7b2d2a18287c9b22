// Describes a step once and runs it three times: each rank's gradient is summed with the others' while an
// unrelated count goes up, and the sum is then added to the weight.
//
//   cc program.c $(pkg-config --cflags --libs coterie) -o program
//   coterie run -n 4 ./program
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>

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

static size_t add(cot_program *program, cot_thunk thunk) {
  size_t number;
  thunk.struct_size = sizeof thunk;
  check(cot_sequence_add(cot_program_entry(program), &thunk, &number));
  return number;
}

static cot_program *describe_step(int replicas) {
  cot_program *program;
  cot_shape *scalar;
  check(cot_program_create(
      &(cot_assignment){.struct_size = sizeof(cot_assignment), .replica_count = replicas}, &program));
  check(cot_shape_parse("f32[]", &scalar));

  // The one argument holds the weight and, behind it, the count.
  cot_slice weight = {.shape = scalar}, gradient = weight, one = weight;
  check(cot_program_add_buffer(program, COT_BUFFER_ARGUMENT, 2 * sizeof(float), NULL, &weight.buffer));
  check(cot_program_add_buffer(program, COT_BUFFER_TEMPORARY, sizeof(float), NULL, &gradient.buffer));
  check(cot_program_add_buffer(program, COT_BUFFER_CONSTANT, sizeof(float), &(float){1}, &one.buffer));
  cot_slice count = {weight.buffer, sizeof(float), scalar};

  add(program, (cot_thunk){.kind = COT_THUNK_HOST,
                           .function = find_gradient,
                           .destinations = &gradient,
                           .destination_count = 1});
  size_t start = add(program, (cot_thunk){.kind = COT_THUNK_ALL_REDUCE,
                                          .name = "sum of gradients",
                                          .stream = COT_STREAM_COLLECTIVE,
                                          .sources = &gradient,
                                          .source_count = 1,
                                          .destinations = &gradient,
                                          .destination_count = 1});
  add(program, (cot_thunk){.kind = COT_THUNK_HOST,
                           .function = accumulate,
                           .sources = &one,
                           .source_count = 1,
                           .destinations = &count,
                           .destination_count = 1});
  add(program, (cot_thunk){.kind = COT_THUNK_DONE, .start = start});
  add(program, (cot_thunk){.kind = COT_THUNK_HOST,
                           .function = accumulate,
                           .sources = &gradient,
                           .source_count = 1,
                           .destinations = &weight,
                           .destination_count = 1});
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

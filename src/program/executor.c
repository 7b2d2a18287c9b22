// An executor's life: everything that its runs need is made here.
#include "program/executor.h"

#include <coterie/coterie.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/options.h"
#include "base/reference.h"
#include "comm/comm.h"
#include "device/stream.h"
#include "program/assignment.h"
#include "program/links.h"

enum { DEFAULT_THREADS = 4, MOST_THREADS = 256 };

static cot_status check_backend(const cot_executor *executor) {
  const backend *chosen = executor->world->endpoint->backend;
  for (size_t i = 0; i < executor->program->thunks.count; i++) {
    const cot_thunk *spec = &executor->program->thunks.items[i]->spec;
    if (executor->options.one_sided && thunk_has_pairs(spec) && !(chosen->abilities & COT_ABILITY_ONE_SIDED))
      return FAIL(COT_UNSUPPORTED, "%s: the %s backend has no one-sided access", spec->name, chosen->name);
    bool reduces = spec->kind == COT_THUNK_ALL_REDUCE || spec->kind == COT_THUNK_REDUCE_SCATTER;
    for (size_t operand = 0; executor->gpu && reduces && operand < spec->source_count; operand++) {
      collective call = {
          .op = OP_ALL_REDUCE, .dtype = spec->sources[operand].shape->dtype, .reduction = spec->reduction};
      cot_status status = chosen->admit(executor->world->endpoint, &call);
      if (status != COT_OK) return FAIL(status, "%s: %s", spec->name, cot_last_error());
    }
  }
  return COT_OK;
}

static cot_status make_nodes(cot_executor *executor) {
  const cot_program *program = executor->program;
  executor->frames = calloc(program->sequences.count, sizeof(frame));
  executor->nodes = calloc(program->thunks.count + 1, sizeof(node));
  executor->addresses = calloc(program->slice_count + 1, sizeof(void *));
  executor->bases = calloc(program->buffers.count + 1, sizeof(char *));
  if (!executor->frames || !executor->nodes || !executor->addresses || !executor->bases)
    return FAIL(COT_OUT_OF_MEMORY, "no memory for %zu thunks", program->thunks.count);
  node *next = executor->nodes;
  void **addresses = executor->addresses;
  for (size_t i = 0; i < program->sequences.count; i++) {
    const cot_sequence *sequence = program->sequences.items[i];
    executor->frames[i] = (frame){.sequence = sequence, .nodes = next, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t place = 0; place < sequence->thunks.count; place++, next++) {
      next->thunk = sequence->thunks.items[place];
      next->addresses = addresses;
      addresses += thunk_slice_count(&next->thunk->spec);
    }
  }
  return COT_OK;
}

// Moves `*end` past the buffer, and returns its offset. Sizes stop growing at what nobody has.
static size_t place_buffer(const program_buffer *buffer, size_t *end) {
  size_t offset = round_up(*end, buffer->bytes < CACHE_LINE ? _Alignof(max_align_t) : CACHE_LINE);
  *end = min_size(offset + buffer->bytes, PTRDIFF_MAX / 2);
  return offset;
}

// On a GPU, peers put their messages straight into it.
static cot_status allocate_storage(cot_executor *executor, uint64_t bytes, char **out) {
  bool symmetric = false;
  for (size_t i = 0; executor->gpu && executor->options.one_sided && i < executor->program->thunks.count; i++)
    symmetric |= thunk_has_pairs(&executor->program->thunks.items[i]->spec);
  if (symmetric) {
    TRY(rendezvous_reduce(executor, &bytes, 1, COT_MAX));
    TRY(cot_alloc(executor->world, bytes, (void **)&executor->symmetric_storage));
    *out = executor->symmetric_storage;
    return COT_OK;
  }
  cot_buffer_options options = {.struct_size = sizeof options, .device = executor->gpu};
  TRY(cot_buffer_create(bytes, &options, &executor->storage));
  *out = cot_buffer_device_pointer(executor->storage);
  return executor_move(executor, *out, NULL, bytes);
}

static cot_status make_storage(cot_executor *executor) {
  enum { TOO_SMALL_TO_ASK = 1 << 24 };
  const program_buffer *buffers = executor->program->buffers.items;
  size_t count = executor->program->buffers.count, bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (buffers[i].role != COT_BUFFER_ARGUMENT) place_buffer(&buffers[i], &bytes);
  }
  // Touching more than there is would bring the kernel's out-of-memory killer.
  if (!executor->gpu && bytes > TOO_SMALL_TO_ASK &&
      bytes > min_size(machine_memory_available(), machine_memory_room().bytes))
    return FAIL(COT_OUT_OF_MEMORY, "its buffers need %zu bytes, which is more than is available", bytes);
  char *storage;
  TRY(allocate_storage(executor, max_size(bytes, 1), &storage));
  for (size_t i = 0, end = 0; i < count; i++) {
    if (buffers[i].role == COT_BUFFER_ARGUMENT) continue;
    executor->bases[i] = storage + place_buffer(&buffers[i], &end);
    if (buffers[i].contents)
      TRY(executor_move(executor, executor->bases[i], buffers[i].contents, buffers[i].bytes));
  }
  return COT_OK;
}

static cot_status initialize(cot_executor *executor) {
  TRY(topology_run_queue(executor->topology, executor->identity.device_id, &executor->queue));
  run_wait_for_queue(executor, &executor->queue->waiting);
  TRY(rendezvous_join_world(executor));
  executor->gpu = executor->world->gpu;
  // On such a GPU backend, puts are the only transfers that stay off the host.
  if (executor->gpu && executor->world->endpoint->backend->abilities & COT_ABILITY_ONE_SIDED)
    executor->options.one_sided = true;
  TRY(check_backend(executor));
  TRY(make_nodes(executor));
  TRY(make_storage(executor));
  TRY(rendezvous_join_cliques(executor));
  if (executor->options.one_sided) TRY(links_set_up(executor));
  for (size_t i = 0; i < executor->program->thunks.count; i++)
    TRY(actions_bind(executor, &executor->nodes[i]));
  TRY(dispatch_set_up(executor));
  TRY(arguments_set_up(executor));
  TRY(run_set_up(executor));
  return cot_barrier(executor->world, NULL);
}

static cot_status read_options(const cot_executor_options *given, cot_executor_options *out) {
  TRY(options_read(given, "cot_executor_options", SIZE_THROUGH(cot_executor_options, observer_context), out,
                   sizeof *out));
  if (out->thread_count < 0 || out->thread_count > MOST_THREADS)
    return FAIL(COT_INVALID_ARGUMENT, "thread_count is %d, not 0 to %d", out->thread_count, MOST_THREADS);
  if (!out->thread_count) out->thread_count = DEFAULT_THREADS;
  return COT_OK;
}

cot_status cot_executor_create(cot_program *program, cot_topology *topology, int device_id,
                               const cot_executor_options *options, cot_executor **out) {
  TRY(CLEAR_OUTPUT(out));
  if (!program || !program->prepared)
    return FAIL(COT_INVALID_ARGUMENT, "program is %s", program ? "not prepared" : "NULL");
  cot_executor_options read;
  int flattened_id, partitions = program->assignment.partition_count;
  TRY(topology_check(topology));
  TRY(read_options(options, &read));
  TRY(assignment_locate(&program->assignment, device_id, &flattened_id));
  cot_executor *executor = malloc(sizeof *executor);
  if (!executor) return FAIL(COT_OUT_OF_MEMORY, "no memory for an executor");
  reference_add(&program->references);
  topology_retain(topology);
  *executor = (cot_executor){.program = program,
                             .topology = topology,
                             .generation = process_generation,
                             .options = read,
                             .identity = {.replica = flattened_id / partitions,
                                          .partition = flattened_id % partitions,
                                          .device_id = device_id},
                             .flattened_id = flattened_id};
  cot_status status = initialize(executor);
  if (status == COT_OK) {
    executor->options.backend = NULL;  // only borrowed
    *out = executor;
    return COT_OK;
  }
  executor_fail(executor, NULL, status);
  failure first = executor->first;
  cot_executor_destroy(executor);
  return failure_raise(&first);
}

static void cancel_runs(cot_executor *executor) {
  error_guard guard;
  error_guard_begin(&guard);
  executor_fail(executor, NULL, FAIL(COT_CANCELLED, "the executor was destroyed before its runs were over"));
  IGNORE(error_guard_end(&guard, COT_OK));
  run_wait_for_queue(executor, &executor->waiting);
}

void cot_executor_destroy(cot_executor *executor) {
  // A child has none of the threads, and its copy of their state may be in any condition.
  if (!executor || executor->generation != process_generation) return;
  if (atomic_load(&executor->waiting)) cancel_runs(executor);
  for (int i = 0; i < executor->helper_count; i++) stream_destroy_now(executor->helpers[i].stream);
  for (int i = 0; i < EXECUTOR_STREAMS; i++) stream_destroy_now(executor->streams[i].stream);
  for (size_t i = 0; i < executor->meeting_count; i++) {
    cot_event_release(executor->meetings[i].transfer);
    free(executor->meetings[i].scratch);
  }
  for (size_t i = 0; executor->frames && i < executor->program->sequences.count; i++)
    free(executor->frames[i].wait_counts);
  for (size_t i = 0; i < executor->events.count; i++) cot_event_release(executor->events.items[i]);
  cot_stream_destroy(executor->finisher);
  cot_free(executor->symmetric_storage);
  cot_free(executor->symmetric);
  cot_buffer_release(executor->storage);
  void *const lists[] = {executor->cliques.items, executor->bases,       executor->addresses,
                         executor->nodes,         executor->frames,      executor->meetings,
                         executor->helpers,       executor->links.items, executor->argument_buffers,
                         executor->events.items,  executor->targets};
  for (size_t i = 0; i < LENGTH_OF(lists); i++) free(lists[i]);
  cot_topology_release(executor->topology);
  cot_program_release(executor->program);
  free(executor);
}

// Who meets whom: each thunk's clique, and the checks that all devices ran the same things.
//
// Every device asks for the world first, and then for its cliques in the order of the program. The groups of
// one thunk share no device, so that is one order for all, and it cannot deadlock.
#include <coterie/collectives.h>
#include <stdlib.h>

#include "base/digest.h"
#include "comm/comm.h"
#include "comm/ordering.h"
#include "program/assignment.h"
#include "program/executor.h"

static cot_comm_options comm_options(const cot_executor *executor) {
  return (cot_comm_options){.struct_size = sizeof(cot_comm_options),
                            .backend = executor->options.backend,
                            .device = executor->options.device};
}

static cot_status run_on_host(cot_comm *world, collective call, size_t count) {
  call.signature =
      (call_signature){.count = count, .kind = call_kind(call.op, call.dtype, call.reduction, 0)};
  call.bytes = count * dtype_table[call.dtype].size;
  ordering_admit(world, &call);
  TRY(ordering_drain(world));
  return world->endpoint->host->backend->run(world->endpoint->host, &call);
}

cot_status rendezvous_reduce(cot_executor *executor, void *words, size_t count, cot_reduction reduction) {
  cot_comm *world = executor->world;
  if (!world->gpu) return cot_all_reduce(world, words, words, count, COT_U64, reduction, NULL);
  return run_on_host(
      world,
      (collective){.op = OP_ALL_REDUCE, .dtype = COT_U64, .reduction = reduction, .src = words, .dst = words},
      count);
}

cot_status rendezvous_gather(cot_executor *executor, const void *own, void *all, size_t bytes) {
  cot_comm *world = executor->world;
  if (!world->gpu) return cot_all_gather(world, own, all, bytes, COT_U8, NULL);
  return run_on_host(world, (collective){.op = OP_ALL_GATHER, .dtype = COT_U8, .src = own, .dst = all},
                     bytes);
}

static cot_status compare_programs(cot_executor *executor) {
  const cot_program *program = executor->program;
  int devices = program_device_count(program);
  uint64_t own = digest_add(program->fingerprint, executor->options.one_sided);
  uint64_t *all = calloc((size_t)devices, sizeof *all);
  if (!all) return FAIL(COT_OUT_OF_MEMORY, "no memory to compare programs");
  cot_status status = rendezvous_gather(executor, &own, all, sizeof own);
  for (int other = 1; other < devices && status == COT_OK; other++) {
    if (all[other] == all[0]) continue;
    status = FAIL(COT_MISMATCH, "devices %d and %d differ in their programs' collectives, or in one_sided",
                  program->assignment.device_ids[0], program->assignment.device_ids[other]);
  }
  free(all);
  executor->run_id = digest_add(own, executor->world->calls);
  return status;
}

cot_status rendezvous_join_world(cot_executor *executor) {
  const cot_program *program = executor->program;
  clique_key everybody = {program->assignment.device_ids, (size_t)program_device_count(program),
                          executor->identity.device_id, COT_STREAM_MAIN};
  cot_comm_options options = comm_options(executor);
  TRY(topology_acquire(executor->topology, &everybody, &options, NULL, &executor->world));
  executor->crowded = executor->world->endpoint->crowded;
  return compare_programs(executor);
}

static cot_status remember_clique(cot_executor *executor, cot_comm *comm) {
  for (size_t i = 0; i < executor->cliques.count; i++) {
    if (executor->cliques.items[i] == comm) return COT_OK;
  }
  return LIST_APPEND(&executor->cliques, comm);
}

// With pairs there is one group of all ids, so a rank in it is an id.
static void find_pairs(const cot_thunk *spec, int own_id, rendezvous *peers) {
  for (const cot_pair *pair = spec->pairs; pair < spec->pairs + spec->pair_count; pair++) {
    if (pair->target == own_id) peers->inward = pair;
    if (pair->source == own_id) peers->outward = pair;
  }
  peers->source = peers->inward ? peers->inward->source : COT_NO_RANK;
  peers->target = peers->outward ? peers->outward->target : COT_NO_RANK;
}

// Transfers need no order among themselves and no clique of their own, so they use the world.
static void use_world(const cot_executor *executor, const cot_thunk *spec, const device_group *group,
                      rendezvous *peers) {
  peers->comm = executor->world;
  if (peers->inward) peers->source = group->flattened_ids[peers->source];
  if (peers->outward) peers->target = group->flattened_ids[peers->target];
  bool sends = spec->kind == COT_THUNK_SEND;
  int self = executor->flattened_id;
  peers->key =
      digest_add_ids(executor->run_id,
                     (int[]){sends ? self : peers->source, sends ? peers->target : self, spec->channel}, 3);
  peers->weight = sends ? 1 : UINT64_MAX;
}

static cot_status join_clique(cot_executor *executor, const node *self, device_group *group) {
  const cot_thunk *spec = &self->thunk->spec;
  rendezvous *peers = self->peers;
  assignment_find_group(&executor->program->assignment, spec->groups, executor->flattened_id, group);
  if (!group->count) return COT_OK;
  if (thunk_has_pairs(spec)) find_pairs(spec, group->rank, peers);
  if (thunk_transfers(spec) || (thunk_has_pairs(spec) && executor->options.one_sided)) {
    use_world(executor, spec, group, peers);
    return COT_OK;
  }
  peers->key = digest_add_ids(digest_add(digest_add(executor->run_id, spec->kind), executor->meeting_count),
                              group->device_ids, group->count);
  peers->weight = rendezvous_weight(group->rank, (int)group->count);
  clique_key key = {group->device_ids, group->count, executor->identity.device_id, spec->stream};
  cot_comm_options options = comm_options(executor);
  clique_parent parent = {executor->world, group->flattened_ids};
  TRY(topology_acquire(executor->topology, &key, &options, &parent, &peers->comm));
  return remember_clique(executor, peers->comm);
}

cot_status rendezvous_join_cliques(cot_executor *executor) {
  const cot_program *program = executor->program;
  size_t count = 0;
  for (size_t i = 0; i < program->thunks.count; i++)
    count += thunk_communicates(&program->thunks.items[i]->spec);
  size_t devices = (size_t)program_device_count(program);
  int *lists = calloc(2 * devices, sizeof *lists);
  executor->meetings = calloc(count + 1, sizeof *executor->meetings);
  cot_status status = lists && executor->meetings ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory for cliques");
  for (size_t i = 0; i < program->thunks.count && status == COT_OK; i++) {
    const thunk *each = program->thunks.items[i];
    if (!thunk_communicates(&each->spec)) continue;
    node *self = &executor->frames[each->sequence->number].nodes[each->place];
    self->peers = &executor->meetings[executor->meeting_count++];
    status =
        join_clique(executor, self, &(device_group){.flattened_ids = lists, .device_ids = lists + devices});
    if (status != COT_OK) executor_fail(executor, each->spec.name, status);
  }
  free(lists);
  return status;
}

cot_status rendezvous_close_run(cot_executor *executor) {
  cot_comm *world = executor->world;
  uint64_t sums[2] = {executor->run_id * rendezvous_weight(world->rank, world->size), 0};
  for (executor_stream *each = executor->streams; each < executor->streams + STREAM_KINDS; each++) {
    sums[1] += each->balance;
    each->balance = 0;
  }
  TRY(rendezvous_reduce(executor, sums, LENGTH_OF(sums), COT_SUM));
  if (sums[0]) return FAIL(COT_MISMATCH, "the devices ran different executors");
  // On a GPU the devices have only queued their work.
  if (!sums[1]) return executor->gpu ? cot_barrier(world, executor->stream) : COT_OK;
  return FAIL(COT_MISMATCH,
              "a send was never received, or devices met in different collectives: their loops or branches "
              "must have gone different ways");
}

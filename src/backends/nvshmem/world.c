// Starting NVSHMEM, and finding a communicator its team.
#include <stdlib.h>

#include "backends/nvshmem/limits.h"
#include "backends/nvshmem/nvshmem.h"
#include "base/digest.h"
#include "base/process.h"
#include "device/chore.h"

shmem_world world = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
  cot_status (*work)(void *);
  void *arguments;
  cot_device *device;
  atomic_bool running;
  bool given_up;
  failure outcome;
} chore;

static cot_status try_lock(void *subject, bool *done) {
  *done = pthread_mutex_trylock(subject) == 0;
  return COT_OK;
}

cot_status shmem_lock(gpu_endpoint *gpu) {
  gpu_waiter waiter = {.gpu = gpu, .needed = COT_NO_RANK};
  return poll_until(try_lock, &world.lock, "another call is still inside NVSHMEM", gpu_limits(&waiter, 0));
}

cot_status shmem_claim(void) {
  if (!atomic_exchange(&world.busy, true)) return COT_OK;
  return FAIL(COT_UNSUPPORTED,
              "NVSHMEM is busy: it takes one rank in each process, sets up or allocates for one thread at a "
              "time, and is lost for good once that has failed");
}

void shmem_let_go(void) {
  if (!chore.given_up) atomic_store(&world.busy, false);
}

static void run_chore(void *context) {
  (void)context;
  pthread_mutex_lock(&world.lock);
  cot_status status = cuda_enter(chore.device);
  failure_capture(&chore.outcome, status == COT_OK ? cuda_leave(chore.work(chore.arguments)) : status);
  pthread_mutex_unlock(&world.lock);
  atomic_store(&chore.running, false);
}

static cot_status chore_over(void *subject, bool *done) {
  (void)subject;
  *done = !atomic_load(&chore.running);
  return *done ? failure_raise(&chore.outcome) : COT_OK;
}

cot_status shmem_run_as_chore(gpu_endpoint *gpu, cot_status (*work)(void *), void *arguments,
                              const char *what) {
  chore.work = work;
  chore.arguments = arguments;
  chore.device = gpu->device;
  atomic_store(&chore.running, true);
  chore_start(run_chore, NULL);
  gpu_waiter waiter = {.gpu = gpu, .needed = GPU_ALL_RANKS};
  cot_status status = poll_until(chore_over, NULL, what, gpu_limits(&waiter, 0));
  chore.given_up = status != COT_OK;
  return status;
}

typedef struct {
  shmem_id id;  // NVSHMEM keeps a pointer to it
  uint64_t world_id;
  int rank, size;
  int state;
  char *pool;
} start_up;

enum { TEAM_SLOT_BYTES = 2 * SHMEM_STAGING_BYTES + SHMEM_PAGE };

static cot_status initialise(void *arguments) {
  start_up *plan = arguments;
  shmem_attributes attributes = {.stamp = SHMEM_STAMP(1, shmem_attributes),
                                 .arguments = {.stamp = SHMEM_STAMP(1, shmem_init_arguments),
                                               .by_id.stamp = SHMEM_STAMP(1, shmem_id_arguments)}};
  TRY(shmem_check(shmem.nvshmemx_set_attr_uniqueid_args(plan->rank, plan->size, &plan->id, &attributes),
                  "take its unique id"));
  TRY(shmem_check(shmem.nvshmemx_hostlib_init_attr(SHMEM_WITH_ID, &attributes), "start"));
  // It can report success after failing, and the next call would then end the process.
  plan->state = shmem.nvshmemx_init_status();
  if (plan->state >= SHMEM_READY && plan->state <= SHMEM_SHARING) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "NVSHMEM did not start: its init status is %d (NVSHMEM_DEBUG=INFO says why)",
              plan->state);
}

static size_t pool_bytes(void) { return (size_t)world.team_slot_count * TEAM_SLOT_BYTES; }

static cot_status allocate_pool(void *arguments) {
  start_up *plan = arguments;
  plan->pool = shmem.nvshmem_align(SHMEM_PAGE, pool_bytes());
  if (plan->pool) shmem_note_allocation(plan->pool, pool_bytes(), SHMEM_PAGE);
  return plan->pool ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "NVSHMEM's heap has no room for the teams' staging");
}

static cot_status start_world(gpu_endpoint *gpu) {
  static start_up plan;
  plan = (start_up){.id.stamp = SHMEM_STAMP(1, shmem_id), .rank = gpu->rank, .size = gpu->size};
  if (gpu->rank == 0) {
    TRY(shmem_check(shmem.nvshmemx_get_uniqueid(&plan.id), "make a unique id"));
    TRY(process_random(&plan.world_id, sizeof plan.world_id));
  }
  TRY(gpu_share(gpu, &plan, offsetof(start_up, rank)));
  TRY(shmem_run_as_chore(gpu, initialise, &plan, "NVSHMEM is still starting"));
  uint64_t any[] = {plan.state == SHMEM_LIMITED, cuda_of(gpu->device)->has_multicast};
  TRY(gpu_consult_max(gpu, NULL, any, LENGTH_OF(any)));
  bool limited = any[0], many_hosts = gpu->control->backend->abilities & COT_ABILITY_MANY_HOSTS;
  world.multicast = any[1];
  world.sharers = plan.state == SHMEM_READY ? 1 : gpu->size;
  if (!limited) TRY(shmem_check_room(SHMEM_TEAM_SLOTS * TEAM_SLOT_BYTES, SHMEM_PAGE, world.sharers));
  uint64_t unused = SHMEM_TEAM_SLOTS -
                    min_size(SHMEM_TEAM_SLOTS, 1 + (size_t)shmem_spare_teams(world.multicast, many_hosts));
  TRY(gpu_consult_max(gpu, NULL, &unused, 1));
  world.team_slot_count = SHMEM_TEAM_SLOTS - (int)unused;
  if (!limited) TRY(shmem_run_as_chore(gpu, allocate_pool, &plan, "NVSHMEM is still allocating"));
  for (size_t i = 0; !limited && i < (size_t)world.team_slot_count; i++) {
    shmem_team_slot *team_slot = &world.team_slots[i];
    team_slot->outbox = plan.pool + i * TEAM_SLOT_BYTES;
    team_slot->inbox = team_slot->outbox + SHMEM_STAGING_BYTES;
    team_slot->arrivals = (uint64_t *)(team_slot->inbox + SHMEM_STAGING_BYTES);
    TRY(cuda_launch_copy(gpu->queue, team_slot->arrivals, NULL, sizeof *team_slot->arrivals));
  }
  TRY(cuda_drain(gpu->device, gpu->queue));
  world.id = plan.world_id | 1;
  world.limited = limited;
  world.device = gpu->device;
  world.pe = gpu->rank;
  world.size = gpu->size;
  return COT_OK;
}

typedef struct {
  shmem_team_config config;
  int rank, size;
  shmem_team team;
} team_plan;

static cot_status name_team(void *arguments) {
  return shmem_check(shmem.nvshmemx_team_get_uniqueid(&((team_plan *)arguments)->config.id), "name a team");
}

static cot_status form_team(void *arguments) {
  team_plan *plan = arguments;
  return shmem_check(
      shmem.nvshmemx_team_init(&plan->team, &plan->config, SHMEM_CONFIG_HAS_ID, plan->size, plan->rank),
      "make a team");
}

static cot_status make_team(gpu_endpoint *gpu, shmem_team *out) {
  static team_plan plan;
  plan = (team_plan){.config = {.stamp = SHMEM_STAMP(2, shmem_team_config), .contexts = SHMEM_CONFIG_UNSET},
                     .rank = gpu->rank,
                     .size = gpu->size};
  if (gpu->rank == 0) TRY(shmem_run_as_chore(gpu, name_team, &plan, "NVSHMEM is still naming a team"));
  TRY(gpu_share(gpu, &plan.config.id, sizeof plan.config.id));
  TRY(shmem_run_as_chore(gpu, form_team, &plan, "NVSHMEM is still making a team"));
  *out = plan.team;
  return COT_OK;
}

static cot_status reduce_once(void *arguments) {
  const shmem_team_slot *team_slot = arguments;
  void *queue;
  TRY(cuda_queue_ops.open(world.device, &queue));
  int result = shmem.nvshmemx_barrier_on_stream(team_slot->team, queue);
  if (!result)
    result = shmem.reduce[COT_U8][COT_MAX](team_slot->team, team_slot->inbox, team_slot->outbox,
                                           SHMEM_LARGE_REDUCTION, queue);
  cot_status status = result ? shmem_check(result, "prepare a team") : cuda_drain(world.device, queue);
  cuda_queue_ops.close(world.device, queue);
  return status;
}

static cot_status find_team_slot(shmem_endpoint *self, bool first) {
  gpu_endpoint *gpu = &self->gpu;
  uint64_t members = digest_add_ids(0, self->pes, (size_t)gpu->size) | 1;  // 0 is a new team slot's
  // Idle team slots of these members come before new ones.
  uint64_t unfit[2 * SHMEM_TEAM_SLOTS];
  for (size_t i = 0; i < SHMEM_TEAM_SLOTS; i++) {
    bool taken = i >= (size_t)world.team_slot_count || atomic_load(&world.team_slots[i].taken);
    unfit[i] = taken || world.team_slots[i].members != members;
    unfit[SHMEM_TEAM_SLOTS + i] = taken || world.team_slots[i].members != 0;
  }
  TRY(gpu_consult_max(gpu, NULL, unfit, LENGTH_OF(unfit)));
  size_t choice = 0;
  while (choice < LENGTH_OF(unfit) && unfit[choice]) choice++;
  if (choice == LENGTH_OF(unfit))
    return FAIL(COT_UNSUPPORTED,
                "the nvshmem backend has used up its %d teams; NVSHMEM_MAX_TEAMS can raise that to %d",
                world.team_slot_count, SHMEM_TEAM_SLOTS);
  shmem_team_slot *team_slot = self->team_slot = &world.team_slots[choice % SHMEM_TEAM_SLOTS];
  atomic_store(&team_slot->taken, true);
  if (team_slot->members) return COT_OK;
  team_slot->members = members;
  team_slot->team = SHMEM_WORLD;
  if (!first) TRY(make_team(gpu, &team_slot->team));
  if (!world.multicast || !shmem_copies_teams_late()) return COT_OK;
  return shmem_run_as_chore(gpu, reduce_once, team_slot, "NVSHMEM is still preparing a team");
}

static cot_status join_world(shmem_endpoint *self) {
  gpu_endpoint *gpu = &self->gpu;
  bool first = !world.id;
  if (first && shmem.nvshmemx_init_status() != SHMEM_UNSTARTED)
    return FAIL(COT_UNSUPPORTED, "NVSHMEM has been started in this process already, and has only one world");
  if (!first && world.device != gpu->device)
    return FAIL(COT_UNSUPPORTED, "NVSHMEM takes one GPU in each process, and is on %s", world.device->name);
  uint64_t ids[] = {world.id, ~world.id};
  TRY(gpu_consult_max(gpu, NULL, ids, LENGTH_OF(ids)));
  if (ids[0] != ~ids[1])
    return FAIL(COT_UNSUPPORTED, "the ranks were not all in the communicator that first started NVSHMEM");
  if (first) TRY(start_world(gpu));
  TRY(gpu_consult(gpu, NULL,
                  (collective){.op = OP_ALL_GATHER,
                               .dtype = COT_S32,
                               .bytes = sizeof world.pe,
                               .src = (char *)&world.pe,
                               .dst = (char *)self->pes}));
  return world.limited || gpu->size == 1 ? COT_OK : find_team_slot(self, first);
}

cot_status shmem_open(gpu_endpoint *gpu, const join_params *params) {
  (void)params;
  shmem_endpoint *self = shmem_of(gpu);
  gpu->scope = &world;
  self->pes = calloc((size_t)gpu->size, sizeof *self->pes);
  if (!self->pes) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  TRY(cuda_queue_ops.open(gpu->device, &self->access_queue));
  TRY(shmem_load());
  // Two ranks of one process cannot both get this before the first step, which neither then completes.
  TRY(shmem_claim());
  cot_status status = join_world(self);
  shmem_let_go();
  return status;
}

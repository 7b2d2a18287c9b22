// The NVSHMEM backend: its state, which the files of this folder share.
//
// NVSHMEM has one world in a process, started by the first communicator and never finalised, since that takes
// a barrier. Later communicators are teams of its PEs. It meets most errors by calling exit, so nothing is
// asked of it that it might refuse.
#pragma once

#include "backends/gpu/collectives.h"
#include "backends/nvshmem/api.h"

extern const backend nvshmem_backend;

enum { SHMEM_TEAM_SLOTS = 32, SHMEM_STAGING_BYTES = 1 << 20, SHMEM_PAGE = 4096 };

// Only the whole world can allocate, so it sets aside the symmetric memory of all teams as it starts. A team
// slot keeps its team for good, and serves one communicator of those members after another.
typedef struct {
  atomic_bool taken;
  uint64_t members;  // a digest; 0 while the team slot is new
  shmem_team team;
  char *outbox, *inbox;  // SHMEM_STAGING_BYTES each
  uint64_t *arrivals;    // a signal that counts the puts into the inbox
  uint64_t expected;     // what it will be once the launched work is over
} shmem_team_slot;

typedef struct {
  pthread_mutex_t lock;  // NVSHMEM's calls must be serialised
  atomic_bool busy;      // one thread at a time starts a team or allocates; for good once such a call hangs
  uint64_t id;           // 0 until it has started
  bool limited;          // several PEs share a GPU without MPS
  bool multicast;        // some PE is on an NVSwitch
  cot_device *device;
  int pe, size;
  int sharers;          // PEs that may take this GPU's memory
  int team_slot_count;  // as many as NVSHMEM has teams for
  shmem_team_slot team_slots[SHMEM_TEAM_SLOTS];
} shmem_world;

extern shmem_world world;

typedef struct {
  gpu_endpoint gpu;
  int *pes;                    // for each rank
  shmem_team_slot *team_slot;  // NULL for a single rank, and in a limited world
  void *access_queue;          // for one-sided calls that block
} shmem_endpoint;

static inline shmem_endpoint *shmem_of(gpu_endpoint *gpu) { return (shmem_endpoint *)gpu; }

// world.c

cot_status shmem_open(gpu_endpoint *gpu, const join_params *params);

// Takes world.lock, under the communicator's timeout.
cot_status shmem_lock(gpu_endpoint *gpu);

// Takes world.busy, or fails at once. Letting go does nothing after a chore has been given up.
cot_status shmem_claim(void);
void shmem_let_go(void);

// Runs a call that waits for other PEs and cannot be interrupted, as a chore, under the communicator's
// timeout. The caller has claimed the world, and `arguments` is static, since the call may outlast the wait.
cot_status shmem_run_as_chore(gpu_endpoint *gpu, cot_status (*work)(void *), void *arguments,
                              const char *what);

// collectives.c
cot_status shmem_admit(endpoint *self, const collective *call);
cot_status shmem_launch(gpu_endpoint *gpu, const collective *call, const gpu_agreement *agreement,
                        cu_stream queue);

// heap.c
cot_status shmem_alloc(endpoint *self, const collective *call, void **out);
bool shmem_free(void *memory);

// one_sided.c
cot_status shmem_locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                        void **out);
cot_status shmem_admit_access(endpoint *self, const remote_access *access);
cot_status shmem_access(endpoint *self, const remote_access *access);

#include "backends/shm/symmetric.h"

#include <sys/mman.h>

#include "backends/shm/staging.h"
#include "backends/shm/step.h"
#include "base/machine.h"
#include "base/process.h"
#include "base/shared_file.h"

// It starts as zeros. Every rank stores the same sizes.
typedef struct {
  atomic_size_t part_bytes;  // as asked for
  atomic_size_t part_stride;
  atomic_int size;
  atomic_int freed_count;
  atomic_bool freed[MOST_RANKS];
} header;

_Static_assert(sizeof(header) <= 4096, "the header fits the smallest page");

typedef struct {
  uint64_t offset;  // in the shared file
  size_t part_stride;
  mapping *map;
} allocation;

_Atomic uint64_t symmetric_frees;

static size_t header_bytes(void) { return shared_file_page_bytes(); }

static size_t part_offset(const allocation *made, int rank) {
  return header_bytes() + (size_t)rank * made->part_stride;
}

// Asking for more than there is would not fail: it would bring the kernel's out-of-memory killer.
static cot_status check_room(shm_endpoint *shm, size_t bytes) {
  enum { TOO_SMALL_TO_ASK = 1 << 20 };
  int size = shm->size;
  if (bytes < TOO_SMALL_TO_ASK / (size_t)size) return COT_OK;
  memory_room room = machine_memory_room();
  step_draft(shm)->answer = room.group;
  cot_status status = step_take(shm);
  if (status != COT_OK) return group_fail(&shm->group, status);
  size_t sharers = 0;
  for (int rank = 0; rank < size; rank++)
    sharers += rank == shm->rank || step_slot(shm, rank)->answer == room.group;
  size_t available = min_size(machine_memory_available(), SIZE_MAX / 4);
  if (bytes > available / (size_t)size) {
    return FAIL(COT_OUT_OF_MEMORY, "%d ranks of %zu bytes need more than the %zu that are available", size,
                bytes, available);
  }
  if (bytes * sharers <= room.bytes) return COT_OK;
  return FAIL(COT_OUT_OF_MEMORY, "%zu bytes are needed, and the control group's memory limit leaves %zu",
              bytes * sharers, room.bytes);
}

// Gives all ranks the status and message of the lowest rank whose `status` is not COT_OK.
static cot_status agree(shm_endpoint *shm, cot_status status, failure *refusal) {
  staging_advance(shm);
  if (status != COT_OK) {
    failure_capture((failure *)staging_block(shm, shm->rank),
                    FAIL(status, "alloc failed on rank %d: %s", shm->group.self->name, cot_last_error()));
  }
  int objector = COT_NO_RANK;
  TRY(step_vote(shm, status != COT_OK, &objector));
  if (objector != COT_NO_RANK) *refusal = *(const failure *)staging_block(shm, objector);
  return COT_OK;
}

// Large parts start where a huge page could. What is skipped stays a hole in the file.
static uint64_t reserve(shm_endpoint *shm, const allocation *made) {
  size_t slack = made->part_stride >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
  uint64_t start = group_reserve(&shm->group, part_offset(made, shm->size) + slack);
  return slack ? round_up(start + header_bytes(), HUGE_PAGE_BYTES) - header_bytes() : start;
}

static cot_status commit_and_map(shm_endpoint *shm, allocation *made) {
  host_group *group = &shm->group;
  int descriptor = group_descriptor(group);
  TRY(shared_file_commit(descriptor, made->offset, header_bytes(), NULL));
  TRY(shared_file_commit(descriptor, made->offset + part_offset(made, shm->rank), made->part_stride,
                         &group->self->pulse));
  mapping wanted = {.key = {group->table->file, made->offset},
                    .bytes = part_offset(made, shm->size),
                    .owned_descriptor = -1,
                    .symmetric = true};
  TRY(mapping_open(wanted, descriptor, &made->map));
  shared_file_try_huge_pages(made->map->base + part_offset(made, shm->rank), made->part_stride,
                             &group->self->pulse);
  header *head = (header *)made->map->base;
  atomic_store(&head->part_stride, made->part_stride);
  atomic_store(&head->part_bytes, shm->call->bytes);
  atomic_store(&head->size, shm->size);
  return COT_OK;
}

cot_status symmetric_alloc(shm_endpoint *shm, const collective *call, void **out, failure *refusal) {
  TRY(step_open(shm, call));
  if (call->bytes == 0) return COT_OK;
  cot_status room = check_room(shm, call->bytes);
  TRY(group_status(&shm->group));
  TRY(agree(shm, room, refusal));
  if (refusal->status != COT_OK) return COT_OK;

  allocation made = {.part_stride = round_up(call->bytes, shared_file_page_bytes())};
  if (shm->rank == 0) made.offset = step_draft(shm)->answer = reserve(shm, &made);
  TRY(step_take(shm));
  if (shm->rank != 0) made.offset = step_slot(shm, 0)->answer;

  cot_status status = agree(shm, commit_and_map(shm, &made), refusal);
  if (status == COT_OK && refusal->status == COT_OK && made.map) {
    *out = made.map->base + part_offset(&made, shm->rank);
    return COT_OK;
  }
  mapping_release(made.map);
  int descriptor = group_descriptor(&shm->group);
  shared_file_discard(descriptor, made.offset + part_offset(&made, shm->rank), made.part_stride);
  // After a refusal, nobody has the memory. After a failure, a rank that finished the last step may.
  if (status == COT_OK) shared_file_discard(descriptor, made.offset, header_bytes());
  return status;
}

cot_status symmetric_find_part(const shm_endpoint *shm, const char *name, const void *memory,
                               symmetric_part *out) {
  mapping *map = mapping_containing(memory, 1);
  bool ours = map && map->key.file == shm->group.map->key.file;
  bool freed = false;
  if (ours) {
    const header *head = (const header *)map->base;
    size_t stride = atomic_load(&head->part_stride);
    *out = (symmetric_part){map->base + header_bytes() + (size_t)shm->rank * stride,
                            atomic_load(&head->part_bytes), stride};
    freed = atomic_load(&head->freed[shm->rank]);
  }
  mapping_release(map);
  if (!ours)
    return FAIL(COT_INVALID_ARGUMENT, "%s is not in memory from cot_alloc on this communicator", name);
  if (!freed && (uintptr_t)memory - (uintptr_t)out->start < out->stride) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT,
              "%s is not in this rank's own part of the symmetric memory, or that has been freed", name);
}

// Returns whether `memory` is the start of a part that has not been freed before.
static bool release_part(mapping *map, const char *memory) {
  header *head = (header *)map->base;
  size_t stride = atomic_load(&head->part_stride);
  size_t offset = (size_t)(memory - map->base) - header_bytes();
  if (stride == 0 || offset >= map->bytes || offset % stride != 0) return false;
  // A forked child only lets go of its copy of the mapping.
  if (map->generation != process_generation) return true;
  if (atomic_exchange(&head->freed[offset / stride], true)) return false;
  int size = atomic_load(&head->size);
  if (atomic_fetch_add(&head->freed_count, 1) + 1 == size) madvise(map->base, map->bytes, MADV_REMOVE);
  return true;
}

bool symmetric_free(void *memory) {
  mapping *map = mapping_containing(memory, 1);
  if (!map) return false;
  atomic_fetch_add(&symmetric_frees, 1);
  if (release_part(map, memory)) mapping_release(map);
  mapping_release(map);
  return true;
}

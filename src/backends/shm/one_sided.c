// Put, get and signals: plain loads and stores in the peers' parts of symmetric memory.
#include "backends/shm/one_sided.h"

#include "backends/shm/copy.h"
#include "backends/shm/symmetric.h"
#include "backends/signals.h"
#include "bootstrap/diagnosis.h"

// What a thread remembers, so that the usual access takes no lock.
typedef struct {
  uint64_t file;  // with `rank`, names the endpoint
  int rank;
  uint64_t frees;
  symmetric_part parts[4];
  copy_habit habit;
} thread_memory;

ALWAYS_INLINE thread_memory *recall(const shm_endpoint *shm) {
  static _Thread_local thread_memory memory;
  thread_memory *known = &memory;
  __asm__("" : "+r"(known));  // or the compiler asks the loader for this address again at each use
  uint64_t file = shm->group.map->key.file;
  uint64_t frees = atomic_load(&symmetric_frees);
  if (UNLIKELY(known->file != file || known->rank != shm->rank || known->frees != frees)) {
    *known = (thread_memory){.file = file, .rank = shm->rank, .frees = frees, .habit = known->habit};
  }
  return known;
}

static COLD cot_status learn_part(const shm_endpoint *shm, thread_memory *known, const char *name,
                                  const void *memory, size_t bytes) {
  symmetric_part part;
  TRY(symmetric_find_part(shm, name, memory, &part));
  size_t offset = (size_t)((const char *)memory - part.start);
  if (offset > part.bytes || bytes > part.bytes - offset) {
    return FAIL(COT_INVALID_ARGUMENT, "%s is out of range: %zu bytes at offset %zu of an allocation of %zu",
                name, bytes, offset, part.bytes);
  }
  memmove(known->parts + 1, known->parts, sizeof known->parts - sizeof part);
  known->parts[0] = part;
  return COT_OK;
}

ALWAYS_INLINE cot_status locate(const shm_endpoint *shm, thread_memory *known, const char *name,
                                const void *memory, size_t bytes, int rank, void **out) {
  const symmetric_part *part = known->parts;
  for (; part < known->parts + LENGTH_OF(known->parts); part++) {
    size_t offset = (uintptr_t)memory - (uintptr_t)part->start;
    if (offset < part->bytes && bytes <= part->bytes - offset) break;
  }
  if (UNLIKELY(part == known->parts + LENGTH_OF(known->parts))) {
    TRY(learn_part(shm, known, name, memory, bytes));
    part = known->parts;
  }
  *out = (char *)memory + (ptrdiff_t)(rank - shm->rank) * (ptrdiff_t)part->stride;
  return COT_OK;
}

cot_status one_sided_locate(endpoint *self, const char *name, const void *memory, size_t bytes, int rank,
                            void **out) {
  return locate(shm_of(self), recall(shm_of(self)), name, memory, bytes, rank, out);
}

ALWAYS_INLINE void move(const shm_endpoint *shm, thread_memory *known, const remote_access *access, char *dst,
                        const char *src) {
  bool streaming = tuning_streams(&shm->tuned, 2 * access->bytes);
  if (access->peer == shm->rank) {
    memmove(dst, src, access->bytes);
  } else if (access->kind == ACCESS_GET || streaming) {
    copy_result(shm, dst, src, access->bytes, streaming);
  } else {
    copy_outbound(shm, &known->habit, dst, src, access->bytes);
  }
}

ALWAYS_INLINE cot_status put(shm_endpoint *shm, const remote_access *access) {
  thread_memory *known = recall(shm);
  void *dst = NULL;
  void *signal = NULL;
  if (access->bytes) TRY(locate(shm, known, "dst", access->dst, access->bytes, access->peer, &dst));
  if (access->signal)
    TRY(locate(shm, known, "signal", access->signal, sizeof(uint64_t), access->peer, &signal));
  if (dst) move(shm, known, access, dst, access->src);
  if (!signal) return COT_OK;
  // These pair with the acquire in signal_value.
  if (access->op == COT_SIGNAL_SET) {
    atomic_store_explicit((_Atomic uint64_t *)signal, access->value, memory_order_release);
  } else {
    atomic_fetch_add_explicit((_Atomic uint64_t *)signal, access->value, memory_order_release);
  }
  bell_ring(&shm->group.table->members[access->peer].mail);
  return COT_OK;
}

// A shrink waits for the puts that it cannot fence out; see fence.h.
static cot_status put_counted(shm_endpoint *shm, const remote_access *access) {
  // Either the shrink sees this count, or we see the failure that it began with.
  atomic_fetch_add(&shm->group.self->puts, 1);
  cot_status status = group_status(&shm->group);
  if (status == COT_OK) status = put(shm, access);
  atomic_fetch_sub(&shm->group.self->puts, 1);
  return status;
}

static cot_status get(shm_endpoint *shm, const remote_access *access) {
  if (access->bytes == 0) return COT_OK;
  thread_memory *known = recall(shm);
  void *src = NULL;
  TRY(locate(shm, known, "src", access->src, access->bytes, access->peer, &src));
  move(shm, known, access, access->dst, src);
  // The owner may have carried on without this rank, and reused the memory. The failure came before that.
  atomic_thread_fence(memory_order_acquire);
  return shm_status(shm);
}

typedef struct {
  shm_endpoint *shm;
  const remote_access *access;
} signal_waiter;

static uint64_t signal_value(void *context) {
  return atomic_load_explicit((_Atomic uint64_t *)((signal_waiter *)context)->access->signal,
                              memory_order_acquire);
}

static inline bell *unmet(void *context) {
  signal_waiter *waiter = context;
  return access_satisfied(waiter->access, signal_value(context)) ? NULL : &waiter->shm->group.self->mail;
}

static void describe_wait(signal_waiter *waiter, text *out) {
  signal_describe_wait(waiter->access, signal_value(waiter), out);
}

static cot_status check(void *context) {
  signal_waiter *waiter = context;
  TRY(shm_status(waiter->shm));
  if (group_check_source(&waiter->shm->group, waiter->access->peer) == COT_OK) return COT_OK;
  text name = {0};
  describe_wait(waiter, &name);
  return FAIL_WITHIN(COT_PEER_LOST, "%s on rank %d", name.chars, waiter->shm->rank);
}

static void describe(void *context, text *out) {
  signal_waiter *waiter = context;
  describe_wait(waiter, out);
  describe_awaited_source(&waiter->shm->group, waiter->access->peer, out);
}

static bool claim_warning(void *context) {
  return shm_claim_own_warning(((signal_waiter *)context)->shm, signal_value(context));
}

static double timeout(void *context) {
  return endpoint_timeout(&((signal_waiter *)context)->shm->base, NULL);
}

static cot_status wait_for_signal(shm_endpoint *shm, const remote_access *access) {
  static const wait_kind for_signal = {.pending = unmet,
                                       .check = check,
                                       .progress = signal_value,
                                       .timeout = timeout,
                                       .describe = describe,
                                       .claim_warning = claim_warning};
  void *own = NULL;
  TRY(locate(shm, recall(shm), "signal", access->signal, sizeof(uint64_t), shm->rank, &own));
  signal_waiter waiter = {shm, access};
  if (shm_spins(shm) && wait_spin(unmet, &waiter)) return COT_OK;
  cot_status status = wait_until(&for_signal, &waiter, (wait_limits){.crowded = shm->base.crowded});
  if (status == COT_TIMEOUT)
    failure_blame(COT_CAUSE_LATE, access->peer < 0 ? COT_NO_RANK : access->peer, shm->rank);
  return status == COT_OK ? COT_OK : shm_fail(shm, status);
}

cot_status one_sided_run(endpoint *self, const remote_access *access) {
  shm_endpoint *shm = shm_of(self);
  TRY(shm_status(shm));
  switch (access->kind) {
    case ACCESS_PUT:
      return access->stream || shm->group.shares_process ? put_counted(shm, access) : put(shm, access);
    case ACCESS_GET:
      return get(shm, access);
    case ACCESS_WAIT:
      return wait_for_signal(shm, access);
    default:
      atomic_thread_fence(memory_order_seq_cst);
      return COT_OK;
  }
}

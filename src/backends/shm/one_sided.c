// Put, get and signals: plain loads and stores in the peers' parts of symmetric memory.
#include "backends/shm/one_sided.h"

#include <inttypes.h>

#include "backends/shm/copy.h"
#include "backends/shm/symmetric.h"
#include "bootstrap/diagnosis.h"

static void move(const shm_endpoint *shm, int peer, char *dst, const char *src, size_t bytes) {
  if (peer == shm->rank) {
    memmove(dst, src, bytes);
  } else {
    copy_result(shm, dst, src, bytes, bytes >= shm->tuned.stream_from / 2);
  }
}

static cot_status put(shm_endpoint *shm, const remote_access *access) {
  void *dst = NULL;
  void *signal = NULL;
  if (access->bytes) TRY(symmetric_locate(&shm->base, "dst", access->dst, access->bytes, access->peer, &dst));
  if (access->signal)
    TRY(symmetric_locate(&shm->base, "signal", access->signal, sizeof(uint64_t), access->peer, &signal));
  if (dst) move(shm, access->peer, dst, access->src, access->bytes);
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

static cot_status get(shm_endpoint *shm, const remote_access *access) {
  if (access->bytes == 0) return COT_OK;
  void *src = NULL;
  TRY(symmetric_locate(&shm->base, "src", access->src, access->bytes, access->peer, &src));
  move(shm, access->peer, access->dst, src, access->bytes);
  return COT_OK;
}

typedef struct {
  shm_endpoint *shm;
  const remote_access *access;
} signal_waiter;

static uint64_t signal_value(void *context) {
  return atomic_load_explicit((_Atomic uint64_t *)((signal_waiter *)context)->access->signal,
                              memory_order_acquire);
}

// For each comparison, whether it holds when the signal is below, at or above the value.
static const struct {
  const char *symbol;
  bool holds[3];
} comparisons[] = {
    [COT_EQ] = {"==", {false, true, false}}, [COT_NE] = {"!=", {true, false, true}},
    [COT_LT] = {"<", {true, false, false}},  [COT_LE] = {"<=", {true, true, false}},
    [COT_GT] = {">", {false, false, true}},  [COT_GE] = {">=", {false, true, true}},
};

static bell *unmet(void *context) {
  signal_waiter *waiter = context;
  uint64_t now = signal_value(context);
  uint64_t value = waiter->access->value;
  return comparisons[waiter->access->comparison].holds[(now >= value) + (now > value)]
             ? NULL
             : &waiter->shm->group.self->mail;
}

static void describe_wait(signal_waiter *waiter, text *out) {
  text_append(out, "signal_wait(%s %" PRIu64 ", now %" PRIu64 ")",
              comparisons[waiter->access->comparison].symbol, waiter->access->value, signal_value(waiter));
}

static cot_status check(void *context) {
  signal_waiter *waiter = context;
  TRY(shm_status(waiter->shm));
  if (group_check_source(&waiter->shm->group, waiter->access->peer) == COT_OK) return COT_OK;
  text name = {0};
  describe_wait(waiter, &name);
  return FAIL(COT_PEER_LOST, "%s on rank %d: %s", name.chars, waiter->shm->rank, cot_last_error());
}

static void describe(void *context, text *out) {
  signal_waiter *waiter = context;
  describe_wait(waiter, out);
  describe_awaited_source(&waiter->shm->group, waiter->access->peer, out);
}

static bool claim_warning(void *context) {
  return shm_claim_own_warning(((signal_waiter *)context)->shm, signal_value(context));
}

static cot_status wait_for_signal(shm_endpoint *shm, const remote_access *access) {
  static const wait_kind for_signal = {.pending = unmet,
                                       .check = check,
                                       .progress = signal_value,
                                       .describe = describe,
                                       .claim_warning = claim_warning};
  void *own = NULL;
  TRY(symmetric_locate(&shm->base, "signal", access->signal, sizeof(uint64_t), shm->rank, &own));
  cot_status status =
      wait_until(&for_signal, &(signal_waiter){shm, access}, (wait_limits){shm->timeout, shm->base.crowded});
  return status == COT_OK ? COT_OK : shm_fail(shm, status);
}

cot_status one_sided_run(endpoint *self, const remote_access *access) {
  shm_endpoint *shm = shm_of(self);
  TRY(shm_status(shm));
  switch (access->kind) {
    case ACCESS_PUT:
      return put(shm, access);
    case ACCESS_GET:
      return get(shm, access);
    case ACCESS_WAIT:
      return wait_for_signal(shm, access);
    default:
      atomic_thread_fence(memory_order_seq_cst);
      return COT_OK;
  }
}

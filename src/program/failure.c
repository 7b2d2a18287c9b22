// An executor's first failure, and its way to the other devices. Whoever waits for this device does so in one
// of its communicators, and on being woken fails all of its own, so the news reaches everybody.
#include <math.h>

#include "comm/comm.h"
#include "program/executor.h"

// The world, and then the cliques. The world is NULL until the executor has joined it.
static size_t comm_count(const cot_executor *executor) {
  return executor->world ? 1 + executor->cliques.count : 0;
}

static cot_comm *comm_at(const cot_executor *executor, size_t index) {
  return index ? executor->cliques.items[index - 1] : executor->world;
}

// The communicators are asked, since an event passes on only a failure's sentence.
static bool adopt_located(cot_executor *executor) {
  for (size_t i = 0; i < comm_count(executor); i++) {
    failure_capture(&executor->first, endpoint_status(comm_at(executor, i)->endpoint));
    if (executor->first.located) return true;
  }
  return false;
}

static void locate(cot_executor *executor, const char *name, const failure *cause) {
  int device = executor->identity.device_id;
  cot_status status = failure_raise(cause);
  failure_capture(&executor->first, name
                                        ? FAIL_WITHIN(status, "instruction %.200s on device %d", name, device)
                                        : FAIL_WITHIN(status, "the program on device %d", device));
  executor->first.located = true;
}

// The ranks in the failure's facts are those of the communicator that it came from, which has it already.
static void tell(cot_comm *comm, failure news) {
  news.facts = (failure_facts){COT_CAUSE_GAVE_UP, comm->rank, COT_NO_RANK, 0};
  endpoint_fail(comm->endpoint, &news);
}

void executor_fail(cot_executor *executor, const char *name, cot_status status) {
  if (atomic_exchange(&executor->failed, true)) return;
  failure own;
  failure_capture(&own, status);
  if (!adopt_located(executor)) locate(executor, name, &own);
  for (size_t i = 0; i < comm_count(executor); i++) tell(comm_at(executor, i), executor->first);
  IGNORE(failure_raise(&executor->first));
  atomic_store_explicit(&executor->explained, true, memory_order_release);  // pairs with unexplained
  bell_ring(&executor->failure_known);
}

static bell *unexplained(void *context) {
  cot_executor *executor = context;
  return atomic_load_explicit(&executor->explained, memory_order_acquire) ? NULL : &executor->failure_known;
}

cot_status executor_status(cot_executor *executor) {
  if (LIKELY(!executor_failed(executor))) return COT_OK;
  IGNORE(wait_until(&(wait_kind){.pending = unexplained}, executor, (wait_limits){INFINITY, true}));
  return failure_raise(&executor->first);
}

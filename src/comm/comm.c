// A communicator's life, from its options to its end.
#include "comm/comm.h"

#include <coterie/device.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/options.h"
#include "base/settings.h"
#include "base/trace.h"
#include "bootstrap/address.h"
#include "comm/ordering.h"
#include "comm/placement.h"
#include "device/device.h"

cot_status comm_copy_options(const cot_comm_options *options, cot_comm_options *out) {
  TRY(options_read(options, "cot_comm_options", SIZE_THROUGH(cot_comm_options, cancel), out, sizeof *out));
  out->struct_size = sizeof *out;
  return COT_OK;
}

static cot_status read_threads(const cot_comm_options *given, const cot_comm *parent, worker_options *out) {
  if (given->threads < 0) return FAIL(COT_INVALID_ARGUMENT, "the threads option is %d", given->threads);
  if (given->thread_pool && !(given->thread_pool->size && given->thread_pool->run))
    return FAIL(COT_INVALID_ARGUMENT, "the thread pool needs both its functions, size and run");
  if (parent) *out = parent->threads;
  if (given->threads) out->most = given->threads;
  if (given->thread_pool) out->lent = *given->thread_pool;
  if (out->most || !setting_text("COTERIE_THREADS")) return COT_OK;
  return setting_integer("COTERIE_THREADS", 1, INT_MAX, &out->most);
}

static cot_status read_gpu_settings(const cot_comm_options *given, const cot_comm *parent,
                                    gpu_settings *out) {
  if (given->nccl_max_ctas < 0)
    return FAIL(COT_INVALID_ARGUMENT, "the nccl_max_ctas option is %d", given->nccl_max_ctas);
  if (parent) *out = parent->gpu_settings;
  if (given->nccl_max_ctas) out->max_ctas = given->nccl_max_ctas;
  out->split_share |= given->nccl_split_share;
  out->nonblocking |= given->nccl_nonblocking;
  return COT_OK;
}

cot_status comm_read_options(const cot_comm_options *options, const cot_comm *parent, comm_terms *out) {
  cot_comm_options given;
  TRY(comm_copy_options(options, &given));
  *out = (comm_terms){.timeout = given.timeout,
                      .address = given.address,
                      .store = given.store,
                      .cancel = given.cancel,
                      .members = given.members};
  if (!(given.timeout >= 0))
    return FAIL(COT_INVALID_ARGUMENT, "the timeout is %g, not a number of seconds", given.timeout);
  if (given.timeout == 0 && parent) out->timeout = cot_comm_timeout(parent);
  if (out->timeout == 0) TRY(setting_timeout(&out->timeout));
  TRY(read_threads(&given, parent, &out->threads));
  TRY(read_gpu_settings(&given, parent, &out->gpu_settings));
  TRY(address_check(given.address, "the address option"));
  cot_device *device = device_or_host(given.device || !parent ? given.device : parent->gpu);
  out->gpu = device == cot_device_host() ? NULL : device;
  if (!given.backend && out->gpu && parent && parent->gpu) given.backend = parent->endpoint->backend->name;
  out->named = given.backend && *given.backend;
  return backend_choose(given.backend, device, &out->backend);
}

cot_status comm_join(const comm_terms *terms, const join_params *params, const int *parent_ranks,
                     cot_comm **out) {
  TRY(cancel_check(terms->cancel));
  TRY(trace_start(params->rank));
  cot_comm *comm = calloc(1, sizeof *comm + (size_t)params->size * sizeof comm->parent_ranks[0]);
  if (!comm) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  join_params placed = *params;
  placed.device = comm->gpu = terms->gpu;
  placed.threads = comm->threads = terms->threads;
  placed.gpu = comm->gpu_settings = terms->gpu_settings;
  descriptors_hold_standard();  // for the resolver, and the libraries that a backend starts
  cot_status status =
      placement_join(terms->named || terms->gpu ? terms->backend : NULL, &placed, &comm->endpoint);
  descriptors_release_standard();
  if (status != COT_OK) {
    free(comm);
    return status;
  }
  comm->rank = params->rank;
  comm->size = params->size;
  comm->generation = process_generation;
  comm->key = params->key;
  atomic_init(&comm->references, 1);
  for (int rank = 0; rank < comm->size; rank++)
    comm->parent_ranks[rank] = parent_ranks ? parent_ranks[rank] : COT_NO_RANK;
  cancel_listen(&comm->on_cancel, terms->cancel, comm_cancel, comm);
  *out = comm;
  return COT_OK;
}

void comm_fail(cot_comm *comm, cot_status status, const char *what_format, ...) {
  if (comm->generation != process_generation) return;
  text message = {0};
  text_append(&message, "rank %d ", comm->rank);
  va_list arguments;
  va_start(arguments, what_format);
  text_append_list(&message, what_format, arguments);
  va_end(arguments);
  cot_cause cause = atomic_load(&comm->destroyed) ? COT_CAUSE_LEFT : COT_CAUSE_GAVE_UP;
  failure report = {.status = status, .facts = {cause, comm->rank, COT_NO_RANK, 0}};
  memcpy(report.message, message.chars, sizeof report.message);
  endpoint_fail(comm->endpoint, &report);
}

void comm_cancel(void *comm) { comm_fail(comm, COT_CANCELLED, "was cancelled by its token"); }

void cot_comm_abort(cot_comm *comm) {
  if (comm) comm_fail(comm, COT_CANCELLED, "aborted the communicator");
}

cot_status cot_comm_status(cot_comm *comm) {
  TRY(comm_check(comm));
  return endpoint_status(comm->endpoint);
}

cot_status cot_comm_failure(cot_comm *comm, cot_failure *out) {
  TRY(comm_check(comm));
  if (!out || out->struct_size < sizeof *out)
    return FAIL(COT_INVALID_ARGUMENT, "out is NULL, or its struct_size is not sizeof(cot_failure)");
  error_guard guard;
  error_guard_begin(&guard);
  cot_status status = endpoint_status(comm->endpoint);
  failure_facts facts = status == COT_OK ? (failure_facts){0} : failure_last_facts();
  if (facts.cause == COT_CAUSE_NONE)
    facts = (failure_facts){status == COT_OK ? COT_CAUSE_NONE : COT_CAUSE_OTHER, COT_NO_RANK, COT_NO_RANK,
                            facts.call};
  *out = (cot_failure){out->struct_size, status, facts.cause, facts.rank, facts.other_rank, facts.call};
  return error_guard_end(&guard, COT_OK);
}

static cot_status check_new_timeout(const cot_comm *comm, double seconds) {
  TRY(comm_check(comm));
  return seconds > 0
             ? COT_OK
             : FAIL(COT_INVALID_ARGUMENT, "the timeout is %g, not a positive number of seconds", seconds);
}

cot_status cot_comm_set_timeout(cot_comm *comm, double seconds) {
  TRY(check_new_timeout(comm, seconds));
  for (endpoint *each = comm->endpoint; each; each = each->host) atomic_store(&each->timeout, seconds);
  return COT_OK;
}

cot_status cot_comm_set_next_timeout(cot_comm *comm, double seconds) {
  TRY(check_new_timeout(comm, seconds));
  comm->next_timeout = seconds;
  return COT_OK;
}

double cot_comm_timeout(const cot_comm *comm) { return comm ? endpoint_timeout(comm->endpoint, NULL) : -1; }

void comm_release(cot_comm *comm) {
  if (!reference_drop(&comm->references)) return;
  comm->endpoint->backend->release(comm->endpoint, comm->generation != process_generation);
  group_records_free(comm->groups);
  free(comm);
}

void cot_comm_destroy(cot_comm *comm) {
  if (!comm) return;
  cancel_unlisten(&comm->on_cancel);
  if (comm->generation == process_generation) {
    error_guard guard;
    error_guard_begin(&guard);
    network_note_call();
    ordering_cancel(comm);
    comm->endpoint->backend->leave(comm->endpoint);
    IGNORE(error_guard_end(&guard, COT_OK));
  } else {
    // Whatever else held references stayed with the parent.
    atomic_store(&comm->references, 1);
  }
  comm_release(comm);
  trace_flush();
}

int cot_comm_rank(const cot_comm *comm) { return comm ? comm->rank : COT_NO_RANK; }

int cot_comm_size(const cot_comm *comm) { return comm ? comm->size : -1; }

int cot_comm_parent_rank(const cot_comm *comm, int rank) {
  return comm && rank >= 0 && rank < comm->size ? comm->parent_ranks[rank] : COT_NO_RANK;
}

const char *cot_comm_backend(const cot_comm *comm) { return comm ? comm->endpoint->backend->name : NULL; }

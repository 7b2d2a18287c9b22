// An endpoint holds three of NCCL's communicators:
//
// - `messages` comes from an id, or from the parent's by a split or a shrink.
// - `owner` is split from that, or from the parent's owner if the two endpoints share resources. It moves
//   no data.
// - `collectives` is split from `owner`, and shares its resources and so its abort flag.
//
// Only the last is a blocking one, so all set-up can be given up. A thread that is stuck in it is freed by
// aborting `owner`, which raises the flag for good and frees nothing that the thread is using.
#include "backends/nccl/life.h"

#include <stdlib.h>

#include "backends/nccl/memory.h"
#include "backends/nccl/watchdog.h"
#include "base/settings.h"

typedef enum { SHARES_AS_ASKED, SHARES_ALWAYS, SHARES_NEVER } sharing;

// The variable overrides every configuration. NCCL may set it from nccl.conf as it starts.
static sharing environment_sharing(void) {
  const char *given = setting_text("NCCL_COMM_SPLIT_SHARE_RESOURCES");
  return !given ? SHARES_AS_ASKED : strtol(given, NULL, 0) == 1 ? SHARES_ALWAYS : SHARES_NEVER;
}

static nccl_config configure_messages(const gpu_settings *settings) {
  return nccl_configure(false, settings->max_ctas, false);
}

static nccl_config configure_owner(const gpu_settings *settings) {
  return nccl_configure(false, settings->max_ctas, true);
}

static nccl_endpoint *parent_of(const gpu_endpoint *gpu, const join_params *params) {
  endpoint *parent = params->parent;
  bool alike = parent && parent->backend == gpu->base.backend && gpu_of(parent)->device == gpu->device;
  return alike ? nccl_of(gpu_of(parent)) : NULL;
}

static cot_status shrink(nccl_endpoint *self, nccl_endpoint *parent, const int *survivors,
                         nccl_config config) {
  int excluded[MOST_RANKS], count = 0;
  for (int rank = 0, next = 0; rank < parent->gpu.size; rank++) {
    if (next < self->gpu.size && survivors[next] == rank) {
      next++;
    } else {
      excluded[count++] = rank;
    }
  }
  nccl_session *from = &parent->messages;
  nccl_result result =
      nccl.ncclCommShrink(from->handle, excluded, count, &from->child, &config, NCCL_AFTER_FAULT);
  cot_status status = session_finish_child(from, &self->gpu, result, "shrink", &self->messages.handle);
  from->unsettled = true;  // another round would meet what this one has left in its connections
  return status;
}

// A rank that had a message in flight at the failure aborts the parent's.
static cot_status open_messages(nccl_endpoint *self, nccl_endpoint *parent, const join_params *params) {
  if (self->messages.handle) return COT_OK;
  nccl_config config = configure_messages(&params->gpu);
  bool entered = parent && params->carries_on && params->size < parent->gpu.size &&
                 nccl.version >= NCCL_WITH_SHRINK && session_enter_idle(&parent->messages);
  uint64_t objection = !entered;
  cot_status status = gpu_consult_max(&self->gpu, NULL, &objection, 1);
  if (status == COT_OK && entered && !objection) status = shrink(self, parent, params->parent_ranks, config);
  if (entered) status = session_leave(&parent->messages, status);
  return status == COT_OK && objection ? session_open(&self->messages, &self->gpu, config) : status;
}

static cot_status split_entered(nccl_session *from, gpu_endpoint *gpu, int color, int key, nccl_config config,
                                nccl_handle *out) {
  nccl_result result = nccl.ncclCommSplit(from->handle, color, key, &from->child, &config);
  return session_finish_child(from, gpu, result, "split", out);
}

static cot_status split(nccl_session *from, gpu_endpoint *gpu, int color, int key, nccl_config config,
                        nccl_handle *out) {
  TRY(session_enter(from, gpu));
  return session_leave(from, split_entered(from, gpu, color, key, config, out));
}

static cot_status open_owner(nccl_endpoint *self, const gpu_settings *settings) {
  gpu_endpoint *gpu = &self->gpu;
  if (self->owner.handle) return COT_OK;
  // Messages and collectives run side by side, so they must not share.
  if (self->always_shares) return session_open(&self->owner, gpu, configure_owner(settings));
  return split(&self->messages, gpu, 0, gpu->rank, configure_owner(settings), &self->owner.handle);
}

static void take_offspring(nccl_endpoint *self, nccl_endpoint *parent, const secret *key) {
  pthread_mutex_lock(&parent->offspring_lock);
  if (secret_equal(&parent->offspring.key, key)) {
    self->messages.handle = parent->offspring.messages;
    self->owner.handle = parent->offspring.owner;
    if (self->owner.handle) self->family = parent->family;
    parent->offspring = (nccl_offspring){0};
  }
  pthread_mutex_unlock(&parent->offspring_lock);
}

cot_status nccl_open(gpu_endpoint *gpu, const join_params *params) {
  enum { HOPPER = 9 };
  static _Atomic uint64_t families;
  nccl_endpoint *self = nccl_of(gpu), *parent = parent_of(gpu, params);
  pthread_mutex_init(&self->messages.lock, NULL);
  pthread_mutex_init(&self->owner.lock, NULL);
  pthread_mutex_init(&self->collectives.lock, NULL);
  pthread_mutex_init(&self->offspring_lock, NULL);
  TRY(nccl_load());
  self->family = ++families;
  if (parent) take_offspring(self, parent, &params->key);
  if (gpu->size > 1) TRY(open_messages(self, parent, params));

  enum { NO_F8, NO_WINDOWS, ASKS_TO_SHARE, ALWAYS_SHARES, NEVER_SHARES, FACTS };
  uint64_t any[FACTS] = {
      [NO_F8] = nccl.version < NCCL_WITH_F8 || cuda_of(gpu->device)->compute_major < HOPPER,
      [NO_WINDOWS] = nccl.version < NCCL_WITH_SAFE_WINDOWS,
      [ASKS_TO_SHARE] = params->gpu.split_share,
      [ALWAYS_SHARES] = environment_sharing() == SHARES_ALWAYS,
      [NEVER_SHARES] = environment_sharing() == SHARES_NEVER};
  TRY(gpu_consult_max(gpu, NULL, any, FACTS));
  self->reduces_f8 = !any[NO_F8];
  if (gpu->size == 1) return COT_OK;
  self->has_windows = !any[NO_WINDOWS];
  self->always_shares = any[ALWAYS_SHARES];
  self->shares = (any[ASKS_TO_SHARE] || any[ALWAYS_SHARES]) && !any[NEVER_SHARES];

  TRY(cuda_allocate(gpu->device, COT_SPACE_DEVICE, 1, &self->token));
  TRY(open_owner(self, &params->gpu));
  bool blocking = !params->gpu.nonblocking && !any[NEVER_SHARES];
  TRY(split(&self->owner, gpu, 0, gpu->rank, nccl_configure(blocking, params->gpu.max_ctas, false),
            &self->collectives.handle));
  return watchdog_add(self);
}

// NCCL cannot split a communicator that has a message in flight. The new endpoints then start from an id.
static cot_status split_messages(nccl_endpoint *self, const call_signature *signature, int color,
                                 const gpu_split *part, nccl_handle *out) {
  bool entered = !self->always_shares && session_enter_idle(&self->messages);
  uint64_t objection = !entered;
  cot_status status = gpu_consult_max(&self->gpu, signature, &objection, 1);
  if (status == COT_OK && !objection) {
    status = split_entered(&self->messages, &self->gpu, color, part->rank,
                           configure_messages(&part->settings), out);
  }
  return entered ? session_leave(&self->messages, status) : status;
}

cot_status nccl_split(gpu_endpoint *gpu, const call_signature *signature, const gpu_split *part) {
  nccl_endpoint *self = nccl_of(gpu);
  bool member = part->color != COT_NO_COLOR && part->size > 1;
  uint64_t any[] = {member && !part->inherits, member};
  TRY(gpu_consult_max(gpu, signature, any, LENGTH_OF(any)));
  if (any[0] || !any[1]) return COT_OK;
  int color = member ? part->color : NCCL_NO_COLOR;
  nccl_offspring made = {.key = part->key};
  cot_status status = split_messages(self, signature, color, part, &made.messages);
  if (status == COT_OK && self->shares)
    status = split(&self->owner, gpu, color, part->rank, configure_owner(&part->settings), &made.owner);
  pthread_mutex_lock(&self->offspring_lock);
  self->offspring = made;
  pthread_mutex_unlock(&self->offspring_lock);
  return status;
}

// The communicator for messages is left for a shrink. Whoever has a message in flight on it aborts it.
void nccl_halt(gpu_endpoint *gpu) {
  nccl_endpoint *self = nccl_of(gpu);
  watchdog_fail_family(self);
  session_abort(&self->collectives, &self->owner);
  session_abort(&self->owner, NULL);
}

void nccl_close(gpu_endpoint *gpu) {
  nccl_endpoint *self = nccl_of(gpu);
  watchdog_remove(self);
  if (!session_close(&self->messages, gpu)) session_abort(&self->messages, NULL);
  if (!session_close(&self->collectives, gpu) || !session_close(&self->owner, gpu)) nccl_halt(gpu);
  // Only a split that has failed this communicator leaves these.
  if (self->offspring.messages) nccl.ncclCommAbort(self->offspring.messages);
  if (self->offspring.owner) nccl.ncclCommAbort(self->offspring.owner);
  nccl_forget_windows(self);
  if (self->message_queue) cuda_queue_ops.close(gpu->device, self->message_queue);
  if (gpu->stuck) return;
  if (self->token) cuda_free(gpu->device, COT_SPACE_DEVICE, self->token);
  replays_free(&self->replays, gpu->device);
}

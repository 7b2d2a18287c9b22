// Sends and receives. NCCL's have no tags, hold their stream, and deadlock unless all ranks order them alike.
// So the control plane's engine matches each transfer, and moves a small one through host memory. For a large
// one the two ends then agree on its place in the communicator's one order, and the library carries it.
#include "backends/gpu/messages.h"

#include <stdlib.h>
#include <string.h>

#include "backends/gpu/message_order.h"
#include "base/reference.h"
#include "p2p/p2p.h"

typedef struct gpu_batch gpu_batch;
typedef struct gpu_request gpu_request;
typedef cot_status gpu_request_step(gpu_request *self);

// One transfer, as a chain of steps.
struct gpu_request {
  ordered_message place;  // of a large one
  gpu_batch *whole;
  const transfer *given;
  transfer matched;  // the same on the control plane, with its data in host memory
  uint64_t time;
  transfer about_time;

  // Whichever of those two is under way, and what follows it.
  transfer_batch batch;
  event_listener listener;
  gpu_request_step *next;
};

struct gpu_batch {
  gpu_endpoint *gpu;
  transfer_batch *batch;
  atomic_size_t unfinished;
  atomic_bool failed;
  failure first;
  gpu_request requests[];
};

static void finish_batch(transfer_batch *batch, cot_status status, const char *message) {
  atomic_store(&batch->done, true);
  event_complete(batch->event, status, message);
}

static void drop_batch(gpu_batch *whole) {
  if (!reference_drop(&whole->unfinished)) return;
  gpu_end_use(whole->gpu);
  finish_batch(whole->batch, whole->first.status, whole->first.message);
  free(whole);
}

static void finish(gpu_request *self, cot_status status) {
  gpu_batch *whole = self->whole;
  gpu_endpoint *gpu = whole->gpu;
  // A rank that leaves cancels only its own transfers.
  if (status != COT_OK && !atomic_load(&gpu->closing)) status = gpu_fail(gpu, status);
  if (status != COT_OK && !atomic_exchange(&whole->failed, true)) failure_capture(&whole->first, status);
  if (self->place.carry && !self->place.agreed) message_order_remove(gpu, &self->place);
  free(self->matched.buffer);
  drop_batch(whole);
}

// A step that succeeds has handed the request on, or finished it.
static void take_step(gpu_request *self, gpu_request_step *step) {
  cot_status status = step(self);
  if (status != COT_OK) finish(self, status);
}

static void continue_after(event_listener *listener, cot_event *done) {
  gpu_request *self = (gpu_request *)((char *)listener - offsetof(gpu_request, listener));
  if (done->status == COT_OK) {
    take_step(self, self->next);
  } else {
    finish(self, FAIL(done->status, "%s", event_message(done)));
  }
}

static cot_status post(gpu_request *self, transfer *message, gpu_request_step *next) {
  cot_event *event;
  TRY(event_create(NULL, 0, &event));
  self->next = next;
  self->batch =
      (transfer_batch){.transfers = message, .count = 1, .event = event, .whole = self->whole->batch};
  p2p_start(self->whole->gpu->control->messages, &self->batch);
  event_listen(event, &self->listener, continue_after);
  cot_event_release(event);
  return COT_OK;
}

static cot_status carry_payload(gpu_request *self) {
  gpu_endpoint *gpu = self->whole->gpu;
  transfer moved = self->matched;
  moved.buffer = self->given->buffer;
  bool receives = moved.direction == COT_RECV;
  cuda_buffer_place place;
  void *pinned = NULL;
  TRY(gpu_status(gpu));
  TRY(cuda_check_buffer(gpu->device, receives ? "dst" : "src", moved.buffer, &place));
  if (place.pageable) TRY(cuda_allocate(gpu->device, COT_SPACE_PINNED, moved.bytes, &pinned));
  if (pinned) moved.buffer = receives ? pinned : memcpy(pinned, moved.buffer, moved.bytes);
  cot_status status = gpu->library->carry(gpu, &moved);
  if (pinned && receives && status == COT_OK) memcpy(self->given->buffer, pinned, moved.bytes);
  if (pinned) cuda_free(gpu->device, COT_SPACE_PINNED, pinned);
  return status;
}

static void carry(ordered_message *place, cot_status status) {
  gpu_request *self = (gpu_request *)place;
  if (status == COT_OK) status = cuda_enter(self->whole->gpu->device);
  finish(self, status == COT_OK ? cuda_leave(carry_payload(self)) : status);
}

typedef enum { CHOICE, PROPOSAL } time_kind;

// Callers' tags are never negative, and cot_comm_create_group has those below -2^30.
static cot_status post_time(gpu_request *self, cot_direction direction, time_kind kind,
                            gpu_request_step *next) {
  self->about_time = (transfer){.buffer = (char *)&self->time,
                                .count = 1,
                                .bytes = sizeof self->time,
                                .dtype = COT_U64,
                                .direction = direction,
                                .peer = self->matched.peer,
                                .tag = -1 - (int)kind - 2 * (int)(self->matched.ticket % (1U << 29))};
  return post(self, &self->about_time, next);
}

static cot_status join_order(gpu_request *self, int sender) {
  self->place = (ordered_message){.sender = sender, .carry = carry};
  TRY(message_order_add(self->whole->gpu, &self->place, self->time));
  self->time = self->place.time;
  return COT_OK;
}

static cot_status await_turn(gpu_request *self) {
  message_order_agree(self->whole->gpu, &self->place, self->time);
  return COT_OK;
}

static cot_status choose_time(gpu_request *self) {
  TRY(join_order(self, self->whole->gpu->rank));
  return post_time(self, COT_SEND, CHOICE, await_turn);
}

static cot_status await_choice(gpu_request *self) { return post_time(self, COT_RECV, CHOICE, await_turn); }

static cot_status propose_time(gpu_request *self) {
  TRY(join_order(self, self->matched.peer));
  return post_time(self, COT_SEND, PROPOSAL, await_choice);
}

static cot_status deliver(gpu_request *self) {
  gpu_endpoint *gpu = self->whole->gpu;
  const transfer *matched = &self->matched;
  bool sends = matched->direction == COT_SEND;
  if (transfer_is_external(matched, gpu->rank))
    return sends ? post_time(self, COT_RECV, PROPOSAL, choose_time) : propose_time(self);
  if (!sends && matched->bytes)
    TRY(cuda_move(gpu->device, self->given->buffer, matched->buffer, matched->bytes));
  finish(self, COT_OK);
  return COT_OK;
}

// A receive may turn out to be for a shorter message or, from any rank, for this rank's own.
static size_t bytes_to_stage(const transfer *given, int own_rank) {
  if (!transfer_is_external(given, own_rank) || given->peer == COT_ANY_RANK) return given->bytes;
  return given->received ? COT_EAGER_BYTES : 0;
}

static cot_status match(gpu_request *self) {
  gpu_endpoint *gpu = self->whole->gpu;
  transfer *matched = &self->matched;
  *matched = *self->given;
  matched->external = gpu->library->carry;
  if (matched->peer == COT_NO_RANK) matched->bytes = 0;
  size_t bytes = bytes_to_stage(matched, gpu->rank);
  matched->buffer = bytes ? malloc(bytes) : NULL;
  if (bytes && !matched->buffer) return FAIL(COT_OUT_OF_MEMORY, "no memory to stage %zu bytes", bytes);
  if (bytes && matched->direction == COT_SEND)
    TRY(cuda_move(gpu->device, matched->buffer, self->given->buffer, bytes));
  return post(self, matched, deliver);
}

void gpu_start(endpoint *self, transfer_batch *batch) {
  gpu_endpoint *gpu = gpu_of(self);
  gpu_batch *whole = calloc(1, sizeof *whole + batch->count * sizeof(gpu_request));
  cot_status status =
      whole ? gpu_begin_use(gpu) : FAIL(COT_OUT_OF_MEMORY, "no memory for a batch of transfers");
  if (status != COT_OK) {
    free(whole);
    finish_batch(batch, status, cot_last_error());
    return;
  }
  // NOLINTBEGIN(clang-analyzer-unix.Malloc): the extra count keeps it until the last line.
  *whole = (gpu_batch){.gpu = gpu, .batch = batch, .unfinished = batch->count + 1};
  for (size_t i = 0; i < batch->count; i++) {
    whole->requests[i] = (gpu_request){.whole = whole, .given = &batch->transfers[i]};
    take_step(&whole->requests[i], match);
  }
  drop_batch(whole);
  // NOLINTEND(clang-analyzer-unix.Malloc)
}

cot_status gpu_transfer(endpoint *self, transfer *request) {
  cot_event *event;
  TRY(event_create(NULL, 0, &event));
  transfer_batch batch = {.transfers = request, .count = 1, .event = event, .watched = true};
  gpu_start(self, &batch);
  cot_status status = cot_event_wait(event);
  cot_event_release(event);
  return status;
}

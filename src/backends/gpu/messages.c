// Sends and receives. NCCL's have no tags, hold their stream, and deadlock unless all ranks order them alike.
// So the control plane does the matching: each send opens with an envelope under the caller's tag. A small
// payload follows it through host memory. For a large one the two ends agree on its place in the
// communicator's one order, and the library then carries it.
#include "backends/gpu/messages.h"

#include <stdlib.h>
#include <string.h>

#include "backends/gpu/message_order.h"
#include "base/reference.h"
#include "p2p/p2p.h"

typedef struct {
  uint64_t count;
  int32_t dtype;
  int32_t ticket;  // counts the sender's messages, from 0
} envelope;

typedef struct shipment shipment;

// One transfer, as a chain of steps.
typedef struct {
  ordered_message place;  // of a large one
  shipment *whole;
  transfer *request;
  envelope label;
  uint64_t time;
  char *payload;
} parcel;

struct shipment {
  gpu_endpoint *gpu;
  transfer_batch *batch;
  atomic_size_t unfinished;
  atomic_bool failed;
  failure first;
  parcel parcels[];
};

typedef cot_status parcel_step(parcel *self);

// A message of the control plane, in its event's storage.
typedef struct {
  event_listener listener;
  parcel *owner;
  parcel_step *next;
  transfer_batch batch;
  transfer message;
} notice;

static void finish_batch(transfer_batch *batch, cot_status status, const char *message) {
  atomic_store(&batch->done, true);
  event_complete(batch->event, status, message);
}

static void drop_shipment(shipment *whole) {
  if (!reference_drop(&whole->unfinished)) return;
  gpu_end_use(whole->gpu);
  finish_batch(whole->batch, whole->first.status, whole->first.message);
  free(whole);
}

static void finish(parcel *self, cot_status status) {
  shipment *whole = self->whole;
  gpu_endpoint *gpu = whole->gpu;
  // A rank that leaves cancels only its own transfers.
  if (status != COT_OK && !atomic_load(&gpu->closing)) status = gpu_fail(gpu, status);
  if (status != COT_OK && !atomic_exchange(&whole->failed, true)) failure_capture(&whole->first, status);
  if (self->place.carry && !self->place.agreed) message_order_remove(gpu, &self->place);
  free(self->payload);
  drop_shipment(whole);
}

static cot_status finish_well(parcel *self) {
  finish(self, COT_OK);
  return COT_OK;
}

// A step that succeeds has handed the parcel on, or finished it.
static void take_step(parcel *self, parcel_step *step) {
  cot_status status = step(self);
  if (status != COT_OK) finish(self, status);
}

static void notice_done(event_listener *listener, cot_event *done) {
  notice *self = (notice *)listener;
  if (done->status == COT_OK) {
    take_step(self->owner, self->next);
  } else {
    finish(self->owner, FAIL(done->status, "%s", event_message(done)));
  }
}

// Callers' tags are never negative, and cot_comm_create_group has those below -2^30.
static int payload_tag(const parcel *self) { return -1 - 2 * self->label.ticket; }
static int proposal_tag(const parcel *self) { return -2 - 2 * self->label.ticket; }

static transfer message_for(const parcel *self, cot_direction direction, int tag, void *buffer,
                            size_t bytes) {
  return (transfer){.buffer = buffer,
                    .count = bytes,
                    .bytes = bytes,
                    .dtype = COT_U8,
                    .direction = direction,
                    .peer = self->request->peer,
                    .tag = tag};
}

static cot_status post(parcel *self, transfer message, parcel_step *next) {
  cot_event *event;
  TRY(event_create(NULL, sizeof(notice), &event));
  notice *sent = event_storage(event);
  *sent = (notice){.owner = self, .next = next, .message = message};
  sent->batch =
      (transfer_batch){.transfers = &sent->message, .count = 1, .event = event, .whole = self->whole->batch};
  p2p_start(self->whole->gpu->control->messages, &sent->batch);
  event_listen(event, &sent->listener, notice_done);
  cot_event_release(event);
  return COT_OK;
}

static cot_status carry_payload(parcel *self) {
  gpu_endpoint *gpu = self->whole->gpu;
  transfer moved = *self->request;
  bool receives = moved.direction == COT_RECV;
  cuda_buffer_place place;
  void *pinned = NULL;
  TRY(gpu_status(gpu));
  TRY(cuda_check_buffer(gpu->device, receives ? "dst" : "src", moved.buffer, &place));
  if (place.pageable) TRY(cuda_allocate(gpu->device, COT_SPACE_PINNED, moved.bytes, &pinned));
  if (pinned) moved.buffer = receives ? pinned : memcpy(pinned, moved.buffer, moved.bytes);
  cot_status status = gpu->library->carry(gpu, &moved);
  if (pinned && receives && status == COT_OK) memcpy(self->request->buffer, pinned, moved.bytes);
  if (pinned) cuda_free(gpu->device, COT_SPACE_PINNED, pinned);
  return status;
}

static void carry(ordered_message *place, cot_status status) {
  parcel *self = (parcel *)place;
  if (status == COT_OK) status = cuda_enter(self->whole->gpu->device);
  finish(self, status == COT_OK ? cuda_leave(carry_payload(self)) : status);
}

static cot_status post_time(parcel *self, cot_direction direction, int tag, parcel_step *next) {
  return post(self, message_for(self, direction, tag, &self->time, sizeof self->time), next);
}

static cot_status join_order(parcel *self, int sender) {
  self->place = (ordered_message){.sender = sender, .carry = carry};
  TRY(message_order_add(self->whole->gpu, &self->place, self->time));
  self->time = self->place.time;
  return COT_OK;
}

static cot_status await_turn(parcel *self) {
  message_order_agree(self->whole->gpu, &self->place, self->time);
  return COT_OK;
}

static cot_status choose_time(parcel *self) {
  TRY(join_order(self, self->whole->gpu->rank));
  return post_time(self, COT_SEND, payload_tag(self), await_turn);
}

static cot_status await_choice(parcel *self) {
  return post_time(self, COT_RECV, payload_tag(self), await_turn);
}

static cot_status propose_time(parcel *self) {
  TRY(join_order(self, self->request->peer));
  return post_time(self, COT_SEND, proposal_tag(self), await_choice);
}

static cot_status copy_payload(parcel *self) {
  const transfer *request = self->request;
  bool sends = request->direction == COT_SEND;
  return cuda_move(self->whole->gpu->device, sends ? self->payload : request->buffer,
                   sends ? request->buffer : self->payload, request->bytes);
}

static cot_status deliver_payload(parcel *self) {
  TRY(copy_payload(self));
  return finish_well(self);
}

static cot_status move_payload(parcel *self) {
  const transfer *request = self->request;
  bool sends = request->direction == COT_SEND;
  if (request->bytes == 0) return finish_well(self);
  const gpu_endpoint *gpu = self->whole->gpu;
  if (gpu->library->carry && request->bytes > COT_EAGER_BYTES && request->peer != gpu->rank)
    return sends ? post_time(self, COT_RECV, proposal_tag(self), choose_time) : propose_time(self);
  self->payload = malloc(request->bytes);
  if (!self->payload) return FAIL(COT_OUT_OF_MEMORY, "no memory to stage %zu bytes", request->bytes);
  if (sends) TRY(copy_payload(self));
  return post(self, message_for(self, request->direction, payload_tag(self), self->payload, request->bytes),
              sends ? finish_well : deliver_payload);
}

static cot_status open_envelope(parcel *self) {
  transfer *request = self->request;
  if (request->sender) *request->sender = request->peer;
  if (request->received && self->label.count <= request->count) {
    *request->received = request->count = self->label.count;
    request->bytes = request->count * dtype_table[request->dtype].size;
  }
  if (self->label.count == request->count && self->label.dtype == (int32_t)request->dtype)
    return move_payload(self);
  return FAIL_ABOUT(COT_MISMATCH, COT_CAUSE_MESSAGE_DIFFERS, request->peer, self->whole->gpu->rank,
                    "with tag %d, rank %d sent %s[%zu] but rank %d receives %s[%zu]", request->tag,
                    request->peer, cot_dtype_name((cot_dtype)self->label.dtype), (size_t)self->label.count,
                    self->whole->gpu->rank, cot_dtype_name(request->dtype), request->count);
}

static cot_status post_envelope(parcel *self) {
  transfer *request = self->request;
  if (request->peer == COT_NO_RANK) {
    self->label.dtype = (int32_t)request->dtype;
    request->count = request->bytes = 0;
    return request->direction == COT_RECV ? open_envelope(self) : finish_well(self);
  }
  transfer message = message_for(self, request->direction, request->tag, &self->label, sizeof self->label);
  if (request->direction == COT_RECV) {
    message.sender = &request->peer;
    return post(self, message, open_envelope);
  }
  int32_t ticket = (int32_t)(atomic_fetch_add(&self->whole->gpu->tickets, 1) % (1U << 29));
  self->label = (envelope){request->count, (int32_t)request->dtype, ticket};
  return post(self, message, move_payload);
}

void gpu_start(endpoint *self, transfer_batch *batch) {
  gpu_endpoint *gpu = gpu_of(self);
  shipment *whole = calloc(1, sizeof *whole + batch->count * sizeof(parcel));
  cot_status status =
      whole ? gpu_begin_use(gpu) : FAIL(COT_OUT_OF_MEMORY, "no memory for a batch of transfers");
  if (status != COT_OK) {
    free(whole);
    finish_batch(batch, status, cot_last_error());
    return;
  }
  // NOLINTBEGIN(clang-analyzer-unix.Malloc): the extra count keeps it until the last line.
  *whole = (shipment){.gpu = gpu, .batch = batch, .unfinished = batch->count + 1};
  for (size_t i = 0; i < batch->count; i++) {
    whole->parcels[i] = (parcel){.whole = whole, .request = &batch->transfers[i]};
    take_step(&whole->parcels[i], post_envelope);
  }
  drop_shipment(whole);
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

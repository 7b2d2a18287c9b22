#include "backends/ucx/wire.h"

#include <stdlib.h>
#include <string.h>

#include "backends/ucx/lane.h"
#include "backends/ucx/worker.h"
#include "base/clock.h"

enum {
  MOST_UNSENT = 2,
  // UCX may report a loss on one socket while the peer's last frames lie unread in another.
  GRACE_NANOSECONDS = 30000000,
};

// The first is outside the order of frames.
enum { KIND_WAKE_UP = 128, KIND_RECEIPT_WANTED, KIND_RECEIPT };

typedef struct {
  wire *owner;
  void *ep;
  lane near;
  frame_queue waiting;  // not yet given to UCX, or written to the lane
  uint64_t queued, sent, received;
  bool receipt_due;
  bool carried[2];  // whether UCX has got a message out, and brought one in
  const char *loss;
  int64_t loss_time;
} wire_link;

struct wire {
  worker station;
  int size, own;
  wire_receiver *receiver;
  void *receiver_context;
  bool progressing;  // inside UCX's callbacks, where endpoints are neither made nor closed
  bool chores;       // some link has frames waiting, or an endpoint to close
  bool new_sockets;
  char *own_part;  // of the lanes' memory
  wire_link **neighbours;
  int neighbour_count;
  frame_queue spare;
  size_t spare_count;
  wire_link links[];
};

// Large frames are kept for reuse, since malloc would hand their pages back to the kernel each time.
static bool large(size_t bytes) { return bytes > FRAME_BYTES / 8; }

static frame *take_frame(wire *self, size_t bytes) {
  if (!large(bytes)) return malloc(sizeof(frame) + bytes);
  if (!self->spare.first) return malloc(sizeof(frame) + FRAME_BYTES);
  self->spare_count--;
  return frame_pop(&self->spare);
}

static void return_frame(wire *self, frame *item) {
  if (!large(item->bytes) || self->spare_count == 2 * (size_t)MOST_UNSENT) {
    free(item);
    return;
  }
  self->spare_count++;
  item->next = self->spare.first;
  self->spare.first = item;
}

static void lose(wire_link *link, const char *reason) {
  if (link->loss) return;
  link->loss = reason;
  link->loss_time = clock_nanoseconds();
  link->owner->chores = true;
}

static void on_error(void *link, void *ep, ucx_status status) {
  (void)ep;
  lose(link, ucx.ucs_status_string(status));
}

// Sockets come into being with the first message each way.
static void note_traffic(wire_link *link, bool inward) {
  wire *self = link->owner;
  self->new_sockets |= !link->carried[inward];
  link->carried[inward] = true;
  // UCX may call back whoever calls it.
  atomic_store(&self->station.sockets.parties[link - self->links].called, true);
}

// ---- Receiving.

static void arrive(void *context, const frame_header *header, const char *data, size_t bytes) {
  wire_link *link = context;
  wire *self = link->owner;
  link->received++;
  if (header->kind == KIND_RECEIPT_WANTED) {
    wire_send(self, header->link, &(frame_header){.kind = KIND_RECEIPT}, NULL, 0);
  } else if (header->kind == KIND_RECEIPT) {
    link->receipt_due = false;
  } else {
    self->receiver(self->receiver_context, header, data, bytes);
  }
}

static bool is_next(const wire_link *link, const frame_header *header) {
  return header && header->sequence == (uint32_t)link->received;
}

static ucx_status on_message(void *context, const void *unused, size_t unused_bytes, void *data, size_t bytes,
                             const void *param) {
  (void)unused, (void)unused_bytes, (void)param;
  wire *self = context;
  frame_header header;
  if (bytes < sizeof header) return UCX_OK;
  memcpy(&header, data, sizeof header);
  if (header.addressee != self->station.own_card->name || header.link >= self->size) return UCX_OK;
  wire_link *link = &self->links[header.link];
  if (!link->carried[true]) note_traffic(link, true);
  if (header.kind == KIND_WAKE_UP) return UCX_OK;
  if (is_next(link, &header)) {
    arrive(link, &header, (char *)data + sizeof header, bytes - sizeof header);
  } else {
    lose(link,
         "UCX delivered frames out of order");  // one rail keeps them in order, but UCX does not promise it
  }
  return UCX_OK;
}

// Frames that were sent before there was a lane come first.
static bool lane_readable(const wire_link *link) { return is_next(link, lane_peek(&link->near)); }

// A writer that keeps up must not keep this rank from its other links. A lost one is read to its end.
static bool read_lane(wire_link *link) {
  enum { MOST_RECORDS = 16 };
  int records = 0;
  for (; (records < MOST_RECORDS || link->loss) && lane_readable(link); records++) {
    if (lane_read(&link->near, arrive, link)) continue;
    lose(link, "no memory for a frame");
    return false;
  }
  return records > 0;
}

// ---- Sending.

static void on_sent(void *request, ucx_status status, void *context) {
  frame *item = context;
  wire_link *link = item->owner;
  if (status == UCX_OK) link->sent += item->header.kind != KIND_WAKE_UP;
  if (status == UCX_OK && !link->carried[false]) note_traffic(link, false);
  if (status != UCX_OK) lose(link, ucx.ucs_status_string(status));
  return_frame(link->owner, item);
  if (request) ucx.ucp_request_free(request);
}

static bool is_request(const void *result) { return result && (uintptr_t)result < (uintptr_t)UCX_LAST_ERROR; }

static void disconnect(wire_link *link) {
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_FLAGS, .flags = UCX_CLOSE_FORCE};
  void *result = link->ep ? ucx.ucp_ep_close_nbx(link->ep, &params) : NULL;
  if (is_request(result)) ucx.ucp_request_free(result);
  link->ep = NULL;
  frame_clear(&link->waiting);
}

static void connect_link(wire *self, wire_link *link) {
  int index = (int)(link - self->links);
  ucx_ep_params params = {.field_mask = UCX_EP_ADDRESS | UCX_EP_ERROR_MODE | UCX_EP_ERROR_HANDLER,
                          .address = worker_address(worker_card_of(&self->station, index)),
                          .err_mode = UCX_ERROR_MODE_PEER,
                          .err_handler = {on_error, link}};
  atomic_store(&self->station.sockets.parties[index].called, true);
  self->new_sockets = true;
  void *ep = NULL;
  ucx_status status = ucx.ucp_ep_create(self->station.handle, &params, &ep);
  if (status == UCX_OK) link->ep = ep;
  if (status != UCX_OK) lose(link, ucx.ucs_status_string(status));
}

static frame_header address_to(const wire *self, const wire_link *link, frame_header header) {
  header.addressee = worker_card_of(&self->station, (int)(link - self->links))->name;
  header.link = (uint16_t)self->own;
  return header;
}

// Takes over `item`, which may be NULL.
static void post(wire *self, wire_link *link, frame *item) {
  if (!item) lose(link, "no memory for a frame");
  if (!link->ep && !link->loss) connect_link(self, link);
  if (!item || link->loss) {
    free(item);
    return;
  }
  item->owner = link;
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA |
                                               UCX_REQUEST_FLAGS | UCX_REQUEST_MEMORY_TYPE,
                               .flags = UCX_SEND_EAGER,
                               .cb = on_sent,
                               .user_data = item,
                               .memory_type = UCX_MEMORY_HOST};
  void *result =
      ucx.ucp_am_send_nbx(link->ep, 0, NULL, 0, &item->header, sizeof item->header + item->bytes, &params);
  if (!is_request(result)) on_sent(NULL, (ucx_status)(intptr_t)result, item);
}

// A neighbour sleeps on UCX's descriptor, so UCX wakes it. That connection also shows its death.
static void tend_lane(wire *self, wire_link *link) {
  for (frame *item;
       (item = link->waiting.first) && lane_write(&link->near, &item->header, item->data, item->bytes);) {
    return_frame(self, frame_pop(&link->waiting));
    link->sent++;
  }
  if (link->loss || !(lane_must_wake(&link->near) || (link->queued && !link->ep))) return;
  frame_header call = address_to(self, link, (frame_header){.kind = KIND_WAKE_UP});
  post(self, link, frame_copy(&call, NULL, 0));
}

static void send_waiting(wire *self, wire_link *link) {
  if (link->near.out) tend_lane(self, link);
  while (!link->near.out && !link->loss && link->waiting.first) post(self, link, frame_pop(&link->waiting));
}

uint64_t wire_send(wire *self, int to, const frame_header *header, const void *data, size_t bytes) {
  wire_link *link = &self->links[to];
  frame_header own = address_to(self, link, *header);
  own.sequence = (uint32_t)link->queued++;
  if (link->loss) return link->queued;
  if (link->near.out && !link->waiting.first && lane_write(&link->near, &own, data, bytes)) {
    link->sent++;
  } else {
    frame *item = frame_fill(take_frame(self, bytes), &own, data, bytes);
    if (item) frame_push(&link->waiting, item);
    if (!item) lose(link, "no memory for a frame");
  }
  link->sent += to == self->own;
  if (self->progressing || to == self->own) {
    self->chores = true;
  } else {
    send_waiting(self, link);
  }
  return link->queued;
}

// ---- Moving along.

static void do_chores(wire *self) {
  self->chores = false;
  wire_link *own = &self->links[self->own];
  for (frame *item; (item = frame_pop(&own->waiting));) {
    arrive(own, &item->header, item->data, item->bytes);
    return_frame(self, item);
  }
  for (wire_link *link = self->links; link < self->links + self->size; link++) {
    if (link != own) send_waiting(self, link);
    if (link->loss) disconnect(link);
  }
}

bool wire_progress(wire *self) {
  self->progressing = true;
  bool happened = ucx.ucp_worker_progress(self->station.handle) || self->chores;
  self->progressing = false;
  for (int i = 0; i < self->neighbour_count; i++) {
    wire_link *link = self->neighbours[i];
    bool relieved = lane_relieved(&link->near);
    if (relieved) link->near.starved = false;
    if (!read_lane(link) && !relieved) continue;
    tend_lane(self, link);
    happened = true;
  }
  if (self->chores) do_chores(self);
  if (self->new_sockets) sockets_close_on_exec(&self->station.sockets);
  self->new_sockets = false;
  return happened;
}

int wire_arm(wire *self) {
  if (self->chores || ucx.ucp_worker_arm(self->station.handle) != UCX_OK) return -1;
  if (self->own_part) lane_fall_asleep(self->own_part);
  for (int i = 0; i < self->neighbour_count; i++) {
    if (lane_readable(self->neighbours[i]) || lane_relieved(&self->neighbours[i]->near)) return -1;
  }
  return self->station.descriptor;
}

bool wire_sent(const wire *self, int link, uint64_t number) { return self->links[link].sent >= number; }

size_t wire_room(wire *self, int link) {
  wire_link *which = &self->links[link];
  if (!which->near.out) return which->queued - which->sent < MOST_UNSENT ? FRAME_BYTES : 0;
  return !which->loss && !which->waiting.first && lane_has_room(&which->near) ? which->near.piece_bytes : 0;
}

bool wire_used(const wire *self, int link) { return self->links[link].queued || self->links[link].received; }

void wire_ask_for_receipts(wire *self) {
  for (int to = 0; to < self->size; to++) {
    wire_link *link = &self->links[to];
    link->receipt_due = link->queued && !link->near.out && to != self->own;
    if (link->receipt_due) wire_send(self, to, &(frame_header){.kind = KIND_RECEIPT_WANTED}, NULL, 0);
  }
}

bool wire_draining(const wire *self) {
  for (const wire_link *link = self->links; link < self->links + self->size; link++) {
    if (!link->loss && (link->sent < link->queued || link->receipt_due)) return true;
  }
  return false;
}

const char *wire_lost(const wire *self, int link) {
  const wire_link *which = &self->links[link];
  return which->loss && clock_nanoseconds() - which->loss_time > GRACE_NANOSECONDS ? which->loss : NULL;
}

// ---- Opening and closing.

cot_status wire_open(const char *interface, int size, int own, wire_receiver *receiver, void *context,
                     wire **out) {
  wire *self = calloc(1, sizeof *self + (size_t)size * sizeof self->links[0]);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for the links to %d ranks", size);
  *self = (wire){.size = size, .own = own, .receiver = receiver, .receiver_context = context};
  for (int link = 0; link < size; link++) self->links[link].owner = self;
  ucx_handler_params handler = {.field_mask = UCX_HANDLER_ID | UCX_HANDLER_CALLBACK | UCX_HANDLER_ARGUMENT,
                                .cb = on_message,
                                .arg = self};
  cot_status status = worker_open(&self->station, interface, &handler);
  if (status == COT_OK) *out = self;
  if (status != COT_OK) wire_close(self);
  return status;
}

const void *wire_address(const wire *self, size_t *bytes) {
  *bytes = self->station.own_card_bytes;
  return self->station.own_card;
}

cot_status wire_learn(wire *self, char *addresses, size_t stride) {
  return worker_learn(&self->station, addresses, stride, self->size, self->own);
}

cot_status wire_add_lanes(wire *self, const int *links, char *const *parts, int count) {
  self->neighbours = calloc((size_t)count, sizeof(wire_link *));
  if (!self->neighbours) return FAIL(COT_OUT_OF_MEMORY, "no memory for the links to %d ranks", count);
  int own = 0;
  while (links[own] != self->own) own++;
  self->own_part = parts[own];
  for (int peer = 0; peer < count; peer++) {
    if (peer == own) continue;
    self->links[links[peer]].near = lane_open(parts, count, own, peer);
    self->neighbours[self->neighbour_count++] = &self->links[links[peer]];
  }
  return COT_OK;
}

static void ignore(void *context, const frame_header *header, const char *data, size_t bytes) {
  (void)context, (void)header, (void)data, (void)bytes;
}

void wire_close(wire *self) {
  enum { MOST_TURNS = 100 };
  self->receiver = ignore;
  for (wire_link *link = self->links; link < self->links + self->size; link++) {
    lose(link, "the wire is closed");
    disconnect(link);
    lane_close(&link->near);
  }
  bool learnt = self->station.sockets.parties;
  for (int turn = 0; learnt && turn < MOST_TURNS && ucx.ucp_worker_progress(self->station.handle);) turn++;
  worker_close(&self->station);
  frame_clear(&self->spare);
  free(self->neighbours);
  free(self);
}

// Packets as UCX's active messages. They are numbered, since UCX keeps no order across its rails. Each is
// kept until the peer has confirmed it, and sent again on a new endpoint if the old one fails.
//
// The envelope is the message's header. Large data goes by rendezvous if UCX chooses that, from and into
// memory that has been registered once.
//
// UCX never sees a caller's buffer, only a copy. It gives a buffer back early only by closing the endpoint,
// and a failed call must end at once without breaking the connections that a shrink needs.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "transport/exiting.h"
#include "transport/ucx/worker.h"

// UCX reports a peer's death as any other error, so the watch gets this long to show what it was.
#define VERDICT_SECONDS 0.1
// Endpoints that have never worked are given up sooner than the host's timeout.
#define FIRST_CONTACT_SECONDS 2.0
// Over TCP, a reset during UCX's handshake can leave an endpoint waiting for ever, with no error. One that
// has sent nothing for this long is replaced. The peer may only be slow, so the next gets twice as long.
#define HANDSHAKE_SECONDS 0.5

// The first has nothing to say but its envelope. The sender of the second will send no more receipts.
enum { KIND_RECEIPT = 128, KIND_EXITING };
enum { ROUTE_WANTS_RECEIPT = 1 };
enum { MOST_UNSENT_BYTES = 2 * PACKET_BYTES, RECEIPT_BYTES = 2 * PACKET_BYTES };
// Over TCP, UCX is done with a packet once the kernel has it, and the kernel drops what it still holds when
// the process ends. It holds back nothing within a congestion window, which starts at more than this.
enum { SURELY_TRANSMITTED_BYTES = 8 << 10 };

typedef struct {
  uint64_t addressee;  // the name of the receiver's network
  uint32_t sequence;
  uint32_t source;
  uint64_t received;  // packets that have come the other way, in order
  packet_header header;
} ucx_envelope;

typedef struct ucx_connection ucx_connection;

typedef struct {
  queue_node node;
  ucx_connection *owner;
  bool done;
  uint64_t number;  // its place among those sent, from 1
  ucx_envelope envelope;
  char *data;
} ucx_message;

struct ucx_connection {
  network_peer *peer;  // NULL once it is closing
  ucx_worker *worker;
  void *endpoint;
  uint64_t generation;                // how many endpoints it has had
  double handshake_due;               // 0 once the endpoint has completed a send
  int slow_handshakes;                // in a row
  fifo waiting, posted, unconfirmed;  // before, during and after UCX's use of them
  fifo ahead;                         // messages that have overtaken earlier ones
  fifo fetching;                      // messages whose data is on its way by rendezvous
  size_t unsent_bytes, unconfirmed_bytes;
  size_t untold_bytes;  // received, and not yet confirmed
  uint64_t queued, sent, received;
  uint64_t last_data, asked, confirmed;
  bool told_of_exit, peer_exits;
  ucx_status error;
  double error_at;
  double down_since;  // the first error since the peer last confirmed anything, or 0
  fifo *list;         // the worker's that it is in, or NULL
  queue_node node;
};

static ucx_message *message_of(const queue_node *node) { return QUEUE_ITEM(node, ucx_message, node); }

static size_t size_of(const ucx_envelope *envelope) {
  return sizeof(ucx_message) + envelope->header.frame.bytes;
}

static void free_message(ucx_message *item) {
  if (item->data) ucx_worker_give_back(item->owner->worker, item->data, item->envelope.header.frame.bytes);
  network_give_back(item, sizeof *item);
}

static void free_all(fifo *items) {
  while (items->first) free_message(message_of(queue_pop(items)));
}

// With `data` NULL, the room for it is left unset. Without memory, the peer is lost.
static ucx_message *copy_message(ucx_connection *owner, const ucx_envelope *envelope, const void *data) {
  size_t bytes = envelope->header.frame.bytes;
  ucx_message *item = network_take(sizeof *item);
  if (item) *item = (ucx_message){.owner = owner, .envelope = *envelope};
  if (item && (bytes == 0 || (item->data = ucx_worker_take(owner->worker, bytes)))) {
    if (bytes && data) memcpy(item->data, data, bytes);
    return item;
  }
  if (item) free_message(item);
  peer_lose(owner->peer, "there is no memory for its packets");
  return NULL;
}

static void enlist(ucx_connection *self, fifo *list) {
  if (self->list == list) return;
  if (self->list) queue_remove(self->list, &self->node);
  if (list) queue_push(list, &self->node);
  self->list = list;
}

static ucx_connection *connection_to(network_peer *peer) {
  if (!peer->ucx && (peer->ucx = malloc(sizeof *peer->ucx)))
    *peer->ucx = (ucx_connection){.peer = peer, .worker = peer->net->worker};
  if (!peer->ucx) peer_lose(peer, "there is no memory for its packets");
  return peer->ucx;
}

// ---- Sending.

static void on_error(void *context, void *endpoint, ucx_status status) {
  (void)endpoint;
  ucx_connection *self = context;
  if (self->error) return;
  self->error = status;
  self->error_at = clock_seconds();
  if (self->down_since == 0) self->down_since = self->error_at;
  if (self->peer) enlist(self, &self->worker->delayed);
}

static void free_confirmed(ucx_connection *self) {
  while (self->unconfirmed.first && message_of(self->unconfirmed.first)->number <= self->confirmed) {
    ucx_message *item = message_of(queue_pop(&self->unconfirmed));
    self->unconfirmed_bytes -= size_of(&item->envelope);
    free_message(item);
  }
}

static void on_sent(void *request, ucx_status status, void *context) {
  ucx_message *item = context;
  ucx_connection *self = item->owner;
  item->done = true;
  if (status == UCX_OK) self->handshake_due = self->slow_handshakes = 0;
  if (status != UCX_OK) on_error(self, NULL, status);
  while (self->posted.first && message_of(self->posted.first)->done) {
    item = message_of(queue_pop(&self->posted));
    self->unsent_bytes -= size_of(&item->envelope);
    if (!self->error) self->sent = max_size(self->sent, item->number);
    queue_push(&self->unconfirmed, &item->node);
  }
  free_confirmed(self);
  if (request) ucx.ucp_request_free(request);
}

static void connect_endpoint(ucx_connection *self) {
  ucx_ep_params params = {.field_mask = UCX_EP_ADDRESS | UCX_EP_ERROR_MODE | UCX_EP_ERROR_HANDLER,
                          .address = network_card_of(self->peer->net, self->peer->rank) + 1,
                          .err_mode = UCX_ERROR_MODE_PEER,
                          .err_handler = {on_error, self}};
  void *endpoint = NULL;
  ucx_status status = ucx.ucp_ep_create(self->worker->handle, &params, &endpoint);
  self->generation++;
  if (!self->worker->on_fabric) {
    self->handshake_due = clock_seconds() + ldexp(HANDSHAKE_SECONDS, self->slow_handshakes);
    if (!self->list) enlist(self, &self->worker->connecting);
  }
  if (status == UCX_OK) self->endpoint = endpoint;
  if (status != UCX_OK) on_error(self, NULL, status);
}

void *ucx_connection_endpoint(const network_peer *peer, uint64_t *generation) {
  if (!peer->ucx || peer->ucx->error || peer->ended) return NULL;
  *generation = peer->ucx->generation;
  return peer->ucx->endpoint;
}

// Nothing goes before the watch has opened: the peer has then proved the secret, and its end will show.
static void resume(network_peer *peer) {
  ucx_connection *self = peer->ucx;
  if (!self || !self->waiting.first || !peer->watch.generation || peer->ended || !peer->net->cards) return;
  if (self->worker->progressing) {
    enlist(self, &self->worker->delayed);
    return;
  }
  if (!self->endpoint && !self->error) connect_endpoint(self);
  for (ucx_message *item; !self->error && (item = message_of(queue_pop(&self->waiting)));) {
    item->envelope.addressee = network_card_of(peer->net, peer->rank)->name;
    item->envelope.received = self->received;
    self->untold_bytes = 0;
    item->done = false;
    queue_push(&self->posted, &item->node);
    size_t bytes = item->envelope.header.frame.bytes;
    ucx_request_params params = {
        .op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA | UCX_REQUEST_FLAGS,
        .flags = bytes < UCX_BULK_BYTES ? UCX_SEND_EAGER : 0,
        .cb.send = on_sent,
        .user_data = item};
    ucx_worker_describe(self->worker, item->data, &params);
    void *result = ucx.ucp_am_send_nbx(self->endpoint, 0, &item->envelope, sizeof item->envelope, item->data,
                                       bytes, &params);
    if (!ucx_is_request(result)) on_sent(NULL, (ucx_status)(intptr_t)result, item);
  }
  if (self->posted.first) network_rouse();
}

// A mark is a packet's number, and in its lowest bit whether only a receipt shows that it has been sent.
static uint64_t send_packet(network_peer *peer, const packet_header *header, const void *data,
                            send_mode mode) {
  (void)mode;
  ucx_connection *self = peer->fate == FATE_ALIVE ? connection_to(peer) : NULL;
  if (!self) return UINT64_MAX;
  ucx_envelope envelope = {
      .sequence = (uint32_t)self->queued, .source = (uint32_t)peer->net->rank, .header = *header};
  ucx_message *item = copy_message(self, &envelope, data);
  if (!item) return UINT64_MAX;
  queue_push(&self->waiting, &item->node);
  self->unsent_bytes += size_of(&envelope);
  self->unconfirmed_bytes += size_of(&envelope);
  item->number = ++self->queued;
  bool own = header->frame.kind >= KIND_RECEIPT;
  bool asks = own ? header->frame.route
                  : !self->worker->on_fabric && self->unconfirmed_bytes > SURELY_TRANSMITTED_BYTES;
  item->envelope.header.frame.route = asks ? ROUTE_WANTS_RECEIPT : 0;
  if (asks) self->asked = item->number;
  if (!own) self->last_data = item->number;
  uint64_t mark = 2 * item->number + asks;
  resume(peer);
  return mark;
}

static void send_own(network_peer *peer, uint8_t kind, uint16_t route) {
  send_packet(peer, &(packet_header){.frame = {.kind = kind, .route = route}}, NULL, SEND_COPY);
}

// A peer may take its last packet and end before its receipt has left.
static bool sent(network_peer *peer, uint64_t mark) {
  const ucx_connection *self = peer->ucx;
  if (mark % 2 && !peer->ended && !(self && self->peer_exits))
    return mark / 2 <= (self ? self->confirmed : peer->ucx_confirmed);
  return mark / 2 <= (self ? self->sent : peer->ucx_sent);
}

static bool has_room(network_peer *peer) { return !peer->ucx || peer->ucx->unsent_bytes < MOST_UNSENT_BYTES; }

static bool delivered(network_peer *peer) {
  ucx_connection *self = peer->ucx;
  if (!self) return true;
  if (atomic_load(&network_exiting) && !self->told_of_exit) {
    self->told_of_exit = true;
    send_own(peer, KIND_EXITING, 0);
  }
  if (self->confirmed >= self->last_data) return true;
  if (self->asked < self->last_data) send_own(peer, KIND_RECEIPT, ROUTE_WANTS_RECEIPT);
  return false;
}

// ---- Receiving.

static void take_confirmation(ucx_connection *self, uint64_t count) {
  if (count <= self->confirmed || count > self->queued) return;
  self->confirmed = count;
  self->sent = max_size(self->sent, count);
  free_confirmed(self);
  if (self->down_since == 0 || self->error) return;
  self->down_since = 0;
  peer_note_trouble(self->peer, NULL);
}

static void pass_on(network_peer *peer, const packet_header *header, const char *data) {
  ucx_connection *self = peer->ucx;
  self->received++;
  self->untold_bytes += sizeof(ucx_message) + header->frame.bytes;
  if (header->frame.route == ROUTE_WANTS_RECEIPT || self->untold_bytes >= RECEIPT_BYTES) {
    self->untold_bytes = 0;
    send_own(peer, KIND_RECEIPT, 0);
  }
  self->peer_exits |= header->frame.kind == KIND_EXITING;
  if (header->frame.kind >= KIND_RECEIPT || peer->fate != FATE_ALIVE) return;
  peer->header = *header;
  peer_begin_packet(peer);
  if (peer->place && header->frame.bytes) memcpy(peer->place, data, header->frame.bytes);
  if (peer->fate == FATE_ALIVE) peer_end_packet(peer);
}

static ucx_message *find_ahead(const ucx_connection *self, uint32_t sequence) {
  for (queue_node *node = self->ahead.first; node; node = queue_next(&self->ahead, node)) {
    if (message_of(node)->envelope.sequence == sequence) return message_of(node);
  }
  return NULL;
}

static ucx_message *take_next(ucx_connection *self) {
  ucx_message *item = find_ahead(self, (uint32_t)self->received);
  if (item) queue_remove(&self->ahead, &item->node);
  return item;
}

static bool is_repeat(const ucx_connection *self, uint32_t sequence) {
  return (int32_t)(sequence - (uint32_t)self->received) < 0 || find_ahead(self, sequence);
}

static void pass_on_those_ahead(network_peer *peer) {
  for (ucx_message *item; peer->ucx && (item = take_next(peer->ucx)); free_message(item))
    pass_on(peer, &item->envelope.header, item->data);
}

// After an error the sender meets one too, and sends the packet again.
static void on_fetched(void *request, ucx_status status, size_t bytes, void *context) {
  (void)bytes;
  ucx_message *item = context;
  ucx_connection *self = item->owner;
  if (request) ucx.ucp_request_free(request);
  queue_remove(&self->fetching, &item->node);
  if (status != UCX_OK) on_error(self, NULL, status);
  if (status != UCX_OK || !self->peer || is_repeat(self, item->envelope.sequence)) {
    free_message(item);
    return;
  }
  queue_push(&self->ahead, &item->node);
  pass_on_those_ahead(self->peer);
}

static void fetch(ucx_message *item, void *descriptor) {
  ucx_connection *self = item->owner;
  size_t bytes = item->envelope.header.frame.bytes;
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA,
                               .cb.recv_am = on_fetched,
                               .user_data = item};
  ucx_worker_describe(self->worker, item->data, &params);
  queue_push(&self->fetching, &item->node);
  void *result = ucx.ucp_am_recv_data_nbx(self->worker->handle, descriptor, item->data, bytes, &params);
  if (!ucx_is_request(result)) on_fetched(NULL, (ucx_status)(intptr_t)result, bytes, item);
}

ucx_status ucx_on_message(void *worker, const void *header, size_t header_bytes, void *data, size_t bytes,
                          const ucx_arrival *arrival) {
  ucx_envelope envelope;
  if (header_bytes != sizeof envelope) return UCX_OK;
  memcpy(&envelope, header, sizeof envelope);
  network *net = network_named(envelope.addressee);
  bool ours = net && net->worker == worker && envelope.source < (uint32_t)net->size &&
              envelope.header.frame.bytes == bytes && bytes <= PACKET_BYTES;
  // Its sender has opened the watch, so this rank has begun to as well.
  network_peer *peer = ours ? net->by_rank[envelope.source] : NULL;
  ucx_connection *self = peer && peer->fate == FATE_ALIVE ? connection_to(peer) : NULL;
  if (!self) return UCX_OK;
  take_confirmation(self, envelope.received);
  if (is_repeat(self, envelope.sequence)) return UCX_OK;
  bool offered = arrival->recv_attr & UCX_ARRIVAL_RENDEZVOUS;
  if (!offered && envelope.sequence == (uint32_t)self->received) {
    pass_on(peer, &envelope.header, data);
    pass_on_those_ahead(peer);
    return UCX_OK;
  }
  ucx_message *item = copy_message(self, &envelope, offered ? NULL : data);
  if (item && offered) fetch(item, data);
  if (item && !offered) queue_push(&self->ahead, &item->node);
  return UCX_OK;
}

// ---- Closing, and connecting again.

// Its last packets may still lie in UCX's sockets, or be on a slow link.
static double grace_seconds(const network_peer *peer) { return !peer->ucx || peer->ucx->error ? 0.03 : 0.2; }

static void close_endpoint(ucx_connection *self) {
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_FLAGS, .flags = UCX_CLOSE_FORCE};
  void *result = self->endpoint ? ucx.ucp_ep_close_nbx(self->endpoint, &params) : NULL;
  if (ucx_is_request(result)) ucx.ucp_request_free(result);
  self->endpoint = NULL;
}

static void close_connection(network_peer *peer) {
  ucx_connection *self = peer->ucx;
  if (!self) return;
  peer->ucx_sent = self->sent;
  peer->ucx_confirmed = self->confirmed;
  peer->ucx = NULL;
  self->peer = NULL;
  free_all(&self->waiting);
  free_all(&self->ahead);
  enlist(self, &self->worker->closing);
  if (!self->worker->progressing) close_endpoint(self);
}

static void free_connection(ucx_connection *self) {
  free_all(&self->posted);
  free_all(&self->unconfirmed);
  free_all(&self->fetching);
  free(self);
}

static ucx_connection *connection_of(const queue_node *node) {
  return QUEUE_ITEM(node, ucx_connection, node);
}

// Once UCX has given back all that it held.
static void send_again(ucx_connection *self) {
  fifo later = self->waiting;
  self->waiting.first = NULL;
  for (ucx_message *item; (item = message_of(queue_pop(&self->unconfirmed)));) {
    self->unsent_bytes += size_of(&item->envelope);
    queue_push(&self->waiting, &item->node);
  }
  while (later.first) queue_push(&self->waiting, queue_pop(&later));
  self->error = UCX_OK;
  enlist(self, NULL);
  send_own(self->peer, KIND_RECEIPT, ROUTE_WANTS_RECEIPT);
}

static void recover(ucx_connection *self, double now) {
  network_peer *peer = self->peer;
  text words = {0};
  text_append(&words, "UCX says: %s", ucx.ucs_status_string(self->error));
  if (self->down_since > 0 &&
      now - self->down_since > (self->confirmed ? peer->net->host_timeout
                                                : fmin(FIRST_CONTACT_SECONDS, peer->net->host_timeout))) {
    peer_lose(peer, "%s", words.chars);
    return;
  }
  close_endpoint(self);
  if (self->posted.first || peer->watch.state != SOCKET_OPEN) return;
  if (self->down_since > 0) peer_note_trouble(peer, words.chars);
  send_again(self);
}

static void check_handshake(ucx_connection *self) {
  if (self->handshake_due == 0 || self->peer->ended) {
    enlist(self, NULL);
  } else if (clock_seconds() > self->handshake_due) {
    self->slow_handshakes++;
    self->error = UCX_TIMED_OUT;
    enlist(self, &self->worker->delayed);
  }
}

bool ucx_connections_catch_up(ucx_worker *worker) {
  bool happened = false;
  for (queue_node *node = worker->connecting.first, *next; node; node = next) {
    next = queue_next(&worker->connecting, node);
    check_handshake(connection_of(node));
  }
  for (queue_node *node = worker->delayed.first, *next; node; node = next) {
    next = queue_next(&worker->delayed, node);
    ucx_connection *self = connection_of(node);
    if (!self->error) {
      enlist(self, self->handshake_due > 0 ? &worker->connecting : NULL);
      resume(self->peer);
      happened = true;
    } else if (self->peer->ended) {
      enlist(self, NULL);
    } else if (clock_seconds() - self->error_at > VERDICT_SECONDS) {
      recover(self, clock_seconds());
    }
  }
  for (queue_node *node = worker->closing.first, *next; node; node = next) {
    next = queue_next(&worker->closing, node);
    close_endpoint(connection_of(node));
    if (connection_of(node)->posted.first || connection_of(node)->fetching.first) continue;
    queue_remove(&worker->closing, node);
    free_connection(connection_of(node));
  }
  return happened;
}

void ucx_connections_forget(ucx_worker *worker) {
  for (ucx_connection *self; (self = connection_of(queue_pop(&worker->closing)));) free_connection(self);
}

const packet_ops ucx_packet_ops = {.send = send_packet,
                                   .sent = sent,
                                   .has_room = has_room,
                                   .delivered = delivered,
                                   .resume = resume,
                                   .grace_seconds = grace_seconds,
                                   .close = close_connection};

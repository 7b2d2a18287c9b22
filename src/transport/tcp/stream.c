#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "transport/peer.h"

enum { KIND_ACKNOWLEDGEMENT = 128 };  // its count is a position
// A route asks for an acknowledgement of its packet, in its lowest bit. The rest acknowledge that many more
// of the packets that go the other way, so that traffic in both directions needs no packets for this.
enum { ROUTE_ACKNOWLEDGE = 1, MOST_TOLD = UINT16_MAX / 2 };
enum {
  MOST_VECTORS = 64,
  BOUNCE_BYTES = 17 << 10,  // reading a header and a short packet's data at once saves a system call
  INLINE_BYTES = 1 << 10,   // so much data is copied behind its header at once, which the kernel takes faster
  BACKLOG_BYTES = 64 << 10,
  BORROWED_WEIGHT = 16,  // borrowed data takes no memory, so it is acknowledged that much more rarely
};

typedef struct {
  queue_node node;
  uint64_t end;
  const char *data;
  bool borrowed;
  uint32_t weight;
  packet_header header;
  char inline_data[];
} outgoing;

static outgoing *outgoing_of(const queue_node *node) { return QUEUE_ITEM(node, outgoing, node); }

static size_t length_of(const outgoing *item) { return sizeof item->header + item->header.frame.bytes; }

static size_t inline_bytes(size_t bytes) { return bytes <= INLINE_BYTES ? bytes : 0; }

// ---- Writing.

static void free_first(tcp_stream *stream) {
  outgoing *item = outgoing_of(queue_pop(&stream->output));
  stream->freed++;
  stream->borrowed -= item->borrowed;
  if (item->end > stream->asked) stream->unasked_weight -= item->weight;
  if (!item->borrowed && item->data) network_give_back((char *)item->data, item->header.frame.bytes);
  network_give_back(item, sizeof *item + inline_bytes(item->header.frame.bytes));
}

static size_t gather(const tcp_stream *stream, struct iovec vectors[MOST_VECTORS], size_t *bytes) {
  size_t count = 0;
  for (queue_node *node = stream->cursor; node && count + 2 <= MOST_VECTORS;
       node = queue_next(&stream->output, node)) {
    outgoing *item = outgoing_of(node);
    size_t done = node == stream->cursor ? stream->written - (item->end - length_of(item)) : 0;
    size_t head = item->data ? sizeof item->header : length_of(item);
    size_t of_head = min_size(done, head);
    if (of_head < head) vectors[count++] = (struct iovec){(char *)&item->header + of_head, head - of_head};
    if (item->data)
      vectors[count++] =
          (struct iovec){(char *)item->data + (done - of_head), item->header.frame.bytes - (done - of_head)};
    *bytes += length_of(item) - done;
  }
  return count;
}

// Nothing goes before the watch has opened, so whoever has heard from this rank will see its end. An error is
// left for the reading side to find, after all that had come before it.
static bool flush(network_peer *self) {
  tcp_stream *stream = &self->stream;
  if (self->data.state != SOCKET_OPEN || !self->watch.generation) return false;
  uint64_t before = stream->written;
  stream->blocked = false;
  while (stream->cursor && !stream->blocked) {
    struct iovec vectors[MOST_VECTORS];
    size_t bytes = 0;
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = gather(stream, vectors, &bytes)};
    int descriptor = self->data.base.descriptor;
    ssize_t written = message.msg_iovlen == 1 ? send(descriptor, vectors->iov_base, bytes, MSG_NOSIGNAL)
                                              : sendmsg(descriptor, &message, MSG_NOSIGNAL);
    if (written < 0 && errno == EFAULT) {
      peer_lose(self, "a buffer that rank %d sends cannot be read", self->net->rank);
      return true;
    }
    stream->blocked = written != (ssize_t)bytes;
    if (written > 0) stream->written += (size_t)written;
    while (stream->cursor && outgoing_of(stream->cursor)->end <= stream->written)
      stream->cursor = queue_next(&stream->output, stream->cursor);
  }
  stream->most_written = max_size(stream->most_written, stream->written);
  poller_watch(&self->data.base, EPOLLIN | (stream->blocked ? EPOLLOUT : 0));
  return stream->written != before;
}

// Returns false if the peer had to be given up.
static bool stop_borrowing(network_peer *self, outgoing *item) {
  char *copy = network_take(item->header.frame.bytes);
  if (!copy) {
    peer_lose(self, "there is no memory for its packets");
    return false;
  }
  item->data = memcpy(copy, item->data, item->header.frame.bytes);
  item->borrowed = false;
  self->stream.borrowed--;
  return true;
}

// A mark is a position, and in its lowest bit whether the packet's data is borrowed.
static uint64_t send_packet(network_peer *self, const packet_header *header, const void *data,
                            send_mode mode) {
  tcp_stream *stream = &self->stream;
  size_t bytes = header->frame.bytes;
  outgoing *item = self->fate == FATE_ALIVE ? network_take(sizeof *item + inline_bytes(bytes)) : NULL;
  if (!item) {
    peer_lose(self, "there is no memory for its packets");
    return UINT64_MAX;
  }
  bool borrows = bytes > INLINE_BYTES;
  *item = (outgoing){
      .end = stream->queued += sizeof *header + bytes,
      .data = borrows ? data : NULL,
      .borrowed = borrows,
      .weight = (uint32_t)(2 * sizeof *item + (mode == SEND_COPY ? bytes : bytes / BORROWED_WEIGHT)),
      .header = *header};
  if (data && !borrows) memcpy(item->inline_data, data, bytes);
  stream->borrowed += borrows;
  bool own = header->frame.kind == KIND_ACKNOWLEDGEMENT;
  if (!own) stream->last_data = item->end;
  // The copies for all peers together stay within a few megabytes.
  stream->unasked_weight += item->weight;
  size_t most_weight = max_size(min_size((8 << 20) / (size_t)self->net->size, 512 << 10), 8 << 10);
  bool asks =
      (own && header->frame.route) || mode == SEND_BORROW_LAST || stream->unasked_weight >= most_weight;
  if (asks) {
    stream->asked = item->end;
    stream->unasked_weight = 0;
  }
  size_t told = min_size(stream->untold, MOST_TOLD);
  stream->untold -= told;
  item->header.frame.route = (uint16_t)(2 * told + asks);
  queue_push(&stream->output, &item->node);
  if (!stream->cursor) stream->cursor = &item->node;
  uint64_t mark = 2 * item->end + (mode != SEND_COPY);
  // The copy is made afterwards, while the packet is on its way.
  if (!stream->blocked) flush(self);
  if (self->fate != FATE_ALIVE || (mode == SEND_COPY && borrows && !stop_borrowing(self, item)))
    return UINT64_MAX;
  return mark;
}

static void acknowledge(network_peer *self, bool asking) {
  self->stream.owes_acknowledgement = false;
  frame_header frame = {
      .kind = KIND_ACKNOWLEDGEMENT, .route = asking ? ROUTE_ACKNOWLEDGE : 0, .count = self->stream.received};
  send_packet(self, &(packet_header){.frame = frame}, NULL, SEND_COPY);
}

// If this process ends, and the peer then sends anything, the kernel drops what it has yet to transmit.
static bool sent(network_peer *self, uint64_t mark) {
  tcp_stream *stream = &self->stream;
  uint64_t end = mark / 2;
  bool borrowed = mark % 2;
  if (end <= stream->acknowledged || (!borrowed && end <= stream->transmitted)) return true;
  // A peer may take its last packet and end before its acknowledgement has left.
  if (self->fate != FATE_ALIVE) return self->fate == FATE_ENDED && end <= stream->most_written;
  if (stream->asked >= end && (borrowed || stream->looked_at >= end)) return false;
  int unsent = 0;
  if (!borrowed && end <= stream->written && self->data.state == SOCKET_OPEN) {
    stream->looked_at = stream->written;
    if (ioctl(self->data.base.descriptor, SIOCOUTQNSD, &unsent) == 0 && (size_t)unsent <= stream->written)
      stream->transmitted = stream->written - (size_t)unsent;
    if (end <= stream->transmitted) return true;
  }
  if (stream->asked < end && end <= stream->written) acknowledge(self, true);
  return false;
}

static bool has_room(network_peer *self) {
  return self->stream.queued - self->stream.written < BACKLOG_BYTES;
}

static bool delivered(network_peer *self) {
  tcp_stream *stream = &self->stream;
  if (stream->last_data > stream->acknowledged && stream->last_data > stream->asked) acknowledge(self, true);
  return stream->last_data <= stream->acknowledged;
}

static void take_acknowledgement(tcp_stream *stream, uint64_t position) {
  stream->acknowledged = max_size(stream->acknowledged, position);
  while (stream->output.first && outgoing_of(stream->output.first)->end <= position) free_first(stream);
}

// Returns false if that is more than has been written.
static bool take_confirmations(tcp_stream *stream, size_t count) {
  for (stream->confirmed += count; stream->freed < stream->confirmed;) {
    const outgoing *first = outgoing_of(stream->output.first);
    if (!first || first->end > stream->written) return false;
    take_acknowledgement(stream, first->end);
  }
  return true;
}

bool tcp_stream_can_rewind(const network_peer *self, uint64_t received) {
  return received >= self->stream.acknowledged && received <= self->stream.most_written;
}

void tcp_stream_rewind(network_peer *self, uint64_t received) {
  tcp_stream *stream = &self->stream;
  take_acknowledgement(stream, received);
  stream->cursor = stream->output.first;
  stream->written = stream->transmitted = received;
  stream->blocked = false;
}

void tcp_stream_recall(network_peer *self, uint64_t context) {
  tcp_stream *stream = &self->stream;
  for (queue_node *node = stream->output.first; node && stream->borrowed;
       node = queue_next(&stream->output, node)) {
    outgoing *item = outgoing_of(node);
    if (item->borrowed && item->header.context == context && !stop_borrowing(self, item)) return;
  }
}

// ---- Reading.

static void begin_packet(network_peer *self) {
  const frame_header *frame = &self->header.frame;
  bool own = frame->kind >= KIND_ACKNOWLEDGEMENT;
  if (frame->bytes > (own ? 0 : PACKET_BYTES) || (own && frame->count > self->stream.written) ||
      !take_confirmations(&self->stream, frame->route / 2)) {
    peer_lose(self, "it has sent a garbled packet");
  } else if (own) {
    take_acknowledgement(&self->stream, frame->count);
  } else {
    peer_begin_packet(self);
  }
}

// Accounts for that much of the packet's data, and ends the packet if that is all.
static void take_data(network_peer *self, size_t bytes) {
  tcp_stream *stream = &self->stream;
  stream->received += bytes;
  if ((stream->data_got += bytes) < self->header.frame.bytes) return;
  stream->header_got = stream->data_got = 0;
  stream->untold++;
  stream->owes_acknowledgement |= self->header.frame.route & ROUTE_ACKNOWLEDGE;
  if (self->header.frame.kind < KIND_ACKNOWLEDGEMENT) peer_end_packet(self);
}

void tcp_stream_take(network_peer *self, const char *input, size_t bytes) {
  tcp_stream *stream = &self->stream;
  for (const char *end = input + bytes; input < end && self->fate == FATE_ALIVE;) {
    if (stream->header_got < sizeof self->header) {
      size_t part = min_size(sizeof self->header - stream->header_got, (size_t)(end - input));
      memcpy((char *)&self->header + stream->header_got, input, part);
      input += part;
      stream->received += part;
      if ((stream->header_got += part) < sizeof self->header) return;
      begin_packet(self);
      if (self->fate != FATE_ALIVE) return;
    }
    size_t part = min_size(self->header.frame.bytes - stream->data_got, (size_t)(end - input));
    if (part && self->place) memcpy(self->place + stream->data_got, input, part);
    input += part;
    take_data(self, part);
  }
}

// Returns whether the socket may have more. The rest of a long packet goes straight to its place.
static bool read_once(network_peer *self) {
  static char bounce[BOUNCE_BYTES];
  tcp_stream *stream = &self->stream;
  size_t direct = self->place ? self->header.frame.bytes - stream->data_got : 0;
  struct iovec vectors[] = {{direct ? self->place + stream->data_got : NULL, direct},
                            {bounce, direct ? sizeof self->header : sizeof bounce}};
  int descriptor = self->data.base.descriptor;
  ssize_t got = direct ? recvmsg(descriptor, &(struct msghdr){.msg_iov = vectors, .msg_iovlen = 2}, 0)
                       : recv(descriptor, bounce, sizeof bounce, 0);
  if (got < 0 && errno == EFAULT) {
    peer_lose(self, "a buffer in which rank %d receives cannot be written", self->net->rank);
  } else if (got == 0 || (got < 0 && errno != EAGAIN)) {
    tcp_socket_broke(&self->data, got ? errno : 0);
  }
  if (got <= 0) return false;
  if (direct) take_data(self, min_size((size_t)got, direct));
  if ((size_t)got > direct) tcp_stream_take(self, bounce, (size_t)got - direct);
  return (size_t)got == direct + vectors[1].iov_len && self->data.state == SOCKET_OPEN;
}

bool tcp_stream_poll(network_peer *self) {
  tcp_stream *stream = &self->stream;
  uint64_t before = stream->received;
  // One long packet at a time, so that sending and receiving take turns while their data is in the cache.
  while (read_once(self) && stream->received - before < PACKET_BYTES) continue;
  if (stream->owes_acknowledgement && self->fate == FATE_ALIVE) acknowledge(self, false);
  return (stream->blocked && flush(self)) || stream->received != before;
}

// ---- The rest of the table.

static void resume(network_peer *self) { flush(self); }

// Its last packets come before the end of their socket, unless a child holds that open.
static double grace_seconds(const network_peer *self) {
  return tcp_socket_may_hold_data(&self->data) ? 2 : 0;
}

static void close_stream(network_peer *self) {
  tcp_stream *stream = &self->stream;
  while (stream->output.first) free_first(stream);
  stream->cursor = NULL;
}

const packet_ops tcp_packet_ops = {.send = send_packet,
                                   .sent = sent,
                                   .has_room = has_room,
                                   .delivered = delivered,
                                   .resume = resume,
                                   .grace_seconds = grace_seconds,
                                   .close = close_stream};

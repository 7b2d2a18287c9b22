// Packets over TCP. The stream outlives its socket: a sender keeps each packet until it is acknowledged, and
// resumes on the next socket from what the receiver has got.
#pragma once

#include "base/queue.h"
#include "transport/network.h"

typedef struct network_peer network_peer;

// Positions count bytes from the start of the stream. Zero-initialised, it is empty.
typedef struct {
  fifo output;         // unacknowledged packets
  queue_node *cursor;  // the first that is not written in full, or NULL
  uint64_t queued, written, most_written, transmitted, acknowledged;
  uint64_t asked;             // an acknowledgement of this much is on its way
  uint64_t looked_at;         // the kernel has been asked how much of this it has transmitted
  uint64_t last_data;         // the end of the last packet that was not the stream's own
  uint64_t freed, confirmed;  // packets: taken off `output`, and acknowledged by way of routes
  size_t unasked_weight;
  size_t borrowed;  // packets
  bool blocked;     // the socket is full

  uint64_t received;
  size_t header_got, data_got;
  size_t untold;  // packets that no route has acknowledged
  bool owes_acknowledgement;
} tcp_stream;

// Reads and writes what it can, and returns whether there was anything.
bool tcp_stream_poll(network_peer *self);

// Takes bytes that have been read, whatever they are.
void tcp_stream_take(network_peer *self, const char *input, size_t bytes);

// For a new socket, on which the peer has said how much it has received.
bool tcp_stream_can_rewind(const network_peer *self, uint64_t received);
void tcp_stream_rewind(network_peer *self, uint64_t received);

// Copies the data that is borrowed from that context.
void tcp_stream_recall(network_peer *self, uint64_t context);

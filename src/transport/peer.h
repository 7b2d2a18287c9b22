// The state that the network and its two kinds of connection share.
#pragma once

#include "bootstrap/address.h"
#include "transport/network.h"
#include "transport/poller.h"
#include "transport/tcp/socket.h"
#include "transport/tcp/stream.h"

// What a rank tells the others. With UCX, its worker's address follows.
typedef struct {
  uint64_t name;  // random, since a port may have been another job's a moment ago
  ip_address address;
  uint32_t ucx_bytes;
} network_card;

// How packets travel. The sockets and their handshake are the same for both kinds.
typedef struct {
  uint64_t (*send)(network_peer *self, const packet_header *header, const void *data, send_mode mode);
  bool (*sent)(network_peer *self, uint64_t mark);
  bool (*has_room)(network_peer *self);
  // Asks the peer to confirm all that has been sent, and returns whether it has.
  bool (*delivered)(network_peer *self);
  // Sends what has waited for a socket to open.
  void (*resume)(network_peer *self);
  // Once the peer has ended: how long a silence shows that nothing more will come.
  double (*grace_seconds)(const network_peer *self);
  void (*close)(network_peer *self);
} packet_ops;

extern const packet_ops tcp_packet_ops, ucx_packet_ops;

// This rank's connection to one other. It exists only once it is used.
struct network_peer {
  network *net;
  int rank;
  queue_node node;
  peer_fate fate;
  char *trouble;  // or NULL
  bool used;
  bool disowned, disowns;  // by this rank, and this rank

  // Packets travel on the first, unless UCX carries them. The second stays idle, so that the kernel ends it
  // with a FIN when the peer's process ends, and probes it when the peer's host is silent.
  tcp_socket data, watch;
  bool ended;  // that FIN has come
  uint64_t arrivals, arrivals_seen;
  double quiet_since;

  // The packet that is coming in.
  packet_header header;
  char *place;
  packet *kept;
  bool placed;  // its context has been asked

  tcp_stream stream;
  struct ucx_connection *ucx;
  uint64_t ucx_sent, ucx_confirmed;  // packets, once that has been closed
};

struct network {
  queue_node node, name_node;
  const packet_ops *ops;
  transport_kind kind;
  int rank, size;
  secret key;
  int host_timeout;   // seconds
  size_t references;  // 0 while it is closing
  double closes_at;
  struct tcp_listener *listener;
  struct ucx_worker *worker;
  host_info *hosts;
  network_card *own_card;
  char *cards;  // NULL until they are learnt
  size_t stride;
  network_peer **by_rank;
  fifo peers;
  queue_table contexts;
  queue_table farewells;  // of those that have left
  fifo early;             // packets for those that are yet to enter
};

static inline const network_card *network_card_of(const network *self, int rank) {
  return (const network_card *)(self->cards + (size_t)rank * self->stride);
}

// network_release, with the lock.
void network_drop(network *self);

// The open network of that name in this process, or NULL.
network *network_named(uint64_t name);

// NULL if there is no memory.
network_peer *network_find_peer(network *self, int rank);

// Gives up on the peer for good.
void peer_lose(network_peer *self, const char *format, ...) PRINTF_LIKE(2);
void peer_note_trouble(network_peer *self, const char *words);
void peer_close(network_peer *self);

// These bracket a packet that comes in. After the first, its data goes to `self->place` unless that is NULL.
void peer_begin_packet(network_peer *self);
void peer_end_packet(network_peer *self);

// As malloc and free, for packets and their copies.
void *network_take(size_t bytes);
void network_give_back(void *memory, size_t bytes);

// Frees what the network keeps for contexts that have left or have yet to enter.
void contexts_clear(network *self);

// Advances the busy contexts, and returns whether anything moved.
bool contexts_advance(void);

// In a forked child.
void contexts_abandon(void);

// The progress thread must look again at what it sleeps on, and for how long.
void network_rouse(void);

// Keeps UCX's TCP sockets from child processes. A child that held them would keep its parent's connections
// open after the parent's death. UCX does not say which they are,
// but each has one end at a worker's listener.
#pragma once

#include <netinet/in.h>
#include <stdatomic.h>

#include "base/list.h"

typedef struct {
  struct in6_addr host;  // an IPv4 address is in the first four bytes
  in_port_t port;
} socket_name;

typedef LIST(socket_name) socket_names;

// Appends the names of this process's listening TCP sockets.
cot_status sockets_list_listeners(socket_names *out);
bool sockets_among(const socket_name *name, const socket_name *names, size_t count);

// The listeners of one worker.
typedef struct {
  const socket_name *names;
  size_t count;
  bool same_network;   // as this process, so that its loopback interface is ours
  atomic_bool called;  // so that UCX may have a connection to one of them
} socket_party;

// Names the sockets of one worker. Zero-initialised, it names none.
typedef struct socket_claim {
  struct socket_claim *next;
  socket_party *parties;
  size_t count, own;
} socket_claim;

// From the first to the last of these, a forked child closes the sockets that `claim` names. The first fails
// if this process is such a child: it has UCX's state, but not the thread that goes with it.
cot_status sockets_claim(socket_claim *claim);
void sockets_name(socket_claim *claim, socket_party *parties, size_t count, size_t own);
void sockets_disclaim(socket_claim *claim);

// For programs that start without a fork, by posix_spawn or system. Call it after each new connection.
void sockets_close_on_exec(const socket_claim *claim);

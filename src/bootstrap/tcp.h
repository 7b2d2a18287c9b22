// TCP connections for the meeting between hosts. Nothing here blocks but resolving a name.
#pragma once

#include <net/if.h>
#include <netdb.h>
#include <poll.h>

#include "base/status.h"

// COT_OK if `address`, which came from `source`, is NULL or has the form host:port or [host]:port.
cot_status tcp_check_address(const char *address, const char *source);

// The caller frees the list with freeaddrinfo.
cot_status tcp_resolve(const char *address, const char *source, struct addrinfo **out);

// Both return a socket, or -1 with errno set. Whether the second has connected shows when it is read.
int tcp_listen(const struct addrinfo *at);
int tcp_connect(const struct addrinfo *to);

// The interface that has the socket's own address, or "".
void tcp_interface(int socket, char out[IF_NAMESIZE]);

// A connection, with what is still to be written to it and read from it.
typedef struct {
  int socket;
  const char *output;
  size_t output_left;
  char *input;
  size_t input_left;
} tcp_line;

static inline struct pollfd tcp_watch(const tcp_line *line) {
  return (struct pollfd){line->socket,
                         (short)((line->input_left ? POLLIN : 0) | (line->output_left ? POLLOUT : 0)), 0};
}

// Writes and reads what it can. Returns 0, or an errno value once the connection is over.
int tcp_move(tcp_line *line);

void tcp_hang_up(tcp_line *line);

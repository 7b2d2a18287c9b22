#include "backends/ucx/sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.h"

static socket_claim *claims;  // guarded by process_lock
static bool inherited;

// This and the functions that it is given also run in a forked child, so they take no lock and no memory.
static void for_each_descriptor(void (*visit)(int descriptor, void *context), void *context) {
  int folder = open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  alignas(struct dirent64) char entries[4096];
  for (long bytes; (bytes = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
    for (const char *at = entries; at < entries + bytes; at += ((const struct dirent64 *)at)->d_reclen) {
      const char *digit = at + offsetof(struct dirent64, d_name);
      if (*digit == '.') continue;
      int descriptor = 0;
      for (; *digit; digit++) descriptor = 10 * descriptor + *digit - '0';
      visit(descriptor, context);
    }
  }
  close(folder);
}

static int option(int descriptor, int name) {
  int value = 0;
  getsockopt(descriptor, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
  return value;
}

// Unlike getpeername, SO_PEERNAME also knows whom a socket is still connecting to. It wants the exact size.
static void name_ends(int descriptor, socket_name *near, socket_name *far) {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  } ends[2] = {{.v6 = {0}}, {.v6 = {0}}};
  socklen_t bytes = sizeof ends[0];
  getsockname(descriptor, &ends[0].any, &bytes);
  getsockopt(descriptor, SOL_SOCKET, SO_PEERNAME, &ends[1], &bytes);
  for (int end = 0; end < 2; end++) {
    socket_name *out = end ? far : near;
    *out = (socket_name){.port = ends[end].v4.sin_port};
    if (ends[end].any.sa_family == AF_INET6) out->host = ends[end].v6.sin6_addr;
    if (ends[end].any.sa_family == AF_INET) memcpy(&out->host, &ends[end].v4.sin_addr, sizeof(in_addr_t));
  }
}

static bool same_host(const socket_name *a, const socket_name *b) {
  return memcmp(&a->host, &b->host, sizeof a->host) == 0;
}

bool sockets_among(const socket_name *name, const socket_name *names, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (names[i].port == name->port && same_host(&names[i], name)) return true;
  }
  return false;
}

typedef struct {
  socket_names *names;
  cot_status status;
} listing;

static void list_listener(int descriptor, void *context) {
  listing *list = context;
  if (list->status != COT_OK || option(descriptor, SO_PROTOCOL) != IPPROTO_TCP ||
      !option(descriptor, SO_ACCEPTCONN))
    return;
  socket_name near, far;
  name_ends(descriptor, &near, &far);
  list->status = LIST_APPEND(list->names, near);
}

cot_status sockets_list_listeners(socket_names *out) {
  listing list = {out, COT_OK};
  for_each_descriptor(list_listener, &list);
  return list.status;
}

static bool claimed(const socket_claim *claim, int descriptor) {
  int domain = option(descriptor, SO_DOMAIN);
  if (!claim->count || (domain != AF_INET && domain != AF_INET6) ||
      option(descriptor, SO_PROTOCOL) != IPPROTO_TCP)
    return false;
  socket_name near, far;
  name_ends(descriptor, &near, &far);
  const socket_party *own = &claim->parties[claim->own];
  if (sockets_among(&near, own->names, own->count)) return true;
  for (const socket_party *peer = claim->parties; peer < claim->parties + claim->count; peer++) {
    // Another host's 127.0.0.1, or its bridge for containers, is not this one's.
    if (atomic_load(&peer->called) && (peer->same_network || !same_host(&near, &far)) &&
        sockets_among(&far, peer->names, peer->count))
      return true;
  }
  return false;
}

static void mark_if_claimed(int descriptor, void *claim) {
  if (fcntl(descriptor, F_GETFD) == 0 && claimed(claim, descriptor)) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

void sockets_close_on_exec(const socket_claim *claim) { for_each_descriptor(mark_if_claimed, (void *)claim); }

static void close_if_claimed(int descriptor, void *claim) {
  if (claimed(claim, descriptor)) close(descriptor);
}

static void enter_child(void) {
  inherited |= claims != NULL;
  for (; claims; claims = claims->next) for_each_descriptor(close_if_claimed, claims);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, enter_child); }

cot_status sockets_claim(socket_claim *claim) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (inherited) {
    return FAIL(
        COT_UNSUPPORTED,
        "UCX cannot run in a process that was forked while its parent had a communicator on several "
        "hosts. Fork before making one, or start this process with exec (in Python, the spawn method)");
  }
  pthread_once(&once, watch_forks);
  process_lock();
  claim->next = claims;
  claims = claim;
  process_unlock();
  return COT_OK;
}

void sockets_name(socket_claim *claim, socket_party *parties, size_t count, size_t own) {
  process_lock();
  *claim = (socket_claim){claim->next, parties, count, own};
  process_unlock();
}

void sockets_disclaim(socket_claim *claim) {
  process_lock();
  socket_claim **at = &claims;
  while (*at && *at != claim) at = &(*at)->next;
  if (*at) *at = claim->next;
  process_unlock();
}

// The floor between two hosts: one socket, on which two processes poll. There are no headers, checks or
// acknowledgements, and no way to sleep or fail. Coterie only tells rank 1 the port.
#include <arpa/inet.h>
#include <coterie/coterie.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "entrant.h"

enum { CHUNK_FLOATS = 64 << 10, WHOLE_FLOATS = 8 << 10 };

static int connection;

static void require(bool holds) {
  if (!holds) err(EXIT_FAILURE, "the floor's socket");
}

static size_t moved(ssize_t result) {
  require(result > 0 || (result < 0 && errno == EAGAIN));
  return result > 0 ? (size_t)result : 0;
}

static size_t lesser(size_t a, size_t b) { return a < b ? a : b; }

// Sends and receives `count` floats, a chunk each way in turn. `own` is NULL, or is added to the result or,
// if there is an `own_result`, copied there.
static void swap(const float *sent, float *result, const float *own, float *own_result, size_t count) {
  static float chunk[CHUNK_FLOATS];
  bool adds = own && !own_result;
  for (size_t at = 0; at < count; at += CHUNK_FLOATS) {
    size_t floats = lesser(count - at, CHUNK_FLOATS), bytes = floats * sizeof(float);
    for (size_t out = 0, in = 0; out < bytes || in < bytes;) {
      if (out < bytes)
        out += moved(send(connection, (const char *)(sent + at) + out, bytes - out, MSG_DONTWAIT));
      if (in < bytes)
        in += moved(recv(connection, (char *)(adds ? chunk : result + at) + in, bytes - in, MSG_DONTWAIT));
    }
    if (own_result) memcpy(own_result + at, own + at, bytes);
    for (size_t i = 0; adds && i < floats; i++) result[at + i] = chunk[i] + own[at + i];
  }
}

static void all_reduce(const call *c) {
  if (c->count <= WHOLE_FLOATS || c->count % 2) {
    swap(c->src, c->dst, c->src, NULL, c->count);
    return;
  }
  for (size_t at = 0; at < c->count; at += 2 * (size_t)CHUNK_FLOATS) {
    size_t half = lesser((c->count - at) / 2, CHUNK_FLOATS);
    size_t own = at + c->rank * half, theirs = at + c->next * half;
    swap(c->src + theirs, c->dst + own, c->src + own, NULL, half);
    swap(c->dst + own, c->dst + theirs, NULL, NULL, half);
  }
}

static void all_gather(const call *c) {
  swap(c->src, c->dst + c->next * c->count, c->src, c->dst + c->rank * c->count, c->count);
}

static void reduce_scatter(const call *c) {
  swap(c->src + c->next * c->count, c->dst, c->src + c->rank * c->count, NULL, c->count);
}

static void all_to_all(const call *c) {
  size_t own = c->rank * c->count, theirs = c->next * c->count;
  swap(c->src + theirs, c->dst + theirs, c->src + own, c->dst + own, c->count);
}

static void permute(const call *c) { swap(c->src, c->dst, NULL, NULL, c->count); }

void (*const entrant_calls[OPERATION_COUNT])(const call *) = {[ALL_REDUCE] = all_reduce,
                                                              [ALL_GATHER] = all_gather,
                                                              [REDUCE_SCATTER] = reduce_scatter,
                                                              [ALL_TO_ALL] = all_to_all,
                                                              [PERMUTE] = permute};

const char *entrant_start(int *rank, int *size) {
  cot_comm *comm = NULL;
  if (cot_comm_from_env(NULL, &comm) != COT_OK) errx(EXIT_FAILURE, "%s", cot_last_error());
  *rank = cot_comm_rank(comm);
  *size = cot_comm_size(comm);
  const char *first_host = getenv("MASTER_ADDR");
  if (*size != 2 || !first_host) errx(EXIT_FAILURE, "the floor needs two ranks, and MASTER_ADDR");
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(first_host)};
  struct sockaddr *name = (struct sockaddr *)&address;
  connection = socket(AF_INET, SOCK_STREAM, 0);
  if (*rank == 0) {
    require(bind(connection, name, sizeof address) == 0 && listen(connection, 1) == 0 &&
            getsockname(connection, name, &(socklen_t){sizeof address}) == 0);
  }
  if (cot_broadcast(comm, &address, &address, sizeof address, COT_U8, 0, NULL) != COT_OK)
    errx(EXIT_FAILURE, "%s", cot_last_error());
  cot_comm_destroy(comm);
  require(*rank == 0 ? (connection = accept(connection, NULL, NULL)) >= 0
                     : connect(connection, name, sizeof address) == 0);
  require(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
  return "Floor";
}

void entrant_stop(void) {}

float *entrant_allocate(size_t bytes, bool symmetric) { return (void)symmetric, malloc(bytes); }

void entrant_free(float *memory, bool symmetric) { (void)symmetric, free(memory); }

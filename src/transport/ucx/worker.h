// The process's UCX worker, and the connections on it. The network's lock guards them.
#pragma once

#include <net/if.h>

#include "base/pool.h"
#include "transport/peer.h"
#include "transport/ucx/api.h"
#include "transport/ucx/listeners.h"

// There is one, unless communicators have met through different interfaces.
typedef struct ucx_worker {
  queue_node node;
  size_t references;
  char interface[IF_NAMESIZE];
  void *context, *handle;
  void *address;
  size_t address_bytes;
  int descriptor;
  ucx_listeners listeners;
  pool bulk;          // for the data of large packets
  void *bulk_handle;  // its registration, or NULL if the fabric has refused that
  bool progressing;   // inside UCX's callbacks, where endpoints are neither made nor closed
  fifo delayed;       // connections that have such work waiting
  fifo connecting;    // connections whose endpoint has yet to complete a send
  fifo closing;       // connections without a peer, whose packets UCX still has
  bool on_fabric, uses_rma;
  fifo windows, operations;  // of rma.c
  size_t window_count;
} ucx_worker;

// Gives a reference. `interface` is the only one to use for TCP, or is empty to let UCX choose.
cot_status ucx_worker_get(const char *interface, ucx_worker **out);
void ucx_worker_release(ucx_worker *self);
const void *ucx_worker_address(const ucx_worker *self, uint32_t *bytes);

// The process's first worker for NULL, and NULL after the last.
ucx_worker *ucx_worker_next(const ucx_worker *self);

// From this size on, UCX moves data without copying it, and so needs it registered.
enum { UCX_BULK_BYTES = 8 << 10 };

// As malloc and free, for a packet's data. The third fills in how UCX is to treat that memory.
void *ucx_worker_take(ucx_worker *self, size_t bytes);
void ucx_worker_give_back(ucx_worker *self, void *data, size_t bytes);
void ucx_worker_describe(const ucx_worker *self, const void *data, ucx_request_params *out);

// Returns whether anything happened.
bool ucx_progress(void);

// Stores a descriptor that shows what comes next, if there is a worker, and returns for how many seconds a
// thread may sleep on it.
double ucx_arm(int *descriptor);

bool ucx_in_use(void);

// In a forked child.
void ucx_abandon(void);

// Whether this host has an InfiniBand or RoCE port. Needs neither the lock nor UCX.
bool ucx_has_fabric(void);

// ---- connection.c

// UCX's endpoint for that peer, or NULL unless it has one that works. A new one has another generation.
void *ucx_connection_endpoint(const network_peer *peer, uint64_t *generation);

ucx_status ucx_on_message(void *worker, const void *header, size_t header_bytes, void *data, size_t bytes,
                          const ucx_arrival *arrival);

// Does what had to wait for UCX's callbacks to return, and returns whether there was anything.
bool ucx_connections_catch_up(ucx_worker *worker);

// Once the worker has been destroyed.
void ucx_connections_forget(ucx_worker *worker);

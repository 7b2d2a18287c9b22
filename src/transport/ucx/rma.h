// UCX's own put and get, which on an RDMA fabric need nothing of the target's processor. These want the
// network's lock.
//
// Where UCX emulates them it checks no key, and a late put could write to memory that has been freed, or
// fenced by a shrink. So peers are given a second mapping of the memory, a window, which closing replaces
// with zeros. An operation counts only if the window's token is still there after it.
#pragma once

#include "transport/network.h"

typedef struct ucx_worker ucx_worker;

// What a peer needs to reach a window.
typedef struct {
  uint64_t address;
  uint64_t token_offset;
  char remote_key[];  // UCX's
} rma_key;

// Whether the network is to use these at all. Needs no lock.
bool rma_enabled(const network *net);

// ---- The target.

// The key of the context's window of that name, which is opened on `memory` the first time; or NULL if that
// has failed, or the window has been closed. The memory is shared, and starts a page. The window owns the
// key.
//
// No window is opened again. On a fabric a stale key breaks its user's connection, which fails further puts,
// and those would close further windows without end.
const rma_key *rma_open_window(network_context *owner, uint64_t name, char *memory, size_t bytes,
                               size_t *key_bytes);

void rma_close_window(const network_context *owner, uint64_t name);
void rma_close_windows(const network_context *owner);

// Follows the freeing of any memory. Takes the lock itself.
void rma_forget_memory(const void *memory);

// ---- The origin.

typedef struct rma_operation rma_operation;

// After RMA_FAILED a put may have landed in part, and may yet do so until its window has been closed.
typedef enum { RMA_PENDING, RMA_DONE, RMA_FAILED } rma_state;

// Starts a put of a copy of `data`, or for NULL a get. Returns NULL if the connection is not working.
rma_operation *rma_start(network *net, int to, const rma_key *key, size_t offset, const char *data,
                         size_t bytes);

// Advances it. With RMA_DONE, a put has landed, and a get has been copied to `dst`.
rma_state rma_test(rma_operation *self, char *dst);

// At any stage. NULL is ignored.
void rma_release(rma_operation *self);

// For the worker, once UCX's has been destroyed.
void rma_clear(ucx_worker *worker);

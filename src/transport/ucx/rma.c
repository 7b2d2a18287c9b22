#include "transport/ucx/rma.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/shared_file.h"
#include "transport/ucx/worker.h"

// A closed window keeps its addresses while the worker lives, and a process has few mappings to spare.
enum { MOST_WINDOWS = 1024 };
enum { TOKEN = 1 };

typedef struct {
  queue_node node;
  const network_context *owner;  // NULL once that has stopped, or the memory has been freed
  uint64_t name;
  const char *memory;
  char *base;
  size_t bytes;  // with the token's page
  void *registration;
  rma_key *key;  // NULL unless it is open
  size_t key_bytes;
} rma_window;

bool rma_enabled(const network *net) { return net->worker && net->worker->uses_rma; }

// ---- Windows.

static rma_window *window_of(const queue_node *node) { return QUEUE_ITEM(node, rma_window, node); }

// They take no memory until they are written, even in a process that locks all its mappings.
static char *map_zeros(char *at, size_t bytes) {
  char *made =
      mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  return made != MAP_FAILED && munlock(made, bytes) == 0 && mprotect(made, bytes, PROT_READ | PROT_WRITE) == 0
             ? made
             : NULL;
}

static void close_window(ucx_worker *worker, rma_window *self) {
  if (self->registration) ucx.ucp_mem_unmap(worker->context, self->registration);
  self->registration = NULL;
  if (!self->key) return;
  memset(self->base + self->key->token_offset, 0, sizeof(uint64_t));
  map_zeros(self->base, self->bytes);
  free(self->key);
  self->key = NULL;
}

static void retire_window(ucx_worker *worker, rma_window *self) {
  close_window(worker, self);
  self->owner = NULL;
  self->memory = NULL;
}

static bool register_window(ucx_worker *worker, rma_window *self, size_t token_offset) {
  ucx_map_params whole = {UCX_MAP_ADDRESS | UCX_MAP_LENGTH, self->base, self->bytes};
  void *registration = NULL;
  if (ucx.ucp_mem_map(worker->context, &whole, &registration) != UCX_OK) return false;
  self->registration = registration;
  void *packed = NULL;
  size_t packed_bytes = 0;
  if (ucx.ucp_rkey_pack(worker->context, registration, &packed, &packed_bytes) != UCX_OK) return false;
  self->key_bytes = sizeof *self->key + packed_bytes;
  if ((self->key = malloc(self->key_bytes))) {
    *self->key = (rma_key){(uintptr_t)self->base, token_offset};
    memcpy(self->key->remote_key, packed, packed_bytes);
    memcpy(self->base + token_offset, &(uint64_t){TOKEN}, sizeof(uint64_t));
  }
  ucx.ucp_rkey_buffer_release(packed);
  return self->key;
}

static rma_window *new_window(ucx_worker *worker, const network_context *owner, uint64_t name, char *memory,
                              size_t bytes) {
  size_t page = shared_file_page_bytes();
  bytes = round_up(bytes, page);
  rma_window *self = worker->window_count < MOST_WINDOWS ? malloc(sizeof *self) : NULL;
  if (!self) return NULL;
  char *base = map_zeros(NULL, bytes + page);
  *self = (rma_window){.owner = owner, .name = name, .memory = memory, .base = base, .bytes = bytes + page};
  queue_push(&worker->windows, &self->node);
  worker->window_count++;
  // From a length of 0, mremap maps the same shared pages again. A forked child must not keep them.
  if (!base || (mremap(memory, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, base) != MAP_FAILED &&
                madvise(base, self->bytes, MADV_DONTFORK) == 0 && register_window(worker, self, bytes)))
    return self;
  close_window(worker, self);
  munmap(base, self->bytes);
  self->base = NULL;
  return self;
}

static rma_window *find_window(const network_context *owner, uint64_t name) {
  const fifo *windows = &owner->net->worker->windows;
  const queue_node *node = windows->first;
  while (node && (window_of(node)->owner != owner || window_of(node)->name != name))
    node = queue_next(windows, node);
  return window_of(node);
}

const rma_key *rma_open_window(network_context *owner, uint64_t name, char *memory, size_t bytes,
                               size_t *key_bytes) {
  if (!rma_enabled(owner->net)) return NULL;
  const rma_window *found = find_window(owner, name);
  if (!found) found = new_window(owner->net->worker, owner, name, memory, bytes);
  if (found) *key_bytes = found->key_bytes;
  return found ? found->key : NULL;
}

void rma_close_window(const network_context *owner, uint64_t name) {
  rma_window *found = rma_enabled(owner->net) ? find_window(owner, name) : NULL;
  if (found) close_window(owner->net->worker, found);
}

void rma_close_windows(const network_context *owner) {
  ucx_worker *worker = owner->net->worker;
  for (queue_node *node = worker ? worker->windows.first : NULL; node;
       node = queue_next(&worker->windows, node)) {
    if (window_of(node)->owner == owner) retire_window(worker, window_of(node));
  }
}

void rma_forget_memory(const void *memory) {
  if (!network_in_use()) return;
  network_lock();
  for (ucx_worker *worker = NULL; (worker = ucx_worker_next(worker));) {
    for (queue_node *node = worker->windows.first; node; node = queue_next(&worker->windows, node)) {
      if (window_of(node)->memory == memory) retire_window(worker, window_of(node));
    }
  }
  network_unlock();
}

// ---- Operations. Each step follows the completion of the one before, since UCX keeps no order.

typedef enum { STEP_DATA, STEP_FLUSH, STEP_TOKEN } rma_step;

struct rma_operation {
  queue_node node;
  ucx_worker *worker;
  network_peer *peer;
  uint64_t generation;  // of the endpoint
  void *remote_key;
  uint64_t token_address, token_read;
  char *data;
  size_t bytes;
  bool puts;
  rma_step step;
  bool in_flight, failed, released;
};

static void free_operation(rma_operation *self) {
  if (self->remote_key) ucx.ucp_rkey_destroy(self->remote_key);
  if (self->data) ucx_worker_give_back(self->worker, self->data, self->bytes);
  queue_remove(&self->worker->operations, &self->node);
  network_give_back(self, sizeof *self);
}

static void on_completed(void *request, ucx_status status, void *context) {
  rma_operation *self = context;
  if (request) ucx.ucp_request_free(request);
  self->in_flight = false;
  self->failed |= status != UCX_OK;
  if (self->released) free_operation(self);
}

static void start_step(rma_operation *self, void *endpoint, uint64_t address) {
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA,
                               .cb.send = on_completed,
                               .user_data = self};
  void *buffer = self->step == STEP_TOKEN ? (void *)&self->token_read : self->data;
  size_t bytes = self->step == STEP_TOKEN ? sizeof self->token_read : self->bytes;
  if (self->step != STEP_FLUSH) ucx_worker_describe(self->worker, buffer, &params);
  self->in_flight = true;
  void *result = NULL;
  if (self->step == STEP_FLUSH) {
    result = ucx.ucp_ep_flush_nbx(endpoint, &params);
  } else if (self->step == STEP_DATA && self->puts) {
    result = ucx.ucp_put_nbx(endpoint, buffer, bytes, address, self->remote_key, &params);
  } else {
    result = ucx.ucp_get_nbx(endpoint, buffer, bytes, address, self->remote_key, &params);
  }
  if (!ucx_is_request(result)) on_completed(NULL, (ucx_status)(intptr_t)result, self);
  network_rouse();
}

rma_operation *rma_start(network *net, int to, const rma_key *key, size_t offset, const char *data,
                         size_t bytes) {
  ASSERT(!net->worker->progressing);
  uint64_t generation = 0;
  void *endpoint = net->by_rank[to] ? ucx_connection_endpoint(net->by_rank[to], &generation) : NULL;
  rma_operation *self = endpoint ? network_take(sizeof *self) : NULL;
  if (!self) return NULL;
  *self = (rma_operation){.worker = net->worker,
                          .peer = net->by_rank[to],
                          .generation = generation,
                          .token_address = key->address + key->token_offset,
                          .data = ucx_worker_take(net->worker, bytes),
                          .bytes = bytes,
                          .puts = data};
  queue_push(&net->worker->operations, &self->node);
  void *remote_key = NULL;
  if (!self->data || ucx.ucp_ep_rkey_unpack(endpoint, key->remote_key, &remote_key) != UCX_OK) {
    free_operation(self);
    return NULL;
  }
  self->remote_key = remote_key;
  if (data) memcpy(self->data, data, bytes);
  start_step(self, endpoint, key->address + offset);
  return self;
}

rma_state rma_test(rma_operation *self, char *dst) {
  uint64_t generation = 0;
  void *endpoint = ucx_connection_endpoint(self->peer, &generation);
  bool connected = endpoint && generation == self->generation;
  while (connected && !self->in_flight && !self->failed && self->step != STEP_TOKEN) {
    self->step = self->step == STEP_DATA && self->puts ? STEP_FLUSH : STEP_TOKEN;
    start_step(self, endpoint, self->token_address);
  }
  if (self->in_flight) return connected ? RMA_PENDING : RMA_FAILED;
  if (self->failed || self->token_read != TOKEN) return RMA_FAILED;
  if (!self->puts) memcpy(dst, self->data, self->bytes);
  return RMA_DONE;
}

void rma_release(rma_operation *self) {
  if (!self) return;
  self->released = true;
  if (!self->in_flight) free_operation(self);
}

void rma_clear(ucx_worker *worker) {
  for (rma_operation *each; (each = QUEUE_ITEM(worker->operations.first, rma_operation, node));) {
    each->remote_key = NULL;  // it has gone with UCX's worker
    free_operation(each);
  }
  for (rma_window *each; (each = window_of(queue_pop(&worker->windows))); free(each)) {
    ASSERT(!each->owner);
    if (each->base) munmap(each->base, each->bytes);
  }
}

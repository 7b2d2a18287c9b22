#include "backends/ucx/wire.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ucx/api.h"
#include "base/clock.h"
#include "base/settings.h"

enum {
  MOST_UNSENT = 2,
  // UCX may report a loss on one socket while the peer's last frames lie unread in another.
  GRACE_NANOSECONDS = 30000000,
};

typedef struct {
  wire *owner;
  void *ep;
  frame_queue waiting;  // not yet given to UCX
  uint64_t queued, sent, received;
  const char *loss;
  int64_t loss_time;
} wire_link;

struct wire {
  void *context, *worker, *address;
  size_t address_bytes;
  int descriptor;
  int size, own;
  char *addresses;
  size_t stride;
  wire_receiver *receiver;
  void *receiver_context;
  bool progressing;  // inside UCX's callbacks, where endpoints are neither made nor closed
  bool chores;       // some link has frames waiting, or an endpoint to close
  frame_queue spare;
  size_t spare_count;
  wire_link links[];
};

static frame *fill(frame *item, const frame_header *header, const void *data, size_t bytes) {
  if (!item) return NULL;
  item->bytes = bytes;
  item->header = *header;
  if (bytes) memcpy(item->data, data, bytes);
  return item;
}

frame *frame_copy(const frame_header *header, const void *data, size_t bytes) {
  return fill(malloc(sizeof(frame) + bytes), header, data, bytes);
}

void frame_push(frame_queue *queue, frame *item) {
  item->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = item;
  queue->last = item;
}

frame *frame_pop(frame_queue *queue) {
  frame *item = queue->first;
  if (item) queue->first = item->next;
  return item;
}

void frame_clear(frame_queue *queue) {
  while (queue->first) free(frame_pop(queue));
}

// Large frames are kept for reuse, since malloc would hand their pages back to the kernel each time.
static bool large(size_t bytes) { return bytes > FRAME_BYTES / 8; }

static frame *take_frame(wire *self, size_t bytes) {
  if (!large(bytes)) return malloc(sizeof(frame) + bytes);
  if (!self->spare.first) return malloc(sizeof(frame) + FRAME_BYTES);
  self->spare_count--;
  return frame_pop(&self->spare);
}

static void return_frame(wire *self, frame *item) {
  if (!large(item->bytes) || self->spare_count == 2 * (size_t)MOST_UNSENT) {
    free(item);
    return;
  }
  self->spare_count++;
  item->next = self->spare.first;
  self->spare.first = item;
}

static void lose(wire_link *link, const char *reason) {
  if (link->loss) return;
  link->loss = reason;
  link->loss_time = clock_nanoseconds();
  link->owner->chores = true;
}

static void on_error(void *link, void *ep, ucx_status status) {
  (void)ep;
  lose(link, ucx.ucs_status_string(status));
}

static void on_sent(void *request, ucx_status status, void *item) {
  wire_link *link = ((frame *)item)->owner;
  if (status == UCX_OK) link->sent++;
  if (status != UCX_OK) lose(link, ucx.ucs_status_string(status));
  return_frame(link->owner, item);
  if (request) ucx.ucp_request_free(request);
}

static void arrive(wire *self, const char *data, size_t bytes) {
  frame_header header;
  if (bytes < sizeof header) return;
  memcpy(&header, data, sizeof header);
  if (header.link >= self->size) return;
  wire_link *link = &self->links[header.link];
  // One lane keeps frames in order, but UCX does not promise it.
  if (header.sequence != (uint32_t)link->received) {
    lose(link, "UCX delivered frames out of order");
    return;
  }
  link->received++;
  self->receiver(self->receiver_context, &header, data + sizeof header, bytes - sizeof header);
}

static ucx_status on_message(void *self, const void *header, size_t header_bytes, void *data, size_t bytes,
                             const void *param) {
  (void)header, (void)header_bytes, (void)param;
  arrive(self, data, bytes);
  return UCX_OK;
}

static bool is_request(const void *result) { return result && (uintptr_t)result < (uintptr_t)UCX_LAST_ERROR; }

static void disconnect(wire_link *link) {
  ucx_request_params params = {.op_attr_mask = UCX_REQUEST_FLAGS, .flags = UCX_CLOSE_FORCE};
  void *result = link->ep ? ucx.ucp_ep_close_nbx(link->ep, &params) : NULL;
  if (is_request(result)) ucx.ucp_request_free(result);
  link->ep = NULL;
  frame_clear(&link->waiting);
}

static void connect_link(wire *self, wire_link *link) {
  ucx_ep_params params = {.field_mask = UCX_EP_ADDRESS | UCX_EP_ERROR_MODE | UCX_EP_ERROR_HANDLER,
                          .address = self->addresses + (size_t)(link - self->links) * self->stride,
                          .err_mode = UCX_ERROR_MODE_PEER,
                          .err_handler = {on_error, link}};
  void *ep = NULL;
  ucx_status status = ucx.ucp_ep_create(self->worker, &params, &ep);
  if (status == UCX_OK) link->ep = ep;
  if (status != UCX_OK) lose(link, ucx.ucs_status_string(status));
}

static void post_waiting(wire *self, wire_link *link) {
  if (link->waiting.first && !link->ep && !link->loss) connect_link(self, link);
  for (frame *item; !link->loss && (item = frame_pop(&link->waiting));) {
    ucx_request_params params = {.op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA |
                                                 UCX_REQUEST_FLAGS | UCX_REQUEST_MEMORY_TYPE,
                                 .flags = UCX_SEND_EAGER,
                                 .cb = on_sent,
                                 .user_data = item,
                                 .memory_type = UCX_MEMORY_HOST};
    void *result =
        ucx.ucp_am_send_nbx(link->ep, 0, NULL, 0, &item->header, sizeof item->header + item->bytes, &params);
    if (!is_request(result)) on_sent(NULL, (ucx_status)(intptr_t)result, item);
  }
}

uint64_t wire_send(wire *self, int to, const frame_header *header, const void *data, size_t bytes) {
  wire_link *link = &self->links[to];
  frame *item = link->loss ? NULL : fill(take_frame(self, bytes), header, data, bytes);
  if (!item) {
    lose(link, "no memory for a frame");
    return ++link->queued;
  }
  item->owner = link;
  item->header.link = (uint16_t)self->own;
  item->header.sequence = (uint32_t)link->queued++;
  frame_push(&link->waiting, item);
  if (self->progressing || to == self->own) {
    self->chores = true;
  } else {
    post_waiting(self, link);
  }
  return link->queued;
}

static void do_chores(wire *self) {
  self->chores = false;
  wire_link *own = &self->links[self->own];
  for (frame *item; (item = frame_pop(&own->waiting)); on_sent(NULL, UCX_OK, item))
    arrive(self, (const char *)&item->header, sizeof item->header + item->bytes);
  for (wire_link *link = self->links; link < self->links + self->size; link++) {
    if (link != own) post_waiting(self, link);
    if (link->loss) disconnect(link);
  }
}

bool wire_progress(wire *self) {
  self->progressing = true;
  bool happened = ucx.ucp_worker_progress(self->worker) || self->chores;
  self->progressing = false;
  if (self->chores) do_chores(self);
  return happened;
}

int wire_arm(wire *self) {
  return self->chores || ucx.ucp_worker_arm(self->worker) != UCX_OK ? -1 : self->descriptor;
}

bool wire_sent(const wire *self, int link, uint64_t number) { return self->links[link].sent >= number; }

bool wire_has_room(const wire *self, int link) {
  return self->links[link].queued - self->links[link].sent < MOST_UNSENT;
}

bool wire_used(const wire *self, int link) { return self->links[link].queued || wire_heard(self, link); }

bool wire_heard(const wire *self, int link) { return self->links[link].received; }

bool wire_draining(const wire *self) {
  for (const wire_link *link = self->links; link < self->links + self->size; link++) {
    if (!link->loss && link->sent < link->queued) return true;
  }
  return false;
}

const char *wire_lost(const wire *self, int link) {
  const wire_link *which = &self->links[link];
  return which->loss && clock_nanoseconds() - which->loss_time > GRACE_NANOSECONDS ? which->loss : NULL;
}

// ---- Opening and closing.

// That interface, and every InfiniBand or RoCE port.
static void list_devices(const char *interface, text *out) {
  text_append(out, "%s", interface);
  glob_t ports = {0};
  glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports);
  for (size_t i = 0; i < ports.gl_pathc; i++) {
    const char *device = ports.gl_pathv[i] + strlen("/sys/class/infiniband/");
    text_append(out, ",%.*s:%s", (int)strcspn(device, "/"), device, strrchr(device, '/') + 1);
  }
  globfree(&ports);
}

// The user's own UCX_ variables win.
static void configure(void *config, const char *interface) {
  text devices = {0};
  list_devices(interface, &devices);
  // Old versions of UCX want a transport's settings without their prefix, and new ones with it.
  const struct {
    const char *prefix, *name, *value;
  } settings[] = {
      {"", "NET_DEVICES", *interface ? devices.chars : "all"},
      {"", "TLS", "^sm,self"},       // ranks that come here count as on different hosts
      {"", "MAX_EAGER_RAILS", "1"},  // for the order of frames
      {"", "RCACHE_ENABLE", "n"},    // so that nothing depends on its hooks in the C library
      {"", "ZCOPY_THRESH", "8K"},    // a frame is a copy already
      {"TCP_", "CONN_NB", "y"},      // or connecting over a cut link would block
      {"TCP_", "RX_SEG_SIZE", "260K"},
  };
  _Static_assert(FRAME_BYTES + 1024 <= 260 << 10, "a frame fits one TCP segment of UCX's");
  for (size_t i = 0; i < LENGTH_OF(settings); i++) {
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s%s", settings[i].prefix, settings[i].name);
    if (setting_text(variable)) continue;
    ucx.ucp_config_modify(config, variable + strlen("UCX_"), settings[i].value);
    if (*settings[i].prefix) ucx.ucp_config_modify(config, settings[i].name, settings[i].value);
  }
}

static ucx_status start_worker(wire *self, const char *interface) {
  void *config = NULL;
  ucx_status status = ucx.ucp_config_read(NULL, NULL, &config);
  if (status != UCX_OK) return status;
  configure(config, interface);
  ucx_context_params features = {UCX_CONTEXT_FEATURES, UCX_FEATURE_AM | UCX_FEATURE_WAKEUP};
  status = ucx.ucp_init_version(UCX_MAJOR, UCX_OLDEST_MINOR, &features, config, &self->context);
  ucx.ucp_config_release(config);
  ucx_worker_params mode = {UCX_WORKER_THREAD_MODE, UCX_THREAD_SERIALIZED};
  ucx_handler_params handler = {.field_mask = UCX_HANDLER_ID | UCX_HANDLER_CALLBACK | UCX_HANDLER_ARGUMENT,
                                .cb = on_message,
                                .arg = self};
  if (status == UCX_OK) status = ucx.ucp_worker_create(self->context, &mode, &self->worker);
  if (status == UCX_OK) status = ucx.ucp_worker_set_am_recv_handler(self->worker, &handler);
  if (status == UCX_OK) status = ucx.ucp_worker_get_efd(self->worker, &self->descriptor);
  if (status == UCX_OK)
    status = ucx.ucp_worker_get_address(self->worker, &self->address, &self->address_bytes);
  return status;
}

cot_status wire_open(const char *interface, int size, int own, wire_receiver *receiver, void *context,
                     wire **out) {
  TRY(ucx_load(NULL));
  wire *self = calloc(1, sizeof *self + (size_t)size * sizeof self->links[0]);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for the links to %d ranks", size);
  *self = (wire){.size = size, .own = own, .receiver = receiver, .receiver_context = context};
  for (int link = 0; link < size; link++) self->links[link].owner = self;
  // UCX starts a thread, which should no more take the program's signals than ours do.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  ucx_status status = start_worker(self, interface);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (status == UCX_OK) {
    *out = self;
    return COT_OK;
  }
  wire_close(self);
  return FAIL(COT_SYSTEM_ERROR,
              "UCX cannot start on %s: %s. UCX_NET_DEVICES and UCX_TLS choose its devices, and "
              "UCX_LOG_LEVEL=warn has it explain",
              *interface ? interface : "this host's network", ucx.ucs_status_string(status));
}

const void *wire_address(const wire *self, size_t *bytes) {
  *bytes = self->address_bytes;
  return self->address;
}

void wire_learn(wire *self, char *addresses, size_t stride) {
  self->addresses = addresses;
  self->stride = stride;
}

static void ignore(void *context, const frame_header *header, const char *data, size_t bytes) {
  (void)context, (void)header, (void)data, (void)bytes;
}

void wire_close(wire *self) {
  enum { MOST_TURNS = 100 };
  self->receiver = ignore;
  for (int link = 0; link < self->size; link++) disconnect(&self->links[link]);
  for (int turn = 0; self->worker && turn < MOST_TURNS && ucx.ucp_worker_progress(self->worker);) turn++;
  if (self->address) ucx.ucp_worker_release_address(self->worker, self->address);
  if (self->worker) ucx.ucp_worker_destroy(self->worker);
  if (self->context) ucx.ucp_cleanup(self->context);
  frame_clear(&self->spare);
  free(self->addresses);
  free(self);
}

#include "transport/ucx/worker.h"

#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/settings.h"
#include "transport/ucx/rma.h"

static fifo all_workers;
static bool inherited;  // this is a forked child, which has UCX's state but not the thread that goes with it

static ucx_worker *worker_of(const queue_node *node) { return QUEUE_ITEM(node, ucx_worker, node); }

ucx_worker *ucx_worker_next(const ucx_worker *self) {
  return worker_of(self ? queue_next(&all_workers, &self->node) : all_workers.first);
}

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

// Whether `listing` gives the variable another value than UCX's default, as a ucx.conf may have done.
static bool site_has_set(const char *listing, const char *variable, const char *standard) {
  char start[80];
  int length = snprintf(start, sizeof start, "\n%s=", variable);
  const char *line = listing && standard ? strstr(listing, start) : NULL;
  if (!line) return false;
  const char *value = line + length;
  return strcspn(value, "\n") != strlen(standard) || strncmp(value, standard, strlen(standard)) != 0;
}

// One line for each of UCP's settings, each after a newline. NULL for lack of memory.
static char *list_settings(const void *config) {
  char *listing = NULL;
  size_t bytes;
  FILE *stream = open_memstream(&listing, &bytes);
  if (!stream) return NULL;
  fputc('\n', stream);
  ucx.ucp_config_print(config, stream, "", UCX_PRINT_SETTINGS);
  fclose(stream);
  return listing;
}

// The user's UCX_ variables and the site's ucx.conf win.
static void configure(void *config, const char *interface, bool on_fabric) {
  text devices = {0};
  list_devices(interface, &devices);
  const char *rendezvous = on_fabric ? "32K" : "inf";
  // Old versions of UCX want a transport's settings without their prefix, and new ones with it.
  const struct {
    const char *prefix, *name, *standard, *value;
  } settings[] = {
      {"", "NET_DEVICES", "all", *interface ? devices.chars : "all"},
      {"", "TLS", "all", "^sm,self"},      // ranks that come here count as on different hosts
      {"", "RCACHE_ENABLE", "try", "n"},   // so that nothing depends on its hooks in the C library
      {"", "ZCOPY_THRESH", "auto", "8K"},  // a packet is a copy already
      // Over TCP it would only add a round trip. Its default has two spellings.
      {"", "RNDV_THRESH", "auto", rendezvous},
      {"", "RNDV_THRESH", "intra:auto,inter:auto", rendezvous},
      {"TCP_", "CONN_NB", NULL, "y"},  // or connecting over a cut link would block
      {"TCP_", "RX_SEG_SIZE", NULL, "260K"},
  };
  _Static_assert(PACKET_BYTES + 1024 <= 260 << 10, "a packet fits one TCP segment of UCX's");
  char *listing = list_settings(config);
  for (size_t i = 0; i < LENGTH_OF(settings); i++) {
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s%s", settings[i].prefix, settings[i].name);
    if (setting_text(variable) || site_has_set(listing, variable, settings[i].standard)) continue;
    ucx.ucp_config_modify(config, variable + strlen("UCX_"), settings[i].value);
    if (*settings[i].prefix) ucx.ucp_config_modify(config, settings[i].name, settings[i].value);
  }
  free(listing);
}

static ucx_status start(ucx_worker *self) {
  void *config = NULL;
  ucx_status status = ucx.ucp_config_read(NULL, NULL, &config);
  if (status != UCX_OK) return status;
  configure(config, self->interface, self->on_fabric);
  ucx_context_params features = {
      UCX_CONTEXT_FEATURES, UCX_FEATURE_AM | UCX_FEATURE_WAKEUP | (self->uses_rma ? UCX_FEATURE_RMA : 0)};
  status = ucx.ucp_init_version(UCX_MAJOR, UCX_OLDEST_MINOR, &features, config, &self->context);
  ucx.ucp_config_release(config);
  ucx_worker_params mode = {UCX_WORKER_THREAD_MODE, UCX_THREAD_SERIALIZED};
  ucx_handler_params handler = {.field_mask = UCX_HANDLER_ID | UCX_HANDLER_CALLBACK | UCX_HANDLER_ARGUMENT,
                                .cb = ucx_on_message,
                                .arg = self};
  if (status == UCX_OK) status = ucx.ucp_worker_create(self->context, &mode, &self->handle);
  if (status == UCX_OK) status = ucx.ucp_worker_set_am_recv_handler(self->handle, &handler);
  if (status == UCX_OK) status = ucx.ucp_worker_get_efd(self->handle, &self->descriptor);
  return status == UCX_OK ? ucx.ucp_worker_get_address(self->handle, &self->address, &self->address_bytes)
                          : status;
}

cot_status ucx_worker_get(const char *interface, ucx_worker **out) {
  if (inherited) {
    return FAIL(COT_UNSUPPORTED,
                "UCX cannot run in a process that was forked while its parent had a communicator on it. Fork "
                "before making one, start this process with exec (in Python, the spawn method), or set "
                "COTERIE_TRANSPORT=tcp");
  }
  for (queue_node *node = all_workers.first; node; node = queue_next(&all_workers, node)) {
    if (strcmp(worker_of(node)->interface, interface) != 0) continue;
    (*out = worker_of(node))->references++;
    return COT_OK;
  }
  bool on_fabric = ucx_has_fabric();
  // Over TCP, UCX only emulates them, in more round trips than packets take.
  int uses_rma = on_fabric;
  if (setting_text("COTERIE_UCX_RMA")) TRY(setting_integer("COTERIE_UCX_RMA", 0, 1, &uses_rma));
  ucx_worker *self = malloc(sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for the network");
  *self = (ucx_worker){.references = 1, .on_fabric = on_fabric, .uses_rma = uses_rma};
  snprintf(self->interface, sizeof self->interface, "%s", interface);
  queue_push(&all_workers, &self->node);
  // UCX starts a thread, which accepts sockets, and should no more take the program's signals than ours do.
  descriptors_hold_standard();
  sigset_t all, callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  ucx_listeners before = {0};
  cot_status listed = ucx_listeners_find(&before);
  ucx_status started = start(self);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  if (listed == COT_OK && started == UCX_OK) listed = ucx_listeners_find(&self->listeners);
  bool ready = listed == COT_OK && started == UCX_OK;
  if (ready) ucx_listeners_adopt(&self->listeners, &before, self->address, self->address_bytes);
  free(before.items);
  if (ready) {
    *out = self;
    return COT_OK;
  }
  ucx_worker_release(self);
  TRY(listed);
  return FAIL(COT_SYSTEM_ERROR,
              "UCX cannot start on %s: %s. UCX_NET_DEVICES and UCX_TLS choose its devices, and "
              "UCX_LOG_LEVEL=warn has it explain",
              *interface ? interface : "this host's network", ucx.ucs_status_string(started));
}

void ucx_worker_release(ucx_worker *self) {
  enum { MOST_TURNS = 100 };
  if (--self->references) return;
  for (int turn = 0; self->address && turn < MOST_TURNS && ucx.ucp_worker_progress(self->handle);) turn++;
  if (self->address) ucx.ucp_worker_release_address(self->handle, self->address);
  if (self->handle) ucx.ucp_worker_destroy(self->handle);
  if (self->bulk_handle) ucx.ucp_mem_unmap(self->context, self->bulk_handle);
  if (self->context) ucx.ucp_cleanup(self->context);
  ucx_connections_forget(self);
  rma_clear(self);
  pool_close(&self->bulk);
  descriptors_release_standard();
  queue_remove(&all_workers, &self->node);
  free(self->listeners.items);
  free(self);
}

const void *ucx_worker_address(const ucx_worker *self, uint32_t *bytes) {
  *bytes = (uint32_t)self->address_bytes;
  return self->address;
}

// Registering costs as much as sending a megabyte does, and pins the pages. So it is done once, for the first
// large packet. What does not fit, UCX registers as it goes.
static void open_bulk(ucx_worker *self) {
  enum { POOL_BYTES = 32 << 20 };
  error_guard guard;
  error_guard_begin(&guard);
  bool opened = pool_open(&self->bulk, POOL_BYTES) == COT_OK;
  IGNORE(error_guard_end(&guard, COT_OK));
  ucx_map_params whole = {UCX_MAP_ADDRESS | UCX_MAP_LENGTH, self->bulk.block, self->bulk.bytes};
  if (!opened || ucx.ucp_mem_map(self->context, &whole, &self->bulk_handle) != UCX_OK)
    self->bulk_handle = NULL;
}

void *ucx_worker_take(ucx_worker *self, size_t bytes) {
  if (bytes < UCX_BULK_BYTES) return network_take(bytes);
  if (!self->bulk.block) open_bulk(self);
  return pool_take(&self->bulk, bytes);
}

void ucx_worker_give_back(ucx_worker *self, void *data, size_t bytes) {
  if (bytes < UCX_BULK_BYTES) network_give_back(data, bytes);
  if (bytes >= UCX_BULK_BYTES) pool_give_back(&self->bulk, data, bytes);
}

void ucx_worker_describe(const ucx_worker *self, const void *data, ucx_request_params *out) {
  out->op_attr_mask |= UCX_REQUEST_MEMORY_TYPE;
  out->memory_type = UCX_MEMORY_HOST;
  if (!self->bulk_handle || (uintptr_t)data - (uintptr_t)self->bulk.block >= self->bulk.bytes) return;
  out->op_attr_mask |= UCX_REQUEST_MEMORY_HANDLE;
  out->memh = self->bulk_handle;
}

bool ucx_progress(void) {
  bool happened = false;
  for (ucx_worker *self = NULL; (self = ucx_worker_next(self));) {
    self->progressing = true;
    happened |= ucx.ucp_worker_progress(self->handle) > 0;
    self->progressing = false;
    happened |= ucx_connections_catch_up(self);
  }
  return happened;
}

// Amazon's EFA lets a worker be armed, and then never wakes it.
static double longest_sleep(void) {
  static int has_efa = -1;
  if (has_efa < 0) has_efa = access("/sys/module/efa", F_OK) == 0;
  return has_efa ? 0.001 : INFINITY;
}

double ucx_arm(int *descriptor) {
  for (ucx_worker *self = NULL; (self = ucx_worker_next(self));) {
    if (ucx.ucp_worker_arm(self->handle) != UCX_OK) return 0;
    *descriptor = self->descriptor;
  }
  if (!all_workers.first) return INFINITY;
  bool polls = queue_next(&all_workers, all_workers.first) || worker_of(all_workers.first)->delayed.first;
  return polls ? 0.001
               : fmin(longest_sleep(), worker_of(all_workers.first)->connecting.first ? 0.1 : INFINITY);
}

bool ucx_in_use(void) { return all_workers.first; }

void ucx_abandon(void) {
  for (queue_node *node = all_workers.first; node; node = queue_next(&all_workers, node)) {
    const ucx_listeners *open = &worker_of(node)->listeners;
    for (size_t i = 0; i < open->count; i++) close(open->items[i].descriptor);
  }
  inherited |= all_workers.first != NULL;
  all_workers.first = NULL;
}

bool ucx_has_fabric(void) {
  text devices = {0};
  list_devices("", &devices);
  return devices.length > 0;
}

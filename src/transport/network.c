// The process's networks: their lives, and whose turn it is to poll them.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/float_modes.h"
#include "base/pool.h"
#include "base/process.h"
#include "base/settings.h"
#include "transport/doorbell.h"
#include "transport/exiting.h"
#include "transport/peer.h"
#include "transport/tcp/listener.h"
#include "transport/ucx/worker.h"

#define NAP_SECONDS 0.002     // how long work may lie after the last caller has gone
#define PARTING_SECONDS 1.0   // only a peer that is stopped or cut off takes so long
#define CLOSING_SECONDS 0.02  // between looks at a network that is closing
enum { POOL_BYTES = 16 << 20, DEFAULT_HOST_TIMEOUT = 40, POLLS_OF_A_HINT = 8, BUSY_POLLS_OF_A_HINT = 32 };

pthread_mutex_t network_mutex = PTHREAD_MUTEX_INITIALIZER;

atomic_bool network_exiting;
static _Thread_local bool in_exit;

static struct {
  fifo networks;
  queue_table by_name;
  atomic_int count;
  int closing;
  pool memory;
  uint64_t visits, visits_seen;  // by callers; while they come, the progress thread keeps out of their way
  int delegators;
  bool dozing;  // the progress thread is asleep until a packet comes
  bell changed;
} all;

static float_modes holders_modes;

void network_lock(void) {
  pthread_mutex_lock(&network_mutex);
  holders_modes = float_modes_reset();
}

bool network_try_lock(void) {
  if (pthread_mutex_trylock(&network_mutex) != 0) return false;
  holders_modes = float_modes_reset();
  return true;
}

void network_unlock(void) {
  float_modes_restore(holders_modes);
  pthread_mutex_unlock(&network_mutex);
}

static network *network_of(const queue_node *node) { return QUEUE_ITEM(node, network, node); }

void *network_take(size_t bytes) { return pool_take(&all.memory, bytes); }

void network_give_back(void *memory, size_t bytes) { pool_give_back(&all.memory, memory, bytes); }

network *network_named(uint64_t name) {
  return QUEUE_ITEM(queue_table_first(&all.by_name, name), network, name_node);
}

bool network_in_use(void) { return atomic_load(&all.count) > 0; }

const host_info *network_host(const network *self, int rank) { return &self->hosts[rank]; }

transport_kind network_kind(const network *self) { return self->kind; }

// ---- Closing.

static void close_network(network *self) {
  for (network_peer *peer; (peer = QUEUE_ITEM(queue_pop(&self->peers), network_peer, node)); free(peer)) {
    peer_close(peer);
    free(peer->trouble);
  }
  contexts_clear(self);
  if (self->own_card && network_named(self->own_card->name) == self)
    queue_table_remove(&all.by_name, self->own_card->name, &self->name_node);
  if (self->worker) ucx_worker_release(self->worker);
  if (self->listener) tcp_listener_release(self->listener);
  queue_remove(&all.networks, &self->node);
  free(self->hosts);
  free(self->own_card);
  free(self->cards);
  free(self->by_rank);
  free(self);
  if (!all.networks.first) {
    poller_close();
    pool_close(&all.memory);
    queue_table_clear(&all.by_name);
  }
  atomic_fetch_sub(&all.count, 1);
}

// A kernel drops what it has yet to deliver if a packet comes to a socket that has been closed.
static bool delivered(network *self) {
  bool all_delivered = true;
  for (queue_node *node = self->peers.first; node; node = queue_next(&self->peers, node)) {
    network_peer *peer = QUEUE_ITEM(node, network_peer, node);
    if (peer->fate == FATE_ALIVE && !peer->ended && peer->used) all_delivered &= self->ops->delivered(peer);
  }
  return all_delivered;
}

static void close_finished(void) {
  for (queue_node *node = all.networks.first, *next; all.closing && node; node = next) {
    next = queue_next(&all.networks, node);
    network *net = network_of(node);
    if (net->references || (!delivered(net) && clock_seconds() < net->closes_at)) continue;
    all.closing--;
    close_network(net);
    bell_ring(&all.changed);
  }
}

void network_drop(network *self) {
  if (--self->references) return;
  all.closing++;
  self->closes_at = clock_seconds() + PARTING_SECONDS;
  doorbell_ring(doorbell_name());
}

void network_release(network *self) {
  network_lock();
  network_drop(self);
  network_unlock();
}

// ---- Polling.

void network_rouse(void) {
  if (all.dozing) doorbell_ring(doorbell_name());
  all.dozing = false;
}

void network_delegate(bool begin) {
  if (begin && !all.delegators && !all.dozing) doorbell_ring(doorbell_name());
  all.delegators += begin ? 1 : -1;
}

static bool poll_all(void) {
  bool happened = ucx_progress();
  happened |= poller_poll();
  tcp_sockets_tick();
  return happened;
}

bool network_poll(network *self, int hint) {
  network_peer *peer = hint >= 0 ? self->by_rank[hint] : NULL;
  bool on_ucx = self->kind == TRANSPORT_UCX;
  bool hinted = peer && peer->watch.state == SOCKET_OPEN && (on_ucx || peer->data.state == SOCKET_OPEN);
  // Reading the one socket saves the system call that would only say that it is ready.
  bool happened = hinted && (on_ucx ? ucx_progress() : tcp_stream_poll(peer));
  if (++all.visits % (happened ? BUSY_POLLS_OF_A_HINT : POLLS_OF_A_HINT) == 0 || !hinted)
    happened |= poll_all();
  happened |= contexts_advance();
  // The caller may have taken what was to wake the thread, which would then not be woken again.
  if (happened) network_rouse();
  return happened;
}

double network_serve(int descriptors[2]) {
  descriptors[0] = descriptors[1] = -1;
  if (!network_in_use()) return INFINITY;
  network_lock();
  all.dozing = false;
  double pause = INFINITY;
  if (all.networks.first && !(atomic_load(&network_exiting) && ucx_in_use())) {
    bool attended = all.visits != all.visits_seen && !all.delegators;
    all.visits_seen = all.visits;
    bool happened = poll_all();
    happened |= contexts_advance();
    close_finished();
    pause = attended ? NAP_SECONDS : happened ? 0 : ucx_arm(&descriptors[1]);
    all.dozing = !attended && pause > 0 && all.networks.first;
    if (all.dozing) descriptors[0] = poller_descriptor();
    pause = fmin(pause, fmin(tcp_sockets_next_tick(), all.closing ? CLOSING_SECONDS : INFINITY));
  }
  network_unlock();
  return pause;
}

// ---- Exits and forks.

static bell *undelivered(void *unused) {
  (void)unused;
  network_lock();
  if (all.networks.first) poll_all();
  contexts_advance();
  close_finished();
  bool pending = false;
  for (queue_node *node = all.networks.first; node; node = queue_next(&all.networks, node))
    pending |= !delivered(network_of(node));
  network_unlock();
  return pending ? &all.changed : NULL;
}

static bell *ucx_closing(void *unused) {
  (void)unused;
  network_lock();
  bool pending = all.closing && ucx_in_use() && !atomic_load(&network_exiting);
  network_unlock();
  return pending ? &all.changed : NULL;
}

static void await_quietly(const wait_kind *kind, double seconds) {
  error_guard guard;
  error_guard_begin(&guard);
  IGNORE(wait_until(kind, NULL, (wait_limits){.timeout = seconds}));
  IGNORE(error_guard_end(&guard, COT_OK));
}

static void sleep_briefly(void *unused, int milliseconds) {
  (void)unused, (void)milliseconds;
  nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

// This runs before UCX's destructors, which the progress thread must not meet.
static void before_exit(void) {
  network_lock();
  atomic_store(&network_exiting, true);
  in_exit = true;
  network_unlock();
  if (network_in_use())
    await_quietly(&(wait_kind){.pending = undelivered, .sleep = sleep_briefly}, PARTING_SECONDS);
}

// A handler that is registered during exit runs as soon as the present one returns.
void network_postpone_exit(void) {
  if (!in_exit || atexit(before_exit) != 0) return;
  atomic_store(&network_exiting, false);
  if (network_in_use()) doorbell_ring(doorbell_name());
}

// A program that has destroyed its communicators can then give its child a UCX that works.
static void before_fork(void) {
  if (ucx_closing(NULL))
    await_quietly(&(wait_kind){.pending = ucx_closing, .idle = true}, 2 * PARTING_SECONDS);
  network_lock();
}

// A child that held its parent's sockets would keep them open after the parent's death.
static void enter_child(void) {
  for (queue_node *node = all.networks.first; node; node = queue_next(&all.networks, node)) {
    const network *net = network_of(node);
    for (queue_node *each = net->peers.first; each; each = queue_next(&net->peers, each)) {
      tcp_socket_abandon(&QUEUE_ITEM(each, network_peer, node)->data);
      tcp_socket_abandon(&QUEUE_ITEM(each, network_peer, node)->watch);
    }
  }
  tcp_listeners_abandon();
  ucx_abandon();
  poller_close();
  contexts_abandon();
  memset(&all, 0, sizeof all);
  atomic_store(&network_exiting, false);
  network_unlock();
}

static void watch_forks(void) { pthread_atfork(before_fork, network_unlock, enter_child); }

// ---- Opening.

static cot_status start(network *self, const network_params *params) {
  size_t size = (size_t)params->size;
  self->hosts = calloc(size, sizeof *self->hosts);
  self->by_rank = calloc(size, sizeof(network_peer *));
  if (!self->hosts || !self->by_rank) return FAIL(COT_OUT_OF_MEMORY, "no memory for the network");
  memcpy(self->hosts, params->hosts, size * sizeof *self->hosts);
  if (setting_text("COTERIE_HOST_TIMEOUT"))
    TRY(setting_integer("COTERIE_HOST_TIMEOUT", 1, 86400, &self->host_timeout));
  TRY(poller_open());
  TRY(pool_open(&all.memory, POOL_BYTES));
  TRY(queue_table_reserve(&all.by_name));

  network_card card = {0};
  TRY(process_random(&card.name, sizeof card.name));
  TRY(tcp_listener_get(params, &card.address, &self->listener));
  const void *address = "";
  if (self->kind == TRANSPORT_UCX) {
    TRY(ucx_worker_get(params->address->ss_family ? params->interface : "lo", &self->worker));
    address = ucx_worker_address(self->worker, &card.ucx_bytes);
  }
  self->own_card = calloc(1, sizeof card + round_up(card.ucx_bytes, sizeof(uint64_t)));
  if (!self->own_card) return FAIL(COT_OUT_OF_MEMORY, "no memory for the network");
  *self->own_card = card;
  memcpy(self->own_card + 1, address, card.ucx_bytes);
  queue_table_push(&all.by_name, card.name, &self->name_node);
  return COT_OK;
}

cot_status network_open(const network_params *params, network **out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static atomic_bool watching_exit[2];
  pthread_once(&once, watch_forks);
  network_note_call();
  if (params->kind == TRANSPORT_UCX) TRY(ucx_load(NULL));
  // Handlers run last first, so this one must be registered after UCX has been loaded.
  if (!atomic_exchange(&watching_exit[params->kind], true)) atexit(before_exit);
  network *self = malloc(sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for the network");
  *self = (network){.ops = params->kind == TRANSPORT_UCX ? &ucx_packet_ops : &tcp_packet_ops,
                    .kind = params->kind,
                    .rank = params->rank,
                    .size = params->size,
                    .key = secret_derive(&params->key, "network", NULL, 0),
                    .host_timeout = DEFAULT_HOST_TIMEOUT,
                    .references = 1};
  network_lock();
  queue_push(&all.networks, &self->node);
  atomic_fetch_add(&all.count, 1);
  cot_status status = start(self, params);
  if (status == COT_OK) *out = self;
  if (status != COT_OK) close_network(self);
  doorbell_ring(doorbell_name());
  network_unlock();
  return status;
}

const void *network_address(const network *self, size_t *bytes) {
  *bytes = sizeof *self->own_card + round_up(self->own_card->ucx_bytes, sizeof(uint64_t));
  return self->own_card;
}

cot_status network_learn(network *self, char *addresses, size_t stride) {
  for (int rank = 0; rank < self->size; rank++) {
    const network_card *card = (const network_card *)(addresses + (size_t)rank * stride);
    if (card->ucx_bytes <= stride - sizeof *card) continue;
    free(addresses);
    return FAIL(COT_INVALID_ARGUMENT, "set-up: the address of rank %d is garbled", rank);
  }
  network_lock();
  self->cards = addresses;
  self->stride = stride;
  for (queue_node *node = self->peers.first; node; node = queue_next(&self->peers, node))
    self->ops->resume(QUEUE_ITEM(node, network_peer, node));
  network_unlock();
  return COT_OK;
}

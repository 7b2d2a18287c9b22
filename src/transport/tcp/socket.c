#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/process.h"
#include "transport/peer.h"
#include "transport/tcp/listener.h"

// A rank's listener is there before its address is known, so one that refuses from the start has gone, or
// lies behind a firewall. One that has been heard gets the whole host timeout, since its end would show.
#define REFUSED_SECONDS 2.0
#define CONNECT_SECONDS 1.5  // for one try, so that a link that has healed is soon found
#define LONGEST_PAUSE_SECONDS 0.2

static const char magic[8] = "coterie";

static fifo dialling;
static double next_tick = INFINITY;

static bool is_watch(const tcp_socket *self) { return self == &self->peer->watch; }

static bool is_dialling(const tcp_socket *self) {
  return self->state >= SOCKET_WAITING && self->state <= SOCKET_GREETING;
}

static void set_option(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

// Keepalive runs only while nothing is unacknowledged, and the user timeout covers the rest. The socket with
// the data has neither, since a stopped peer's full window would count against it.
static void set_limits(int descriptor, int seconds) {
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, seconds > 0);
  set_option(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
  if (!seconds) return;
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, seconds / 4 + 1);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, seconds / 16 + 1);
}

void tcp_reset(int descriptor) {
  setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
  close(descriptor);
}

static void hang_up(tcp_socket *self, bool gracefully) {
  if (self->base.descriptor < 0) return;
  poller_watch(&self->base, 0);
  if (gracefully) close(self->base.descriptor);
  if (!gracefully) tcp_reset(self->base.descriptor);
  self->base.descriptor = -1;
}

static void set_state(tcp_socket *self, socket_state state) {
  if (is_dialling(self)) queue_remove(&dialling, &self->node);
  self->state = state;
  self->got = 0;
  if (is_dialling(self)) queue_push(&dialling, &self->node);
}

void tcp_socket_close(tcp_socket *self, bool gracefully) {
  hang_up(self, gracefully);
  set_state(self, SOCKET_CLOSED);
}

void tcp_socket_abandon(tcp_socket *self) {
  if (self->base.descriptor >= 0) close(self->base.descriptor);
  dialling.first = NULL;
}

// ---- The handshake.

cot_status tcp_challenge_make(tcp_challenge *out) {
  memcpy(out->magic, magic, sizeof magic);
  return process_random(out->nonce, sizeof out->nonce);
}

// An answer repeats the caller's nonce, so each proof is fresh to the side that checks it.
static secret proof_of(const network *net, bool answers, const tcp_challenge *challenge,
                       const tcp_greeting *greeting) {
  unsigned char message[sizeof *challenge + offsetof(tcp_greeting, proof)];
  memcpy(mempcpy(message, challenge, sizeof *challenge), greeting, offsetof(tcp_greeting, proof));
  return secret_derive(&net->key, answers ? "answer" : "hello", message, sizeof message);
}

static bool is_genuine(const network *net, bool answers, const tcp_challenge *challenge,
                       const tcp_greeting *greeting) {
  secret expected = proof_of(net, answers, challenge, greeting);
  return secret_equal(&expected, &greeting->proof) && greeting->version == WIRE_VERSION;
}

// `greeting` has its addressee and nonce. A fresh socket always has room for it.
static bool send_greeting(const tcp_socket *self, bool answers, const tcp_challenge *challenge,
                          tcp_greeting *greeting) {
  const network_peer *peer = self->peer;
  greeting->version = WIRE_VERSION;
  greeting->rank = (uint16_t)peer->net->rank;
  greeting->watches = is_watch(self);
  greeting->disowns = peer->disowned;
  greeting->generation = self->generation;
  greeting->received = peer->stream.received;
  greeting->proof = proof_of(peer->net, answers, challenge, greeting);
  return send(self->base.descriptor, greeting, sizeof *greeting, MSG_NOSIGNAL) == sizeof *greeting;
}

void tcp_socket_disown(tcp_socket *self) {
  if (self->state == SOCKET_OPEN) send(self->base.descriptor, "!", 1, MSG_NOSIGNAL);
  // Its greeting, which the peer may have taken already, says otherwise.
  if (self->state == SOCKET_GREETING) tcp_socket_broke(self, ECONNABORTED);
}

static void become_open(tcp_socket *self, const tcp_greeting *theirs) {
  network_peer *peer = self->peer;
  set_state(self, SOCKET_OPEN);
  set_limits(self->base.descriptor, is_watch(self) ? peer->net->host_timeout : 0);
  peer->disowns |= theirs->disowns;
  if (!is_dialling(&peer->data) && !is_dialling(&peer->watch)) peer_note_trouble(peer, NULL);
  if (!is_watch(self)) tcp_stream_rewind(peer, theirs->received);
  peer->net->ops->resume(peer);
}

// Either end may dial. If both have greeted, the lower rank's call wins; the loser's may still come late.
static bool would_adopt(const tcp_socket *self, const tcp_greeting *hello) {
  if (self->state == SOCKET_GREETING && self->peer->net->rank < hello->rank) return false;
  if (self->state == SOCKET_CLOSED || (self->state == SOCKET_OPEN && hello->generation < self->generation))
    return false;
  return is_watch(self) || tcp_stream_can_rewind(self->peer, hello->received);
}

void tcp_socket_admit(int descriptor, const tcp_challenge *challenge, const tcp_greeting *hello) {
  network *net = network_named(hello->addressee);
  bool genuine = net && is_genuine(net, false, challenge, hello) && hello->rank < net->size &&
                 hello->rank != net->rank && (hello->watches || net->kind == TRANSPORT_TCP);
  network_peer *peer = genuine ? network_find_peer(net, hello->rank) : NULL;
  tcp_socket *self = !peer ? NULL : hello->watches ? &peer->watch : &peer->data;
  if (!self || !would_adopt(self, hello)) {
    tcp_reset(descriptor);
    return;
  }
  hang_up(self, false);
  self->base.descriptor = descriptor;
  self->generation = max_size(self->generation, hello->generation) + 1;
  tcp_greeting answer = *hello;
  if (poller_watch(&self->base, EPOLLIN) == 0 && send_greeting(self, true, challenge, &answer)) {
    become_open(self, hello);
  } else {
    set_state(self, SOCKET_OPEN);
    tcp_socket_broke(self, ECONNRESET);
  }
}

// ---- Dialling.

static void set_due(tcp_socket *self, double seconds) {
  self->due_at = clock_seconds() + seconds;
  if (self->due_at < next_tick) network_rouse();
  next_tick = fmin(next_tick, self->due_at);
}

// A link-local address is the peer's on this rank's own link.
static ip_address destination_of(const tcp_socket *self) {
  const network *net = self->peer->net;
  ip_address address = network_card_of(net, self->peer->rank)->address;
  if (address.any.sa_family == AF_INET6) address.v6.sin6_scope_id = net->own_card->address.v6.sin6_scope_id;
  return address;
}

static void describe_try(const tcp_socket *self, int error, text *out) {
  ip_address address = destination_of(self);
  address_describe(&address, out);
  text_append(out, ": %s%s", strerrordesc_np(error), error == EMFILE ? "; see ulimit -n" : "");
}

static void try_failed(tcp_socket *self, int error) {
  network_peer *peer = self->peer;
  if (peer->ended) {
    tcp_socket_close(self, false);
    return;
  }
  text words = {0};
  describe_try(self, error, &words);
  if (error == EMFILE || error == ENFILE) {
    peer_lose(peer, "rank %d cannot open a socket to %s", peer->net->rank, words.chars);
    return;
  }
  peer_note_trouble(peer, words.chars);
  self->only_refused &= error == ECONNREFUSED || error == ECONNRESET;
  if (self->answered) {
    self->down_seconds = 0;
    self->looked_at = clock_seconds();
  }
  self->answered = false;
  self->tries++;
  hang_up(self, false);
  set_state(self, SOCKET_WAITING);
  set_due(self, fmin(0.001 * self->tries * self->tries, LONGEST_PAUSE_SECONDS));
}

static void try_once(tcp_socket *self) {
  ip_address address = destination_of(self);
  int opened = OPEN_DESCRIPTOR(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  self->base.descriptor = opened;
  int error = opened < 0 ? errno : 0;
  if (!error) set_limits(opened, self->peer->net->host_timeout);
  if (!error && connect(opened, &address.any, address_bytes(&address)) != 0 && errno != EINPROGRESS)
    error = errno;
  // While nobody listens on a port of this host, a socket may be given that very port and connect to itself.
  ip_address own = error ? (ip_address){0} : address_of_socket(opened);
  if (!error && address_port(&own) == address_port(&address) && address_same_host(&own, &address))
    error = ECONNREFUSED;
  if (!error) error = poller_watch(&self->base, EPOLLIN);
  if (error) {
    try_failed(self, error);
    return;
  }
  set_state(self, SOCKET_CONNECTING);
  set_due(self, CONNECT_SECONDS);
}

void tcp_socket_dial(tcp_socket *self) {
  self->tries = 0;
  self->answered = false;
  self->only_refused = true;
  self->down_seconds = 0;
  self->looked_at = clock_seconds();
  set_state(self, SOCKET_WAITING);
  // A peer that is ahead in set-up may have called before this rank has its address.
  if (self->peer->net->cards) try_once(self);
  if (!self->peer->net->cards) set_due(self, LONGEST_PAUSE_SECONDS);
}

static void look_after(tcp_socket *self, double now) {
  network_peer *peer = self->peer;
  // To come much too late means that this process was stopped or busy.
  if (!self->answered && peer->net->cards)
    self->down_seconds += fmin(now, self->due_at + LONGEST_PAUSE_SECONDS) - self->looked_at;
  self->looked_at = now;
  struct sockaddr_storage far;
  if (self->state != SOCKET_WAITING)
    self->answered =
        getpeername(self->base.descriptor, (struct sockaddr *)&far, &(socklen_t){sizeof far}) == 0;
  bool heard = peer->arrivals || peer->stream.received || peer->watch.was_admitted;
  if (self->answered) {
    self->due_at = INFINITY;
  } else if (self->tries && self->down_seconds >=
                                (self->only_refused && !heard ? REFUSED_SECONDS : peer->net->host_timeout)) {
    peer_lose(peer, "%s", peer->trouble ? peer->trouble : "there is no answer");
  } else if (self->state != SOCKET_WAITING) {
    try_failed(self, ETIMEDOUT);
  } else if (peer->net->cards) {
    try_once(self);
  } else {
    set_due(self, LONGEST_PAUSE_SECONDS);
  }
}

void tcp_sockets_tick(void) {
  if (!dialling.first) next_tick = INFINITY;
  double now = dialling.first ? clock_seconds() : 0;
  tcp_listeners_tick();
  if (now < next_tick) return;
  // Looking after one socket may take its fellow off the queue too, so each is found afresh from the front.
  size_t count = 0;
  for (queue_node *node = dialling.first; node; node = queue_next(&dialling, node)) count++;
  for (; count && dialling.first; count--) {
    tcp_socket *self = QUEUE_ITEM(dialling.first, tcp_socket, node);
    dialling.first = dialling.first->next;
    if (self->due_at <= now) look_after(self, now);
  }
  next_tick = INFINITY;
  for (queue_node *node = dialling.first; node; node = queue_next(&dialling, node))
    next_tick = fmin(next_tick, QUEUE_ITEM(node, tcp_socket, node)->due_at);
}

double tcp_sockets_next_tick(void) {
  return fmin(dialling.first ? next_tick - clock_seconds() : INFINITY, tcp_listeners_next_tick());
}

void tcp_socket_broke(tcp_socket *self, int error) {
  network_peer *peer = self->peer;
  // Not the end of the other socket, which may overtake the word that the peer has shrunk without this rank.
  if (is_watch(self) && error == 0) peer->ended = true;
  if (peer->ended) {
    tcp_socket_close(self, false);
    if (!tcp_socket_may_hold_data(&peer->data)) tcp_socket_close(&peer->data, false);
  } else if (is_watch(self) && error != ECONNRESET && error != ECONNABORTED && error != EPIPE) {
    text words = {0};
    if (peer->net->cards) describe_try(self, error, &words);
    peer_lose(peer, "its host has been silent for %d s (COTERIE_HOST_TIMEOUT) at %s", peer->net->host_timeout,
              words.chars);
  } else {
    hang_up(self, false);
    tcp_socket_dial(self);
  }
}

// Returns 0 or an errno value.
static int take_handshake_step(tcp_socket *self) {
  const network *net = self->peer->net;
  bool greeted = self->state == SOCKET_GREETING;
  size_t wanted = greeted ? sizeof self->answer : sizeof self->challenge;
  char *into = greeted ? (char *)&self->answer : (char *)&self->challenge;
  ssize_t got = recv(self->base.descriptor, into + self->got, wanted - self->got, 0);
  if (got <= 0) return got == 0 ? ECONNRESET : errno == EAGAIN ? 0 : errno;
  if ((self->got += (size_t)got) < wanted) return 0;
  if (!greeted) {
    self->greeting.addressee = network_card_of(net, self->peer->rank)->name;
    if (memcmp(self->challenge.magic, magic, sizeof magic) != 0) return ECONNREFUSED;
    if (process_random(self->greeting.nonce, sizeof self->greeting.nonce) != COT_OK) return errno;
    set_state(self, SOCKET_GREETING);
    return send_greeting(self, false, &self->challenge, &self->greeting) ? 0 : ECONNRESET;
  }
  const tcp_greeting *answer = &self->answer;
  if (!is_genuine(net, true, &self->challenge, answer) || answer->rank != self->peer->rank ||
      memcmp(answer->nonce, self->greeting.nonce, sizeof answer->nonce) != 0 ||
      (!is_watch(self) && !tcp_stream_can_rewind(self->peer, answer->received)))
    return ECONNREFUSED;
  self->generation = answer->generation;
  self->was_admitted = true;
  become_open(self, answer);
  return 0;
}

static void on_ready(watcher *base, uint32_t events) {
  (void)events;
  tcp_socket *self = (tcp_socket *)base;
  if (self->state != SOCKET_OPEN) {
    int error = take_handshake_step(self);
    if (error) try_failed(self, error);
  } else if (!is_watch(self)) {
    tcp_stream_poll(self->peer);
  } else {
    char notice;
    ssize_t got = recv(base->descriptor, &notice, 1, 0);
    self->peer->disowns |= got > 0;
    if (got == 0 || (got < 0 && errno != EAGAIN)) tcp_socket_broke(self, got ? errno : 0);
  }
}

void tcp_socket_init(tcp_socket *self, network_peer *peer) {
  *self = (tcp_socket){.base = {.descriptor = -1, .ready = on_ready}, .peer = peer};
}

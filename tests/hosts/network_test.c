// The TCP transport: connections that break, strangers, garbage, and its settings.
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backends/tiered/tiered.h"
#include "comm/comm.h"
#include "p2p/engine.h"
#include "support/conformance.h"
#include "transport/peer.h"

enum { READY, DONE };

static network *network_of(const job_rank *self) { return tiered_of(self->comm->endpoint)->net.context.net; }

// Both ends see a reset, and whatever the kernels held is gone.
static void keep_resetting(job_rank *self) {
  uint64_t seed = (uint64_t)self->rank;
  while (atomic_load(&self->board->flags[DONE]) < self->size) {
    network_lock();
    network_peer *peer = network_of(self)->by_rank[random_below(&seed, (size_t)self->size)];
    tcp_socket *chosen = !peer ? NULL : random_below(&seed, 4) ? &peer->data : &peer->watch;
    if (chosen && chosen->state == SOCKET_OPEN) {
      tcp_socket_broke(chosen, ECONNRESET);
      atomic_fetch_add(&self->board->values[0], 1);
    }
    network_unlock();
    sleep_seconds(0.004 * (double)random_below(&seed, 100) / 100);
  }
}

static void work_through_resets(job_rank *self) {
  trial_site site = {.comm = self->comm, .symmetric_bytes = 1 << 20};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  pthread_t helper = job_start_helper(self, keep_resetting);
  int64_t resets = 0;
  for (uint64_t seed = 0; seed < (SANITIZED ? 25 : 120) || resets <= 10; seed++) {
    trial test = trial_draw(seed, self->size, SANITIZED ? 1 << 19 : 2 << 20);
    require_ok(trial_run(&site, &test));
    resets = atomic_load(&self->board->values[0]);
    require_ok(cot_all_reduce(self->comm, &resets, &resets, 1, COT_S64, COT_MIN, NULL));
  }
  job_raise(self, DONE);
  pthread_join(helper, NULL);
  require_ok(cot_barrier(self->comm, NULL));
  cot_free(site.symmetric);
}

static void resets_between_live_ranks_lose_nothing(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .timeout = 20}, work_through_resets);
  job_run((job){.size = 4, .hosts = "abac", .timeout = 20}, work_through_resets);
}

static int call_listener(const network_card *card) {
  int caller = socket(card->address.any.sa_family, SOCK_STREAM, 0);
  require(connect(caller, &card->address.any, address_bytes(&card->address)) == 0);
  return caller;
}

// Rank 1 plays the strangers, at its own job's listener. Ranks 0 and 3 have no connection until afterwards.
static void meet_strangers(job_rank *self) {
  enum { SILENT = 200 };
  int silent[SILENT] = {0};
  const network_card *card = network_card_of(network_of(self), 0);
  for (int i = 0; self->rank == 1 && i < SILENT; i++) silent[i] = call_listener(card);
  if (self->rank == 1) {
    // It knows all but the secret.
    int caller = call_listener(card);
    tcp_greeting hello = {.version = WIRE_VERSION, .rank = 1, .addressee = card->name, .generation = 9};
    require(recv(caller, &(tcp_challenge){0}, sizeof(tcp_challenge), MSG_WAITALL) == sizeof(tcp_challenge));
    require(send(caller, &hello, sizeof hello, 0) == sizeof hello);
    require(recv(caller, &hello, sizeof hello, 0) < 0 && errno == ECONNRESET);
    close(caller);
  }
  job_meet(self, READY, self->size);
  int from[8], to[8] = {0};
  require_ok(
      cot_ragged_all_gather(self->comm, to, from, (size_t[]){1, 1, 1, 1, 1, 1, 1, 1}, NULL, COT_S32, NULL));
  job_meet(self, DONE, self->size);
  for (int i = 0; self->rank == 1 && i < SILENT; i++) close(silent[i]);
}

static void strangers_are_turned_away_and_hold_nobody_up(void **state) {
  (void)state;
  job_run((job){.size = 8, .hosts = "abcdefgh", .timeout = 20}, meet_strangers);
}

// Mostly well-formed packets, since random bytes would not get past the first check.
static size_t draw_packet(uint64_t *seed, uint64_t context, char *out) {
  size_t small = random_below(seed, 4);
  packet_header header = {
      .frame = {.bytes = (uint32_t)(random_below(seed, 2) ? small : random_below(seed, 1200)),
                .kind = (uint8_t)random_below(seed, random_below(seed, 3) ? 4 : 37),
                .variant = (uint8_t)random_below(seed, 6),
                .tag = (int32_t)random_below(seed, 3),
                .ticket = (uint32_t)random_below(seed, 3),
                .count = small},
      .context = context,
      .rank = 1,
      .words = {random_below(seed, 3), random_below(seed, 80), random_below(seed, 3)}};
  if (random_below(seed, 2)) header.frame.count = header.frame.bytes;
  char *data = mempcpy(out, &header, sizeof header);
  for (size_t i = 0; i < header.frame.bytes; i++) data[i] = (char)random_next(seed);
  if (random_below(seed, 4) == 0) out[4 + random_below(seed, sizeof header - 4)] = (char)random_next(seed);
  return sizeof header + header.frame.bytes;
}

// The bytes go straight to the reader of a connection that nothing else uses.
static void read_garbage(job_rank *self) {
  enum { ROUNDS = SANITIZED ? 60 : 300, PACKETS = 12 };
  static char input[PACKETS * 1300];
  for (uint64_t round = 0; round < ROUNDS; round++) {
    cot_comm *comm = NULL;
    char *memory = NULL;
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comm));
    require_ok(cot_alloc(comm, 64, (void **)&memory));
    require_ok(cot_barrier(self->comm, NULL));
    if (self->rank == 0) {
      char *buffer = malloc(3);
      cot_event *posted = NULL;
      size_t received;
      require_ok(cot_recv_up_to(comm, buffer, 3, COT_U8, COT_ANY_RANK, 1, NULL, &received, NULL, &posted));
      uint64_t seed = round;
      size_t bytes = 0;
      for (int i = 0; i < PACKETS; i++)
        bytes += draw_packet(&seed, tiered_of(comm->endpoint)->net.context.id, input + bytes);
      if (round % 8 == 0) input[random_below(&seed, 4)] = (char)random_next(&seed);
      network_lock();
      network_peer feed = {.net = network_of(self), .rank = 1};
      tcp_socket_init(&feed.data, &feed);
      tcp_socket_init(&feed.watch, &feed);
      for (size_t at = 0, part; at < bytes; at += part)
        tcp_stream_take(&feed, input + at, part = 1 + random_below(&seed, bytes - at));
      require(feed.fate == FATE_ALIVE ? feed.stream.received == bytes
                                      : strstr(feed.trouble, "garbled") != NULL);
      peer_close(&feed);
      free(feed.trouble);
      network_unlock();
      cot_comm_abort(comm);
      IGNORE(cot_event_wait(posted));
      cot_event_release(posted);
      free(buffer);
    }
    require_working(self->comm);
    cot_free(memory);
    cot_comm_destroy(comm);
  }
}

static void no_input_harms_the_reader_or_other_communicators(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab"}, read_garbage);
}

static void try_settings(job_rank *self) {
  static const char *const wrong[][3] = {{"COTERIE_TRANSPORT", "rdma", "it must be tcp or ucx"},
                                         {"COTERIE_PORT_RANGE", "9-1", "not ports such as"},
                                         {"COTERIE_HOST_TIMEOUT", "soon", "COTERIE_HOST_TIMEOUT is"}};
  for (size_t i = 0; i < LENGTH_OF(wrong); i++) {
    if (self->rank == 1) setenv(wrong[i][0], wrong[i][1], 1);
    require_status(job_join(self), COT_INVALID_ARGUMENT, wrong[i][2]);
    unsetenv(wrong[i][0]);
    job_raise(self, READY);
    job_await(self, READY, 2 * (int)(i + 1));
  }
  setenv("COTERIE_TRANSPORT", self->rank ? "ucx" : "tcp", 1);
  require_status(job_join(self), COT_MISMATCH, "rank 0 asks for the transport tcp, but rank 1 for ucx");
  job_meet(self, DONE, self->size);
  setenv("COTERIE_TRANSPORT", " TCP\r", 1);
  setenv("COTERIE_PORT_RANGE", "21000 - 21999\r", 1);
  require_ok(job_join(self));
  require(address_port(&network_of(self)->own_card->address) / 1000 == 21);
}

static void settings_are_checked_and_obeyed(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .unjoined = true}, try_settings);
}

// A rank that is late in set-up has been probed by ranks that would not otherwise connect to it.
static int unconnected_peer(const job_rank *self) {
  int peer = self->size - 1;
  network_lock();
  while (peer >= 0 && (peer == self->rank || network_of(self)->by_rank[peer])) peer--;
  network_unlock();
  return peer;
}

static void run_out_of_descriptors(job_rank *self) {
  job_sync(self);
  int peer = unconnected_peer(self);
  if (peer >= 0 && atomic_fetch_add(&self->board->values[0], 1) == 0) {
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}) == 0);
    require_status(cot_send(self->comm, NULL, 0, COT_U8, peer, 0, NULL, NULL), COT_PEER_LOST,
                   formatted("rank %d cannot open a socket to 127.0.0.1:*see ulimit -n", self->rank));
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  }
  job_sync(self);
  require(self->board->values[0] > 0);
}

static void too_few_descriptors_is_an_error_that_says_so(void **state) {
  (void)state;
  job_run((job){.size = 16, .hosts = "abcdefghijklmnop"}, run_out_of_descriptors);
}

// ---- Ends and exits.

static void die_while_disconnected(job_rank *self) {
  require(setenv("COTERIE_HOST_TIMEOUT", "1", 1) == 0);
  require_ok(job_join(self));
  job_meet(self, READY, self->size);
  if (self->rank == 1) {
    network_lock();
    tcp_socket_close(&network_of(self)->by_rank[0]->watch, false);
    job_die();
  }
  require_status(cot_barrier(self->comm, NULL), COT_PEER_LOST, "rank 1 *127.0.0.1:");
  cot_failure why = {.struct_size = sizeof why};
  require_ok(cot_comm_failure(self->comm, &why));
  require(why.cause == COT_CAUSE_UNREACHABLE && why.rank == 1);
}

// A firewall may refuse calls just as the dead rank's kernel does.
static void a_death_behind_a_broken_connection_counts_as_a_cut(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .unjoined = true, .killable = true}, die_while_disconnected);
}

static cot_comm *exiting_comm;

static void finish_at_exit(void) {
  require_ok(cot_barrier(exiting_comm, NULL));
  cot_comm_destroy(exiting_comm);
}

// Rank 0's barrier needs an answer from rank 3, whose own thread waits in shared memory.
static void exit_after_scatter(job_rank *self) {
  atexit(finish_at_exit);
  require_ok(job_join(self));
  exiting_comm = self->comm;
  int blocks[4] = {0}, own;
  require_ok(cot_scatter(self->comm, blocks, &own, 1, COT_S32, 0, NULL));
  if (self->rank == 0) sleep_seconds(0.1);
  exit(0);
}

static void an_exit_handler_can_make_calls(void **state) {
  (void)state;
  job_run((job){.size = 4, .hosts = "aabb", .timeout = 5, .unjoined = true}, exit_after_scatter);
}

// The sender learns that its receiver has left before the acknowledgement comes.
static void leave_before_acknowledging(job_rank *self) {
  static char data[1 << 18];
  cot_comm *comm = NULL;
  cot_event *event = NULL;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comm));
  if (self->rank == 1) require_ok(cot_recv(comm, data, sizeof data, COT_U8, 0, 0, NULL, NULL, &event));
  if (self->rank == 0) require_ok(cot_send(comm, data, sizeof data, COT_U8, 1, 0, NULL, &event));
  if (self->rank == 0) {
    // Polls the engine alone, until the message is written.
    net_group *group = &tiered_of(comm->endpoint)->net;
    for (bool written = false; !written;) {
      network_lock();
      engine_poll(group->engine, 1);
      written = group->engine->by_rank[1]->leaving.first || !group->engine->batches.first;
      if (written) {
        member_fate before = group->members[1].reported;
        group->members[1].reported = MEMBER_LEFT;
        stalls_check_peers(group->engine);
        group->members[1].reported = before;
      }
      network_unlock();
    }
  }
  require_ok(cot_event_wait(event));
  cot_event_release(event);
  require_ok(cot_barrier(self->comm, NULL));
  cot_comm_destroy(comm);
}

static void a_send_outlasts_the_departure_of_a_receiver_that_has_it(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .timeout = 5}, leave_before_acknowledging);
}

// Ranks 0 and 3 have no connection, and rank 3 lets the first call wait.
static void reset_a_slow_handshake(job_rank *self) {
  int word = 0;
  if (self->rank == 3) {
    network_lock();
    job_raise(self, READY);
    job_await(self, DONE, 1);
    network_unlock();
    require_ok(cot_recv(self->comm, &word, 1, COT_S32, 0, 0, NULL, NULL, NULL));
  } else if (self->rank == 0) {
    cot_event *sent = NULL;
    job_await(self, READY, 1);
    require_ok(cot_send(self->comm, &word, 1, COT_S32, 3, 0, NULL, &sent));
    require(!cot_event_wait_for(sent, 2.1));
    network_lock();
    shutdown(network_of(self)->by_rank[3]->data.base.descriptor, SHUT_RDWR);
    network_unlock();
    require(!cot_event_wait_for(sent, 0.05));
    job_raise(self, DONE);
    require_ok(cot_event_wait(sent));
    cot_event_release(sent);
  }
  require_ok(cot_barrier(self->comm, NULL));
}

static void a_slow_first_handshake_may_be_reset(void **state) {
  (void)state;
  job_run((job){.size = 6, .hosts = "abcdef", .timeout = 20}, reset_a_slow_handshake);
}

static void overrun_window(job_rank *self) {
  static char data[COT_EAGER_BYTES];
  setenv("COTERIE_EAGER_MIB", "0", 1);
  require_ok(job_join(self));
  if (self->rank == 1) {
    require_status(cot_recv(self->comm, data, 1, COT_U8, 0, 1, NULL, NULL, NULL), COT_SYSTEM_ERROR,
                   "garbled");
    return;
  }
  network_lock();
  tiered_of(self->comm->endpoint)->net.engine->window *= 100;
  network_unlock();
  while (cot_send(self->comm, data, sizeof data, COT_U8, 1, 0, NULL, NULL) == COT_OK) continue;
}

static void a_sender_that_ignores_its_window_is_refused(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .timeout = 5, .unjoined = true}, overrun_window);
}

static bool window_is_full(const job_rank *self) {
  network_lock();
  bool full = tiered_of(self->comm->endpoint)->net.call.early_count >= (4 << 20) / PACKET_BYTES;
  network_unlock();
  return full;
}

// Rank 1 can send no more until rank 0 has used what it has. Rank 0's plan starts with rank 2, who waits for
// rank 1.
static void fill_a_window_early(job_rank *self) {
  enum { BYTES = 5 << 20 };
  static char src[BYTES], dst[BYTES + 1];
  static const size_t sent[3][3] = {{0}, {BYTES}, {1}}, received[3][3] = {{0, BYTES, 1}};
  static const size_t from[3], to[] = {0, 0, BYTES};
  memset(src, self->rank, sizeof src);
  while (self->rank == 0 && !window_is_full(self)) sleep_seconds(0.001);
  if (self->rank == 2) job_await(self, DONE, 1);
  require_ok(cot_ragged_all_to_all(self->comm, src, dst, sent[self->rank], from, received[self->rank], to,
                                   COT_U8, NULL));
  job_raise(self, DONE);
  require(self->rank > 0 || (dst[BYTES - 1] == 1 && dst[BYTES] == 2));
}

static void a_late_sender_does_not_hold_up_an_early_one(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "abc", .timeout = 10}, fill_a_window_early);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  unsetenv("COTERIE_TRANSPORT");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(resets_between_live_ranks_lose_nothing),
      cmocka_unit_test(strangers_are_turned_away_and_hold_nobody_up),
      cmocka_unit_test(no_input_harms_the_reader_or_other_communicators),
      cmocka_unit_test(a_death_behind_a_broken_connection_counts_as_a_cut),
      cmocka_unit_test(an_exit_handler_can_make_calls),
      cmocka_unit_test(a_send_outlasts_the_departure_of_a_receiver_that_has_it),
      cmocka_unit_test(a_slow_first_handshake_may_be_reset),
      cmocka_unit_test(a_late_sender_does_not_hold_up_an_early_one),
      cmocka_unit_test(a_sender_that_ignores_its_window_is_refused),
      cmocka_unit_test(settings_are_checked_and_obeyed),
      cmocka_unit_test(too_few_descriptors_is_an_error_that_says_so),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

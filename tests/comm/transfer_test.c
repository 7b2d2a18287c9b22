// Sends and receives: matching, progress, errors and faults, on every backend.
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/peek.h"
#include "support/placements.h"

enum { LONG = COT_EAGER_BYTES + 1 };

static char *patterned(size_t bytes, int seed) {
  char *memory = malloc(bytes + 1);
  require(memory);
  for (size_t i = 0; i < bytes; i++) memory[i] = (char)(i + i / 251 + (size_t)seed);
  return memory;
}

static void require_pattern(const char *memory, size_t bytes, int seed) {
  char *wanted = patterned(bytes, seed);
  require(memcmp(memory, wanted, bytes) == 0);
  free(wanted);
}

static void finish(cot_event *event, cot_status status, const char *words) {
  require_status(cot_event_wait(event), status, words);
  cot_event_release(event);
}

static void both_ways(int size, void (*body)(job_rank *)) {
  job_run_placed((job){.size = size}, body);
  job_run_placed((job){.size = size, .threads = size}, body);
}

static void run_ping_pong(job_rank *self) {
  static const size_t sizes[] = {0, 1, 32, 33, 4095, 4097, 40000, COT_EAGER_BYTES, LONG, 262144, 1000003};
  for (size_t i = 0; i < 3 * LENGTH_OF(sizes); i++) {
    size_t bytes = sizes[i % LENGTH_OF(sizes)];
    char *memory = patterned(bytes, self->rank ? 0 : (int)i + 1);
    memory[bytes] = 'g';
    if (self->rank == 0) require_ok(cot_send(self->comm, memory, bytes, COT_U8, 1, 0, NULL, NULL));
    memset(memory, 0, bytes);
    require_ok(cot_recv(self->comm, memory, bytes, COT_U8, 1 - self->rank, 0, NULL, NULL, NULL));
    if (self->rank == 1) require_ok(cot_send(self->comm, memory, bytes, COT_U8, 0, 0, NULL, NULL));
    require_pattern(memory, bytes, (int)i + 1);
    require(memory[bytes] == 'g');
    free(memory);
  }
}

static void blocking_calls_carry_every_size(void **state) {
  (void)state;
  both_ways(2, run_ping_pong);
}

// Long and short messages alternate within each tag, and the tags are received in the opposite order.
static void run_tags(job_rank *self) {
  enum { TAGS = 3, EACH = 4, ALL = TAGS * EACH };
  char *messages[ALL];
  cot_event *events[ALL];
  for (int i = 0; i < ALL; i++) {
    int message = self->rank == 0 ? i : (TAGS - 1 - i / EACH) * EACH + i % EACH;
    size_t bytes = message % 2 ? 10 : LONG;
    messages[message] = patterned(bytes, self->rank == 0 ? message : -1);
    if (self->rank == 0) {
      require_ok(cot_send(self->comm, messages[message], bytes, COT_U8, 1, message / EACH, NULL, &events[i]));
    } else {
      require_ok(cot_recv(self->comm, messages[message], bytes, COT_U8, 0, message / EACH, NULL, NULL, NULL));
      require_pattern(messages[message], bytes, message);
    }
  }
  require_ok(cot_barrier(self->comm, NULL));
  for (int i = 0; i < ALL; i++) {
    if (self->rank == 0) finish(events[i], COT_OK, "");
    free(messages[i]);
  }
}

static void messages_match_by_tag_and_then_in_order(void **state) {
  (void)state;
  both_ways(2, run_tags);
}

static void run_any_rank(job_rank *self) {
  enum { EACH = 200 };
  for (int i = 0; self->rank != 0 && i < EACH; i++) {
    require_ok(cot_send(self->comm, (int[]){self->rank, i}, 2, COT_S32, 0, 7, NULL, NULL));
  }
  int next[4] = {0};
  for (int i = 0; self->rank == 0 && i < 3 * EACH; i++) {
    int message[2];
    int sender = -1;
    require_ok(cot_recv(self->comm, message, 2, COT_S32, COT_ANY_RANK, 7, &sender, NULL, NULL));
    require(message[0] == sender && message[1] == next[sender]++);
  }
  if (self->rank == 0)
    require_status(cot_recv(self->comm, NULL, 0, COT_S32, COT_ANY_RANK, 7, NULL, NULL, NULL), COT_PEER_LOST,
                   "has left");
}

static void any_rank_names_the_sender_and_lasts_until_all_have_left(void **state) {
  (void)state;
  both_ways(4, run_any_rank);
}

static void run_ring(job_rank *self) {
  size_t bytes = self->size > 8 ? 300001 : SANITIZED || placed->hosts ? 4 << 20 : 64 << 20;
  int left = (self->rank + self->size - 1) % self->size;
  char *outgoing = patterned(bytes, self->rank);
  char *incoming = malloc(bytes);
  cot_event *sent = NULL;
  require_ok(cot_send(self->comm, outgoing, bytes, COT_U8, (self->rank + 1) % self->size, 0, NULL, &sent));
  require_ok(cot_barrier(self->comm, NULL));
  require_ok(cot_recv(self->comm, incoming, bytes, COT_U8, left, 0, NULL, NULL, NULL));
  finish(sent, COT_OK, "");
  require_pattern(incoming, bytes, left);
  free(outgoing);
  free(incoming);
}

static void all_ranks_send_round_a_ring_before_any_receives(void **state) {
  (void)state;
  job_run_placed((job){.size = 3}, run_ring);
  job_run_placed((job){.size = 1}, run_ring);
  if (!placed->hosts) job_run_placed((job){.size = 33, .threads = 11}, run_ring);  // where channels are small
}

static void raise_flag(void *self, cot_status status, const char *message) {
  (void)message;
  require(status == COT_OK);
  job_raise(self, 0);
}

// The first message is seen through callbacks alone, and the second by polling alone.
static void run_unattended(job_rank *self) {
  enum { BYTES = 3 << 20 };
  for (int round = 0; round < 2; round++) {
    char *memory = patterned(BYTES, self->rank ? 0 : 9);
    cot_transfer one = {.struct_size = sizeof one,
                        .direction = self->rank ? COT_RECV : COT_SEND,
                        .dtype = COT_U8,
                        .src = memory,
                        .dst = memory,
                        .count = BYTES,
                        .peer = 1 - self->rank};
    cot_event *event = NULL;
    require_ok(cot_transfer_batch(self->comm, &one, 1, NULL, &event));
    if (round == 0) require_ok(cot_event_on_done(event, raise_flag, self));
    job_await(self, 0, 2);
    while (!cot_event_done(event)) continue;
    finish(event, COT_OK, "");
    require_pattern(memory, BYTES, 9);
    free(memory);
  }
}

static void transfers_progress_without_further_calls(void **state) {
  (void)state;
  both_ways(2, run_unattended);
}

// Far more than a channel holds, to a rank that has never posted anything, from one that then leaves.
static void run_flood(job_rank *self) {
  enum { MESSAGES = 400 };
  if (self->rank == 1) job_await(self, 0, 1);
  for (int i = 0; i < MESSAGES; i++) {
    size_t bytes = i % 20 ? 8 : COT_EAGER_BYTES;
    char *memory = patterned(bytes, self->rank ? -1 : i);
    if (self->rank == 0) require_ok(cot_send(self->comm, memory, bytes, COT_U8, 1, 0, NULL, NULL));
    if (self->rank == 1) require_ok(cot_recv(self->comm, memory, bytes, COT_U8, 0, 0, NULL, NULL, NULL));
    require_pattern(memory, bytes, i);
    free(memory);
  }
  if (self->rank == 1) {
    require_status(cot_recv(self->comm, NULL, 0, COT_U8, 0, 0, NULL, NULL, NULL), COT_PEER_LOST,
                   "recv(u8[0], tag 0) on rank 1: rank 0*has left");
    return;
  }
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  job_raise(self, 0);
}

static void short_sends_complete_before_their_receives_and_outlive_the_sender(void **state) {
  (void)state;
  both_ways(2, run_flood);
}

typedef struct {
  size_t sent, received;
  cot_dtype received_as;
  bool message_first;
  const char *words;
} disagreement;

static void run_disagreement(job_rank *self) {
  const disagreement *test = self->argument;
  size_t bytes = 4 * (self->rank ? test->received : test->sent);
  char *memory = patterned(bytes, self->rank);
  cot_event *event = NULL;
  if (self->rank == 0) {
    if (!test->message_first) job_await(self, 0, 1);
    require_ok(cot_send(self->comm, memory, test->sent, COT_F32, 1, 5, NULL, &event));
    if (test->message_first) require_ok(cot_send(self->comm, NULL, 0, COT_U8, 1, 6, NULL, NULL));
    require_status(cot_barrier(self->comm, NULL), COT_MISMATCH, test->words);
    cot_event_wait(event);
    cot_event_release(event);
  } else {
    if (test->message_first) require_ok(cot_recv(self->comm, NULL, 0, COT_U8, 0, 6, NULL, NULL, NULL));
    require_ok(cot_recv(self->comm, memory, test->received, test->received_as, 0, 5, NULL, NULL, &event));
    job_raise(self, 0);
    finish(event, COT_MISMATCH, test->words);
    require_pattern(memory, bytes, 1);
  }
  free(memory);
}

static void a_wrong_size_or_dtype_is_a_mismatch_and_writes_nothing(void **state) {
  (void)state;
  const disagreement tests[] = {
      {8, 4, COT_F32, false, "with tag 5, rank 0 sent f32[8] but rank 1 receives f32[4]"},
      {4, 8, COT_F32, true, "sent f32[4] but rank 1 receives f32[8]"},
      {4, 4, COT_S32, false, "sent f32[4] but rank 1 receives s32[4]"},
      {LONG, 4, COT_F32, true, "sent f32[65537] but rank 1 receives f32[4]"},
      {LONG, LONG + 1, COT_F32, false, "sent f32[65537] but rank 1 receives f32[65538]"},
  };
  for (size_t i = 0; i < LENGTH_OF(tests); i++)
    job_run_placed((job){.size = 2, .argument = &tests[i]}, run_disagreement);
}

static void run_bad_arguments(job_rank *self) {
  cot_comm *comm = self->comm;
  int value = 3;
  cot_stream *stream = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  require_status(cot_send(NULL, &value, 1, COT_S32, 0, 0, NULL, NULL), COT_INVALID_ARGUMENT,
                 "communicator is NULL");
  require_status(cot_send(comm, NULL, 1, COT_S32, 0, 0, NULL, NULL), COT_INVALID_ARGUMENT, "src is NULL");
  require_status(cot_send(comm, &value, 1, COT_S32, COT_ANY_RANK, 0, NULL, NULL), COT_INVALID_ARGUMENT,
                 "target is -2");
  require_status(cot_send(comm, &value, 1, COT_S32, 0, -1, NULL, NULL), COT_INVALID_ARGUMENT, "tag is -1");
  require_status(cot_send(comm, &value, 1, COT_S32, 0, 0, stream, NULL), COT_INVALID_ARGUMENT,
                 "needs an event");
  require_status(cot_recv(comm, &value, SIZE_MAX / 2, COT_S32, 0, 0, NULL, NULL, NULL), COT_INVALID_ARGUMENT,
                 "overflows");
  require_status(cot_recv(comm, &value, 1, (cot_dtype)99, 0, 0, NULL, NULL, NULL), COT_INVALID_ARGUMENT,
                 "dtype 99");
  require_status(cot_recv(comm, &value, 1, COT_S32, 1, 0, NULL, NULL, NULL), COT_INVALID_ARGUMENT,
                 "source is 1");
  int got = 0;
  int sender = -1;
  cot_transfer batch[] = {
      {.struct_size = sizeof batch[0], .dtype = COT_S32, .src = &value, .count = 1},
      {.direction = COT_RECV, .dtype = COT_S32, .count = 1, .peer = COT_ANY_RANK, .sender = &sender}};
  require_status(cot_transfer_batch(comm, batch, 2, NULL, NULL), COT_INVALID_ARGUMENT,
                 "transfers[1]: dst is NULL");
  // Had the refused batch sent anything, this would receive 3.
  value = 4;
  batch[1].dst = &got;
  require_ok(cot_transfer_batch(comm, batch, 2, NULL, NULL));
  require(got == 4 && sender == 0);
  require_ok(cot_transfer_batch(comm, NULL, 0, NULL, NULL));
  cot_stream_destroy(stream);
}

static void bad_arguments_are_named_and_start_nothing(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_bad_arguments);
}

static cot_status write_42(void *value) {
  *(int *)value = 42;
  return COT_OK;
}

static void run_on_stream(job_rank *self) {
  cot_stream *stream = NULL;
  cot_event *received = NULL;
  cot_event *sent = NULL;
  int outgoing = 0;
  int incoming = 0;
  require_ok(cot_stream_create(NULL, &stream));
  // A receive that held the stream would keep the send behind it from ever starting.
  require_ok(cot_recv(self->comm, &incoming, 1, COT_S32, 1 - self->rank, 0, NULL, stream, &received));
  require_ok(cot_stream_call(stream, write_42, &outgoing));
  require_ok(cot_send(self->comm, &outgoing, 1, COT_S32, 1 - self->rank, 0, stream, &sent));
  finish(received, COT_OK, "");
  finish(sent, COT_OK, "");
  require(incoming == 42);
  cot_stream_destroy(stream);
}

static void transfers_start_in_stream_order_without_holding_it(void **state) {
  (void)state;
  both_ways(2, run_on_stream);
}

static void run_late_sender(job_rank *self) {
  const char *words =
      "timed out after 0.2 s: recv(s32[1], tag 2) on rank 0 is missing rank 1*from rank 1 with tag 3";
  int value = 0;
  cot_comm *comm = NULL;
  require_ok(cot_comm_split(self->comm, 0, 0, &self->options, &comm));
  cot_event *event = NULL;
  if (self->rank == 1) require_ok(cot_send(comm, &value, 1, COT_S32, 0, 3, NULL, NULL));
  require_ok(cot_comm_set_timeout(comm, 0.2));
  require_ok(cot_barrier(self->comm, NULL));
  if (self->rank == 0 && !self->argument)
    require_status(cot_recv(comm, &value, 1, COT_S32, 1, 2, NULL, NULL, NULL), COT_TIMEOUT, words);
  if (self->rank == 0 && self->argument) {
    require_ok(cot_recv(comm, &value, 1, COT_S32, 1, 2, NULL, NULL, &event));
    // Short waits, as from a language that checks for Ctrl-C, must not put the deadline off.
    while (!cot_event_wait_for(event, 0.01)) continue;
    finish(event, COT_TIMEOUT, words);
  }
  require_ok(cot_barrier(self->comm, NULL));
  require_status(cot_comm_status(comm), COT_TIMEOUT, words);
  cot_comm_destroy(comm);
}

static void a_receive_times_out_naming_the_sender_and_a_stray_tag(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_late_sender);
  job_run_placed((job){.size = 2, .argument = "with an event"}, run_late_sender);
}

static void run_killed_peer(job_rank *self) {
  char *memory = patterned(LONG, 0);
  cot_event *event = NULL;
  if (self->rank == 2) {
    job_await(self, 0, 2);
    raise(SIGKILL);
  }
  const int *source = self->argument;
  if (source) require_ok(cot_recv(self->comm, memory, LONG, COT_U8, *source, 0, NULL, NULL, &event));
  if (!source) require_ok(cot_send(self->comm, memory, LONG, COT_U8, 2, 0, NULL, &event));
  job_raise(self, 0);
  finish(event, COT_PEER_LOST, "rank 2*has died");
  require_status(cot_send(self->comm, memory, 1, COT_U8, 0, 0, NULL, NULL), COT_PEER_LOST, "rank 2");
  free(memory);
}

static void a_killed_peer_fails_what_needs_it(void **state) {
  (void)state;
  const int *sources[] = {NULL, &(int){2}, &(int){COT_ANY_RANK}};
  for (size_t i = 0; i < LENGTH_OF(sources); i++)
    job_run_placed((job){.size = 3, .killable = true, .argument = sources[i]}, run_killed_peer);
}

static void destroy_comm(void *context, cot_status status, const char *message) {
  (void)message;
  job_rank *self = context;
  require(status == COT_OK);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  job_raise(self, 1);
}

static void run_destroyed_in_flight(job_rank *self) {
  int value = 0;
  if (self->rank == 1) {
    job_await(self, 0, 1);
    require_ok(cot_send(self->comm, &value, 1, COT_S32, 0, 0, NULL, NULL));
    job_await(self, 1, 1);
    require_ok(cot_comm_status(self->comm));
    return;
  }
  cot_event *wanted = NULL;
  cot_event *unmatched = NULL;
  require_ok(cot_recv(self->comm, &value, 1, COT_S32, 1, 0, NULL, NULL, &wanted));
  require_ok(cot_recv(self->comm, &value, 1, COT_S32, 1, 1, NULL, NULL, &unmatched));
  require_ok(cot_event_on_done(wanted, destroy_comm, self));
  cot_event_release(wanted);
  job_raise(self, 0);
  job_await(self, 1, 1);
  finish(unmatched, COT_CANCELLED, "destroyed");
  // The background thread, which ran the callback, ends by itself.
  sleep_seconds(0.05);
}

static void destroying_cancels_transfers_even_from_a_callback(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_destroyed_in_flight);
}

static size_t committed_bytes(job_rank *self) {
  struct stat about;
  require_ok(cot_barrier(self->comm, NULL));
  require(fstat(group_descriptor(&shm_of(self->comm->endpoint)->group), &about) == 0);
  require_ok(cot_barrier(self->comm, NULL));
  return (size_t)about.st_blocks * 512;
}

static void run_one_pair(job_rank *self) {
  size_t before = committed_bytes(self);
  if (self->rank == 3) require_ok(cot_send(self->comm, NULL, 0, COT_U8, 5, 0, NULL, NULL));
  if (self->rank == 5) require_ok(cot_recv(self->comm, NULL, 0, COT_U8, 3, 0, NULL, NULL, NULL));
  require(committed_bytes(self) - before ==
          round_up(channel_bytes(channel_ring_bytes(self->size)), (size_t)getpagesize()));
}

static void memory_is_committed_only_for_pairs_that_talk(void **state) {
  (void)state;
  job_run_placed((job){.size = 8}, run_one_pair);
}

// Events fail here, but no call does.
static void run_quiet_failures(job_rank *self) {
  cot_comm *doomed = NULL;
  cot_promise *promise = NULL;
  cot_stream *stream = job_held_stream(&promise);
  cot_event *events[3];
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &doomed));
  require_ok(cot_recv(doomed, NULL, 0, COT_U8, 0, 0, NULL, NULL, &events[0]));
  require_ok(cot_recv(self->comm, NULL, 0, COT_U8, 0, 0, NULL, stream, &events[1]));
  cot_comm_abort(self->comm);
  set_last_error("mine");
  cot_comm_destroy(doomed);
  require(!cot_event_done(events[1]));
  require_ok(cot_send(self->comm, NULL, 0, COT_U8, 0, 0, NULL, &events[2]));
  require(strcmp(cot_last_error(), "mine") == 0);
  require_ok(cot_promise_set_ready(promise));
  for (int i = 0; i < 3; i++) finish(events[i], COT_CANCELLED, i ? "aborted" : "destroyed");
  cot_promise_destroy(promise);
  cot_stream_destroy(stream);
}

// The blocking receive gets its message, and then meets another receive's mismatch.
static void run_bystander(job_rank *self) {
  cot_event *wrong = NULL;
  require_ok(cot_recv(self->comm, NULL, 0, COT_F32, 0, 1, NULL, NULL, &wrong));
  for (int tag = 0; tag < 2; tag++) require_ok(cot_send(self->comm, NULL, 0, COT_U8, 0, tag, NULL, NULL));
  set_last_error("mine");
  // The background thread may have met the mismatch first.
  if (cot_recv(self->comm, NULL, 0, COT_U8, 0, 0, NULL, NULL, NULL) == COT_OK)
    require(strcmp(cot_last_error(), "mine") == 0);
  finish(wrong, COT_MISMATCH, "with tag 1");
}

static void calls_that_do_not_fail_keep_the_last_error(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_bystander);
  job_run_placed((job){.size = 1}, run_quiet_failures);
}

// A message to oneself never stalls, so the waiter always has more to do.
static void run_short_wait(job_rank *self) {
  enum { BYTES = 16 << 20 };
  char *memory = calloc(2, BYTES);
  cot_transfer both[] = {
      {.struct_size = sizeof both[0], .direction = COT_SEND, .dtype = COT_U8, .src = memory, .count = BYTES},
      {.struct_size = sizeof both[0],
       .direction = COT_RECV,
       .dtype = COT_U8,
       .dst = memory + BYTES,
       .count = BYTES}};
  bool returned_first = false;
  // The background thread may finish a message while this one is off its core.
  for (int attempt = 0; attempt < 20 && !returned_first; attempt++) {
    cot_event *event = NULL;
    require_ok(cot_transfer_batch(self->comm, both, 2, NULL, &event));
    returned_first = !cot_event_wait_for(event, 1e-4);
    finish(event, COT_OK, "");
  }
  require(returned_first);
  free(memory);
}

static void a_short_wait_does_not_last_as_long_as_the_message(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_short_wait);
}

static void send_until_failure(job_rank *self) {
  while (cot_send(self->comm, NULL, 0, COT_U8, 0, 1, NULL, NULL) == COT_OK) sleep_seconds(0.005);
}

static void run_chatter(job_rank *self) {
  const char *words = "recv(u8[0], tag 0) on rank 0 is missing rank 2";
  cot_comm *parent = self->comm;
  self->options.timeout = self->rank == 0 ? 0.3 : 60;
  require_ok(cot_comm_split(parent, 0, 0, &self->options, &self->comm));
  if (self->rank == 1) send_until_failure(self);
  if (self->rank == 0) {
    cot_event *event = NULL;
    cot_status status =
        cot_recv(self->comm, NULL, 0, COT_U8, 2, 0, NULL, NULL, self->argument ? &event : NULL);
    while (event && strcmp(self->argument, "polled") == 0 && !cot_event_done(event)) sleep_seconds(0.002);
    require_status(event ? cot_event_wait(event) : status, COT_TIMEOUT, words);
    cot_event_release(event);
  }
  require_ok(cot_barrier(parent, NULL));
  cot_comm_destroy(parent);
}

static void another_rank_s_messages_do_not_hide_a_late_one(void **state) {
  (void)state;
  job_run_placed((job){.size = 3, .timeout = 10}, run_chatter);
  job_run_placed((job){.size = 3, .timeout = 10, .argument = "awaited"}, run_chatter);
  job_run_placed((job){.size = 3, .timeout = 10, .argument = "polled"}, run_chatter);
}

static void set_late(job_rank *self) {
  sleep_seconds(0.1);
  require_ok(cot_promise_set_ready((cot_promise *)self->argument));
}

static void run_late_start(job_rank *self) {
  cot_promise *promise = NULL;
  cot_stream *stream = job_held_stream(&promise);
  cot_event *sent = NULL;
  require_ok(cot_comm_set_timeout(self->comm, 0.03));
  require_ok(cot_send(self->comm, NULL, 0, COT_U8, 0, 0, stream, &sent));
  self->argument = promise;
  pthread_t helper = job_start_helper(self, set_late);
  finish(sent, COT_OK, "");
  pthread_join(helper, NULL);
  cot_promise_destroy(promise);
  cot_stream_destroy(stream);
}

static void the_timeout_does_not_run_before_a_transfer_starts(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_late_start);
}

// A lost wake-up costs only a tick, so these look at the bells instead of the clock.
static uint32_t await_sleeper(bell *target) {
  for (int naps = 0; !(atomic_load(&target->word) & 1); naps++) {
    require(naps < 10000);
    sleep_seconds(0.001);
  }
  return atomic_load(&target->word);
}

static void await_cancellation(job_rank *self) {
  finish((cot_event *)self->argument, COT_CANCELLED, "promise");
}

// The stream will fail this event without the engine, and so without ringing the mail bell.
static void run_never_started(job_rank *self) {
  cot_promise *promise = NULL;
  cot_stream *stream = job_held_stream(&promise);
  cot_event *sent = NULL;
  require_ok(cot_send(self->comm, NULL, 0, COT_U8, 0, 0, stream, &sent));
  self->argument = sent;
  pthread_t helper = job_start_helper(self, await_cancellation);
  cot_comm_abort(self->comm);
  await_sleeper(&sent->completed);
  cot_promise_destroy(promise);
  pthread_join(helper, NULL);
  cot_stream_destroy(stream);
}

static void after_a_failure_a_waiter_sleeps_on_its_event(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_never_started);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blocking_calls_carry_every_size),
      cmocka_unit_test(messages_match_by_tag_and_then_in_order),
      cmocka_unit_test(any_rank_names_the_sender_and_lasts_until_all_have_left),
      cmocka_unit_test(all_ranks_send_round_a_ring_before_any_receives),
      cmocka_unit_test(transfers_progress_without_further_calls),
      cmocka_unit_test(short_sends_complete_before_their_receives_and_outlive_the_sender),
      cmocka_unit_test(a_wrong_size_or_dtype_is_a_mismatch_and_writes_nothing),
      cmocka_unit_test(bad_arguments_are_named_and_start_nothing),
      cmocka_unit_test(transfers_start_in_stream_order_without_holding_it),
      cmocka_unit_test(a_receive_times_out_naming_the_sender_and_a_stray_tag),
      cmocka_unit_test(a_killed_peer_fails_what_needs_it),
      cmocka_unit_test(destroying_cancels_transfers_even_from_a_callback),
      cmocka_unit_test(calls_that_do_not_fail_keep_the_last_error),
      cmocka_unit_test(a_short_wait_does_not_last_as_long_as_the_message),
      cmocka_unit_test(another_rank_s_messages_do_not_hide_a_late_one),
      cmocka_unit_test(the_timeout_does_not_run_before_a_transfer_starts),
      cmocka_unit_test(after_a_failure_a_waiter_sleeps_on_its_event),
  };
  const struct CMUnitTest on_one_host[] = {cmocka_unit_test(memory_is_committed_only_for_pairs_that_talk)};
  return run_everywhere(tests, LENGTH_OF(tests), argc, argv) +
         cmocka_run_group_tests(on_one_host, NULL, NULL);
}

// Promises 6 and 7, for communicators on streams: order across streams, failures that flow on, and many
// operations in flight at once.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "device/stream_state.h"
#include "support/peek.h"
#include "support/placements.h"

static cot_stream *new_stream(void) {
  cot_stream *stream = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  return stream;
}

static void run_across_streams(job_rank *self) {
  cot_promise *promise = NULL;
  cot_stream *streams[] = {job_held_stream(&promise), new_stream()};
  int values[3] = {1, 10, 100};
  // On rank 0 the first call is the one held up, and on rank 1 the second.
  require_ok(cot_all_reduce(self->comm, &values[0], &values[0], 1, COT_S32, COT_SUM, streams[self->rank]));
  require_ok(
      cot_all_reduce(self->comm, &values[1], &values[1], 1, COT_S32, COT_SUM, streams[1 - self->rank]));
  sleep_seconds(0.01);
  require_ok(cot_promise_set_ready(promise));
  require_ok(cot_all_reduce(self->comm, &values[2], &values[2], 1, COT_S32, COT_SUM, NULL));
  require(values[0] == 2 && values[1] == 20 && values[2] == 200);
  cot_promise_destroy(promise);
  for (int i = 0; i < 2; i++) cot_stream_destroy(streams[i]);
}

static void collectives_match_in_call_order_whatever_their_streams(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .threads = placed->hosts ? 1 : 2}, run_across_streams);
}

static void run_failed_stream(job_rank *self) {
  job_sync(self);
  if (self->rank == 1) {
    require_status(cot_barrier(self->comm, NULL), COT_SYSTEM_ERROR,
                   "rank 0 skipped barrier, since its stream had failed: disk on fire");
    return;
  }
  cot_promise *promise = NULL;
  cot_stream *stream = job_held_stream(&promise);
  cot_event *sent = NULL;
  require_ok(cot_barrier(self->comm, stream));
  require_ok(cot_send(self->comm, NULL, 0, COT_U8, 1, 0, stream, &sent));
  require_ok(cot_promise_set_error(promise, COT_SYSTEM_ERROR, "disk on fire"));
  require_status(cot_event_wait(sent), COT_SYSTEM_ERROR, "disk on fire");
  require_status(cot_barrier(self->comm, NULL), COT_SYSTEM_ERROR, "disk on fire");
  cot_event_release(sent);
  cot_promise_destroy(promise);
  cot_stream_destroy(stream);
}

static void a_failed_stream_fails_the_peers_that_wait_for_its_calls(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_failed_stream);
}

// One call is waiting for the peer, one is behind it, and one is on a stream that has not started.
static void run_destroyed_with_queue(job_rank *self) {
  job_sync(self);
  int *buffer = calloc(1 << 16, sizeof *buffer);
  if (self->rank == 1) {
    job_await(self, 0, 1);
    // Between hosts, rank 0 may have sent all that the first call needs.
    cot_status status = cot_all_reduce(self->comm, buffer, buffer, 1 << 16, COT_S32, COT_SUM, NULL);
    if (status == COT_OK && placed->hosts)
      status = cot_all_reduce(self->comm, buffer, buffer, 1 << 16, COT_S32, COT_SUM, NULL);
    require_status(status, COT_PEER_LOST, "rank 0 has left, with calls still queued");
    free(buffer);
    return;
  }
  cot_promise *promise = NULL;
  cot_stream *streams[] = {new_stream(), job_held_stream(&promise)};
  for (int i = 0; i < 3; i++)
    require_ok(cot_all_reduce(self->comm, buffer, buffer, 1 << 16, COT_S32, COT_SUM, streams[i / 2]));
  peek_await_own_call(self->comm, 1);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  free(buffer);
  job_raise(self, 0);
  require_ok(cot_promise_set_ready(promise));
  cot_promise_destroy(promise);
  for (int i = 0; i < 2; i++) {
    require_status(cot_stream_synchronize(streams[i]), COT_CANCELLED, "destroyed");
    cot_stream_destroy(streams[i]);
  }
}

static void destroying_cancels_what_is_queued_and_frees_its_buffers(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_destroyed_with_queue);
}

enum { CALLERS = 4, OPERATIONS = 100, MOST_WORDS = 12000, KINDS = 4 };

typedef struct {
  int64_t *src, *dst;
  size_t count;
  cot_event *event;
  atomic_int completions;
} operation_record;

// One thread, with a communicator and two streams of its own.
typedef struct {
  job_rank *self;
  uint64_t seed;  // the same on all ranks
  cot_comm *comm;
  int64_t *symmetric;  // a signal and a word for each operation
  cot_stream *streams[2];
  operation_record operations[OPERATIONS];
  pthread_t thread;
} caller;

static void count_completion(void *context, cot_status status, const char *message) {
  require((status == COT_OK) == (*message == '\0'));
  atomic_fetch_add(&((operation_record *)context)->completions, 1);
}

static cot_status dawdle(void *seed) {
  sleep_seconds((double)((uintptr_t)seed % 300) * 1e-6);
  return COT_OK;
}

static void queue_operation(caller *own, int index, cot_stream *stream) {
  operation_record *op = &own->operations[index];
  int size = own->self->size;
  int next = (own->self->rank + 1) % size;
  int previous = (own->self->rank + size - 1) % size;
  uint64_t *signal = (uint64_t *)&own->symmetric[2 * (size_t)index];
  switch (index % KINDS) {
    case 0:
      require_ok(cot_all_reduce(own->comm, op->src, op->dst, op->count, COT_S64, COT_MAX, stream));
      break;
    case 1:
      require_ok(cot_permute(own->comm, op->src, op->dst, op->count, COT_S64, previous, &next, 1, stream));
      break;
    case 2: {
      cot_transfer both[] = {{.direction = COT_SEND,
                              .dtype = COT_S64,
                              .src = op->src,
                              .count = op->count,
                              .peer = next,
                              .tag = index},
                             {.direction = COT_RECV,
                              .dtype = COT_S64,
                              .dst = op->dst,
                              .count = op->count,
                              .peer = previous,
                              .tag = index}};
      require_ok(cot_transfer_batch(own->comm, both, 2, stream, &op->event));
      return;
    }
    default:
      op->count = 1;
      require_ok(cot_put_signal(own->comm, op->src, signal + 1, 1, COT_S64, signal, COT_SIGNAL_ADD, 1, next,
                                stream));
      require_ok(cot_signal_wait(own->comm, signal, COT_EQ, 1, previous, stream));
      require_ok(cot_get(own->comm, signal + 1, op->dst, 1, COT_S64, own->self->rank, stream));
  }
  require_ok(cot_stream_record(stream, &op->event));
}

static void *run_caller(void *context) {
  caller *own = context;
  job_rank *self = own->self;
  uint64_t private_seed = own->seed * 31 + (uint64_t)self->rank;
  cot_promise *gate = NULL;
  own->streams[0] = job_held_stream(&gate);
  own->streams[1] = new_stream();
  for (int i = 0; i < OPERATIONS; i++) {
    operation_record *op = &own->operations[i];
    op->count = 1 + (random_below(&own->seed, MOST_WORDS) >> random_below(&own->seed, 10));
    op->src = calloc(2 * op->count, sizeof *op->src);
    require(op->src);
    op->dst = op->src + op->count;
    op->src[0] = op->src[op->count - 1] = 1000 * i + self->rank;
    cot_stream *stream = own->streams[i ? random_below(&private_seed, 2) : 0];
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (random_below(&private_seed, 4) == 0)
      require_ok(cot_stream_call(stream, dawdle, (void *)random_next(&private_seed)));
    queue_operation(own, i, stream);
    require_ok(cot_event_on_done(op->event, count_completion, op));
  }
  // Only now, with all of them in flight, may the first begin.
  require_ok(cot_promise_set_ready(gate));
  cot_promise_destroy(gate);

  const int *fatal = self->argument;
  for (int i = 0; i < OPERATIONS; i++) {
    operation_record *op = &own->operations[i];
    if (fatal && i == *fatal && self->rank == 1) raise(SIGKILL);
    cot_status status = cot_event_wait(op->event);
    require(status == COT_OK || (fatal && status == COT_PEER_LOST));
    int64_t wanted =
        1000 * i + (i % KINDS == 0 ? self->size - 1 : (self->rank + self->size - 1) % self->size);
    require(status != COT_OK || (op->dst[0] == wanted && op->dst[op->count - 1] == wanted));
    if (status != COT_OK) job_raise(self, 0);
    cot_event_release(op->event);
  }
  return NULL;
}

static void run_callers(job_rank *self) {
  caller *callers = calloc(CALLERS, sizeof *callers);
  require(callers);
  for (caller *each = callers; each < callers + CALLERS; each++) {
    each->self = self;
    each->seed = (uint64_t)(each - callers);
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &each->comm));
    require_ok(cot_alloc(each->comm, sizeof(int64_t) * 2 * OPERATIONS, (void **)&each->symmetric));
  }
  job_sync(self);
  for (caller *each = callers; each < callers + CALLERS; each++)
    require(pthread_create(&each->thread, NULL, run_caller, each) == 0);
  for (caller *each = callers; each < callers + CALLERS; each++) {
    pthread_join(each->thread, NULL);
    for (int i = 0; i < 2; i++) cot_stream_destroy(each->streams[i]);
    cot_comm_destroy(each->comm);
    cot_free(each->symmetric);
    for (int i = 0; i < OPERATIONS; i++) {
      require(atomic_load(&each->operations[i].completions) == 1);
      free(each->operations[i].src);
    }
  }
  free(callers);
}

static void a_hundred_operations_fly_on_each_of_four_communicators(void **state) {
  (void)state;
  job_run_placed((job){.size = 3, .threads = placed->hosts ? 2 : 3}, run_callers);
  job_run_placed((job){.size = 2}, run_callers);
}

static void each_event_completes_once_when_a_peer_is_killed_with_work_queued(void **state) {
  (void)state;
  int failed_events = 0;
  for (int fatal = 0; fatal < OPERATIONS; fatal += placed->hosts ? 60 : 30) {
    failed_events +=
        job_run_placed((job){.size = 3, .killable = true, .argument = &fatal}, run_callers)->flags[0];
  }
  assert_true(failed_events > 0);
}

// The first call is skipped while the failure cannot be seen yet, as when another thread is reporting one.
static void run_skipped_turn(job_rank *self) {
  atomic_bool *reporting = &peek_endpoint(self->comm)->group.reported;
  cot_promise *promise = NULL;
  cot_stream *streams[] = {job_held_stream(&promise), new_stream()};
  require_ok(cot_barrier(self->comm, streams[0]));
  require_ok(cot_barrier(self->comm, streams[1]));
  atomic_store(reporting, true);
  cot_promise_destroy(promise);
  require_status(cot_stream_synchronize(streams[0]), COT_CANCELLED, "promise");
  sleep_seconds(0.05);
  atomic_store(reporting, false);
  cot_comm_abort(self->comm);
  require_status(cot_stream_synchronize(streams[1]), COT_CANCELLED, "aborted");
  for (int i = 0; i < 2; i++) cot_stream_destroy(streams[i]);
}

static void a_call_that_does_not_run_gives_no_other_its_turn(void **state) {
  (void)state;
  job_run((job){.size = 1}, run_skipped_turn);
}

static void block_behind_held_stream(job_rank *self) {
  cot_promise *promise = NULL;
  cot_stream *stream = job_held_stream(&promise);
  require_ok(cot_barrier(self->comm, stream));
  job_sync(self);
  require_ok(cot_comm_set_timeout(self->comm, 0.2));
  require_status(cot_barrier(self->comm, NULL), COT_TIMEOUT, "timed out*behind 1 queued on a stream");
  require_status(cot_comm_status(self->comm), COT_TIMEOUT, "behind 1 queued");
  cot_promise_destroy(promise);
  cot_stream_destroy(stream);
}

static void a_blocking_call_behind_a_stream_that_is_stuck_on_all_ranks_times_out(void **state) {
  (void)state;
  job_run((job){.size = 2}, block_behind_held_stream);
}

static cot_event *queue_sum(job_rank *self, cot_stream *stream, int *value) {
  cot_event *done = NULL;
  *value = self->rank + 1;
  require_ok(cot_all_reduce(self->comm, value, value, 1, COT_S32, COT_SUM, stream));
  require_ok(cot_stream_record(stream, &done));
  return done;
}

// Waits at once for one sum after another, until the thread of every rank's stream naps.
static void make_streams_nap(job_rank *self, cot_stream *stream) {
  for (int napping = 0; !napping;) {
    napping = atomic_load(&stream->napping);
    require_ok(cot_all_reduce(self->comm, &napping, &napping, 1, COT_S32, COT_MIN, stream));
    require_ok(cot_stream_synchronize(stream));
    // A busy machine seldom lets both streams nap at the same moment.
    if (!napping) atomic_store(&stream->credit, 64);
  }
}

static _Thread_local bool is_rank;

static void note_who_runs_the_call(void *context) {
  job_rank *self = context;
  if (stream_running && is_rank) atomic_store(&self->board->values[0], 1);
}

static void wait_for_late_peer(job_rank *self) {
  cot_stream *stream = new_stream();
  is_rank = true;
  cot_on_long_wait(note_who_runs_the_call, self);
  // The stream's thread may come first now and then.
  for (int seen = 0, value = 0; !seen;) {
    make_streams_nap(self, stream);
    if (self->rank == 1) sleep_seconds(0.05);
    cot_event *done = queue_sum(self, stream, &value);
    require_ok(cot_event_finish(done));
    require(value == 3);
    cot_event_release(done);
    seen = (int)self->board->values[0];
    require_ok(cot_all_reduce(self->comm, &seen, &seen, 1, COT_S32, COT_MAX, NULL));
  }
  cot_on_long_wait(NULL, NULL);
  cot_stream_destroy(stream);
}

static void a_thread_that_waits_for_a_queued_collective_runs_it(void **state) {
  (void)state;
  job_run((job){.size = 2}, wait_for_late_peer);
}

static void destroy_communicator(void *context) {
  job_rank *self = context;
  cot_comm_destroy(self->comm);
  self->comm = NULL;
}

static void give_up_in_callback(job_rank *self) {
  cot_stream *stream = new_stream();
  make_streams_nap(self, stream);
  if (self->rank == 0) {
    int value = 0;
    cot_on_long_wait(destroy_communicator, self);
    cot_event *done = queue_sum(self, stream, &value);
    require_status(cot_event_wait(done), COT_CANCELLED, "");
    cot_on_long_wait(NULL, NULL);
    cot_event_release(done);
    job_raise(self, 0);
  }
  job_await(self, 0, 1);
  cot_stream_destroy(stream);
}

static void the_callback_of_a_plain_wait_may_destroy_the_communicator(void **state) {
  (void)state;
  job_run((job){.size = 2}, give_up_in_callback);
}

static cot_status require_stream_thread(void *context) {
  require(!is_rank);
  job_raise(context, 1);
  return COT_OK;
}

static void callback_on_stream_thread(void *context, cot_status status, const char *message) {
  (void)message;
  require(status == COT_OK);
  require_stream_thread(context);
}

// Rank 1 joins each sum only once rank 0 is past the calls that must not run it.
static void ask_in_other_ways(job_rank *self) {
  cot_stream *stream = new_stream();
  is_rank = true;
  for (int round = 1, value = 0; round <= 5; round++) {
    make_streams_nap(self, stream);
    if (self->rank == 1) job_await(self, 0, round);
    cot_event *done = queue_sum(self, stream, &value);
    if (self->rank == 0) {
      require(!cot_event_done(done) && !cot_event_wait_for(done, 0.001));
      require_ok(cot_event_on_done(done, callback_on_stream_thread, self));
      require_ok(cot_stream_call(stream, require_stream_thread, self));
      job_raise(self, 0);
    }
    require_ok(cot_stream_synchronize(stream));
    require(value == 3 && (self->rank == 1 || self->board->flags[1] == 2 * round));
    cot_event_release(done);
  }
  cot_stream_destroy(stream);
}

static void polls_timed_waits_and_callbacks_leave_the_work_to_the_stream(void **state) {
  (void)state;
  job_run((job){.size = 2}, ask_in_other_ways);
}

static void never_ask(job_rank *self) {
  cot_stream *stream = new_stream();
  for (int round = 1, value = 0; round <= 20; round++) {
    make_streams_nap(self, stream);
    cot_event *done = queue_sum(self, stream, &value);
    if (self->rank == 0) job_await(self, 0, round);
    require_ok(cot_event_wait(done));
    if (self->rank == 1) job_raise(self, 0);
    require(value == 3);
    cot_event_release(done);
  }
  cot_stream_destroy(stream);
}

static void a_collective_that_nobody_waits_for_still_runs(void **state) {
  (void)state;
  job_run((job){.size = 2}, never_ask);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(collectives_match_in_call_order_whatever_their_streams),
      cmocka_unit_test(a_failed_stream_fails_the_peers_that_wait_for_its_calls),
      cmocka_unit_test(destroying_cancels_what_is_queued_and_frees_its_buffers),
      cmocka_unit_test(a_hundred_operations_fly_on_each_of_four_communicators),
      cmocka_unit_test(each_event_completes_once_when_a_peer_is_killed_with_work_queued),
  };
  // These are about the front and its streams, whatever the backend.
  const struct CMUnitTest shm_only[] = {
      cmocka_unit_test(a_blocking_call_behind_a_stream_that_is_stuck_on_all_ranks_times_out),
      cmocka_unit_test(a_thread_that_waits_for_a_queued_collective_runs_it),
      cmocka_unit_test(the_callback_of_a_plain_wait_may_destroy_the_communicator),
      cmocka_unit_test(polls_timed_waits_and_callbacks_leave_the_work_to_the_stream),
      cmocka_unit_test(a_collective_that_nobody_waits_for_still_runs),
      cmocka_unit_test(a_call_that_does_not_run_gives_no_other_its_turn),
  };
  int failed = run_everywhere(tests, LENGTH_OF(tests), argc, argv);
  return failed + (argc > 2 ? 0 : cmocka_run_group_tests(shm_only, NULL, NULL));
}

// Put, get and signals: ordering, range checks, and waits that end.
#include <signal.h>
#include <stdlib.h>

#include "support/placements.h"

enum { WORDS = 3000 };

typedef struct {
  uint64_t signal;
  uint64_t data[WORDS];
} shared;

static shared *allocate(job_rank *self) {
  void *memory = NULL;
  require_ok(cot_alloc(self->comm, sizeof(shared), &memory));
  return memory;
}

static void run_relay(job_rank *self) {
  static _Thread_local uint64_t outgoing[WORDS];
  shared *own = allocate(self);
  int peer = 1 - self->rank;
  for (uint64_t trip = 1; trip <= 2000; trip++) {
    size_t count = 1 + trip * 7 % WORDS;
    if (trip % 2 == (uint64_t)self->rank) {
      outgoing[0] = outgoing[count - 1] = trip;
      require_ok(cot_put_signal(self->comm, outgoing, own->data, count, COT_U64, &own->signal, COT_SIGNAL_SET,
                                trip, peer, NULL));
    } else {
      require_ok(cot_signal_wait(self->comm, &own->signal, COT_EQ, trip, peer, NULL));
      require(own->data[0] == trip && own->data[count - 1] == trip);
    }
  }
  cot_free(own);
}

static void whoever_sees_the_signal_sees_the_data(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_relay);
  job_run_placed((job){.size = 2, .threads = 2}, run_relay);
}

static void run_counting(job_rank *self) {
  enum { EACH = 5000 };
  shared *own = allocate(self);
  for (int i = 0; i < EACH; i++) require_ok(cot_signal(self->comm, &own->signal, COT_SIGNAL_ADD, 2, 0, NULL));
  require_ok(cot_barrier(self->comm, NULL));
  require(own->signal == (self->rank == 0 ? 2 * EACH * (uint64_t)self->size : 0));
  cot_free(own);
}

static void additions_are_atomic(void **state) {
  (void)state;
  job_run_placed((job){.size = 4, .threads = 2}, run_counting);
}

static void run_comparisons(job_rank *self) {
  // Whether each comparison with 5 holds for a signal of 4, 5 and 2^63.
  static const char *const holds[] = {[COT_EQ] = "nyn", [COT_NE] = "yny", [COT_LT] = "ynn",
                                      [COT_LE] = "yyn", [COT_GT] = "nny", [COT_GE] = "nyy"};
  static const uint64_t signals[] = {4, 5, UINT64_C(1) << 63};
  for (size_t i = 0; i < LENGTH_OF(holds) * LENGTH_OF(signals); i++) {
    cot_comm *comm = NULL;
    uint64_t *signal = NULL;
    require_ok(cot_comm_create(&self->id, 1, 0, &self->options, &comm));
    require_ok(cot_alloc(comm, sizeof *signal, (void **)&signal));
    *signal = signals[i % 3];
    require_ok(cot_comm_set_timeout(comm, 0.002));
    cot_status wanted = holds[i / 3][i % 3] == 'y' ? COT_OK : COT_TIMEOUT;
    require_status(cot_signal_wait(comm, signal, (cot_comparison)(i / 3), 5, 0, NULL), wanted,
                   "signal_wait(* 5, now *) on rank 0");
    require(cot_comm_status(comm) == wanted);
    cot_free(signal);
    cot_comm_destroy(comm);
  }
}

static void each_comparison_holds_or_times_out(void **state) {
  (void)state;
  job_run_placed((job){.size = 1, .unjoined = true}, run_comparisons);
}

static void run_direct_address(job_rank *self) {
  shared *own = allocate(self);
  void *theirs = NULL;
  require_ok(cot_peer_address(self->comm, &own->data[9], 1 - self->rank, &theirs));
  *(uint64_t *)theirs = 100 + (uint64_t)self->rank;
  require_ok(cot_quiet(self->comm, NULL));
  require_ok(cot_barrier(self->comm, NULL));
  require(own->data[9] == 101 - (uint64_t)self->rank);
  if (self->rank == 1) {
    cot_free(own);
    cot_comm_destroy(self->comm);
    self->comm = NULL;
    job_raise(self, 0);
    return;
  }
  // What a rank left in its part is still there after it has gone.
  uint64_t value = 0;
  job_await(self, 0, 1);
  require_ok(cot_get(self->comm, &own->data[9], &value, 1, COT_U64, 1, NULL));
  require(value == 100);
  cot_free(own);
}

static void a_peer_s_part_can_be_addressed_and_outlives_it(void **state) {
  (void)state;
  job_run((job){.size = 2}, run_direct_address);
}

static void check_ranges(job_rank *self, shared *own, cot_stream *stream) {
  cot_comm *comm = self->comm;
  int peer = 1 - self->rank;
  uint64_t local[2] = {1, 1};
  void *theirs = NULL;
  require_ok(cot_peer_address(comm, own, peer, &theirs));
  require_status(cot_put(comm, local, &own->data[WORDS - 1], 2, COT_U64, peer, stream), COT_INVALID_ARGUMENT,
                 "dst is out of range: 16 bytes at offset 24000 of an allocation of 24008");
  require_status(cot_get(comm, own + 1, local, 1, COT_U8, peer, stream), COT_INVALID_ARGUMENT,
                 "src is out of range");
  require_status(cot_put(comm, own->data, local, 1, COT_U64, peer, stream), COT_INVALID_ARGUMENT,
                 "dst is not in memory from cot_alloc");
  require(theirs || placed->hosts);
  if (theirs)
    require_status(cot_put(comm, local, theirs, 1, COT_U64, peer, stream), COT_INVALID_ARGUMENT,
                   "not in this rank's own part");
  require_status(cot_put(comm, NULL, own, 1, COT_U64, peer, stream), COT_INVALID_ARGUMENT, "src is NULL");
  require_status(cot_put(comm, local, own, 1, COT_U64, 2, stream), COT_INVALID_ARGUMENT, "target is 2");
  require_status(cot_get(comm, own, local, SIZE_MAX, COT_U64, peer, stream), COT_INVALID_ARGUMENT,
                 "overflows");
  require_status(cot_put_signal(comm, local, own->data, 1, COT_U64, local, COT_SIGNAL_SET, 1, peer, stream),
                 COT_INVALID_ARGUMENT, "signal is not in memory");
  require_status(cot_signal(comm, NULL, COT_SIGNAL_SET, 1, peer, stream), COT_INVALID_ARGUMENT,
                 "signal is NULL");
  require_status(cot_signal(comm, &own->signal, (cot_signal_op)2, 1, peer, stream), COT_INVALID_ARGUMENT,
                 "op 2");
  require_status(cot_signal_wait(comm, local, COT_EQ, 1, peer, stream), COT_INVALID_ARGUMENT,
                 "signal is not in memory");
  require_status(cot_signal_wait(comm, &own->signal, (cot_comparison)6, 1, peer, stream),
                 COT_INVALID_ARGUMENT, "comparison 6");
  require_ok(cot_put(comm, NULL, NULL, 0, COT_U64, peer, stream));
  require_ok(cot_barrier(comm, NULL));
  for (int i = 0; i < WORDS; i++) require(own->data[i] == 0);
}

static void run_bad_ranges(job_rank *self) {
  shared *own = allocate(self);
  cot_stream *stream = NULL;
  cot_comm *child = NULL;
  uint64_t value = 0;
  require_ok(cot_stream_create(NULL, &stream));
  check_ranges(self, own, NULL);
  check_ranges(self, own, stream);
  require_ok(cot_stream_synchronize(stream));
  require_ok(cot_comm_split(self->comm, 0, -self->rank, NULL, &child));
  require_ok(cot_get(self->comm, own, &value, 1, COT_U64, 0, NULL));
  require_status(cot_get(child, own, &value, 1, COT_U64, 0, NULL), COT_INVALID_ARGUMENT,
                 "on this communicator");
  require_ok(cot_get(self->comm, own, &value, 1, COT_U64, 0, NULL));
  job_sync(self);
  cot_free(own);
  require_status(cot_get(self->comm, own, &value, 1, COT_U64, 0, NULL), COT_INVALID_ARGUMENT,
                 "src is not in");
  cot_comm_destroy(child);
  cot_stream_destroy(stream);
}

static void bad_ranges_are_refused_and_touch_nothing(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, run_bad_ranges);
  job_run_placed((job){.size = 2, .threads = 2}, run_bad_ranges);
}

static void run_dead_signaller(job_rank *self) {
  shared *own = allocate(self);
  if (self->rank == 1) {
    require_ok(cot_signal(self->comm, &own->signal, COT_SIGNAL_SET, 1, 0, NULL));
    raise(SIGKILL);
  }
  const int *source = self->argument;
  require_ok(cot_signal_wait(self->comm, &own->signal, COT_GE, 1, *source, NULL));
  require_status(cot_signal_wait(self->comm, &own->signal, COT_GE, 2, *source, NULL), COT_PEER_LOST,
                 "signal_wait(>= 2, now 1) on rank 0: rank 1*has died");
  require_status(cot_quiet(self->comm, NULL), COT_PEER_LOST, "rank 1");
  cot_free(own);
}

static void a_wait_notices_a_dead_peer_but_gets_its_last_signal(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .killable = true, .argument = &(int){1}}, run_dead_signaller);
  job_run_placed((job){.size = 2, .killable = true, .argument = &(int){COT_ANY_RANK}}, run_dead_signaller);
}

static void run_destroyed_wait(job_rank *self) {
  shared *own = allocate(self);
  cot_stream *stream = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  require_ok(cot_signal_wait(self->comm, &own->signal, COT_EQ, 1, 0, stream));
  sleep_seconds(0.01);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  cot_free(own);
  require_status(cot_stream_synchronize(stream), COT_CANCELLED, "destroyed");
  cot_stream_destroy(stream);
}

static void destroying_the_communicator_ends_a_queued_wait(void **state) {
  (void)state;
  job_run_placed((job){.size = 1}, run_destroyed_wait);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(whoever_sees_the_signal_sees_the_data),
      cmocka_unit_test(additions_are_atomic),
      cmocka_unit_test(each_comparison_holds_or_times_out),
      cmocka_unit_test(bad_ranges_are_refused_and_touch_nothing),
      cmocka_unit_test(a_wait_notices_a_dead_peer_but_gets_its_last_signal),
      cmocka_unit_test(destroying_the_communicator_ends_a_queued_wait),
  };
  const struct CMUnitTest shm_only[] = {cmocka_unit_test(a_peer_s_part_can_be_addressed_and_outlives_it)};
  int failed = run_everywhere(tests, LENGTH_OF(tests), argc, argv);
  return failed + (argc > 2 ? 0 : cmocka_run_group_tests(shm_only, NULL, NULL));
}

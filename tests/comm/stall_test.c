// Promise 3: ranks that are late or stopped: timeouts, aborts and cancellation tokens.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/conformance.h"
#include "support/peek.h"
#include "support/placements.h"

enum { READY, DONE, RESUMED };

// Long enough for ranks to make the same call on a busy machine, and to ask other hosts who is missing.
static const double PATIENCE = SANITIZED ? 1 : 0.6;

static void stop_if(job_rank *self, bool chosen) {
  job_sync(self);
  if (chosen) kill(getpid(), SIGSTOP);
}

static void resume(job_rank *self, int rank) { kill(atomic_load(&self->board->pids[rank]), SIGCONT); }

typedef struct {
  job_rank self;  // with a communicator for this operation alone
  operation op;
} attempt;

static void try_operation(job_rank *self) {
  operation op = ((attempt *)self)->op;
  bool from_root = op == OP_BROADCAST || op == OP_SCATTER;
  trial test = {
      .seed = op, .op = op, .dtype = COT_F32, .count = op % 2 ? 50000 : 3, .root = from_root ? 2 : 0};
  void *memory = NULL;
  cot_comm *child = NULL;
  cot_status status = op == OP_ALLOC   ? cot_alloc(self->comm, 1, &memory)
                      : op == OP_SPLIT ? cot_comm_split(self->comm, 0, 0, NULL, &child)
                                       : trial_run(&(trial_site){.comm = self->comm}, &test);
  int pid = atomic_load(&self->board->pids[2]);
  if (!placed->hosts) {
    require_status(status, COT_TIMEOUT,
                   formatted("timed out after 0.02 s: call 2, %s(*), is missing rank 2; rank 2 (pid %d) last "
                             "finished call 1, all_reduce(s32[1], sum)",
                             operation_name(op), pid));
    return;
  }
  // Between hosts, a call that needs nothing from rank 2 may finish.
  if (status != COT_OK && self->rank == 0)
    require_status(status, COT_TIMEOUT, formatted("call 2, %s(", operation_name(op)));
  require_status(status ? status : cot_barrier(self->comm, NULL), COT_TIMEOUT, "timed out after");
  // Rank 1 is named too if it is held up in another stage of the call.
  require(strstr(cot_last_error(), "missing rank 2") || strstr(cot_last_error(), "missing ranks 1, 2"));
  cot_failure why = {.struct_size = sizeof why};
  require_ok(cot_comm_failure(self->comm, &why));
  require(why.cause == COT_CAUSE_LATE && (why.rank == 2 || strstr(cot_last_error(), "missing ranks 1, 2")));
}

// All operations wait at once. Only rank 0 is impatient, and only once rank 1 has begun them all.
static void skip_each_operation(job_rank *self) {
  enum { COUNT = OP_SPLIT - OP_BARRIER + 1 };
  attempt attempts[COUNT];
  pthread_t threads[COUNT];
  for (int i = 0; i < COUNT; i++) {
    attempts[i] = (attempt){*self, (operation)(OP_BARRIER + i)};
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &attempts[i].self.comm));
    require_working(attempts[i].self.comm);
  }
  job_sync(self);
  if (self->rank == 0) job_await(self, READY, 1);
  if (self->rank == 2) job_await(self, DONE, 2);
  for (int i = 0; i < COUNT; i++) {
    cot_comm *comm = attempts[i].self.comm;
    while (self->rank == 0 && !placed->hosts && atomic_load(&peek_member(comm, 1)->step) < 2)
      sleep_seconds(0.001);
    if (self->rank == 0) require_ok(cot_comm_set_timeout(comm, placed->hosts ? PATIENCE : 0.02));
    threads[i] = job_start_helper(&attempts[i].self, try_operation);
    if (self->rank == 1) peek_await_own_call(comm, 2);
  }
  if (self->rank == 1) job_raise(self, READY);
  for (int i = 0; i < COUNT; i++) pthread_join(threads[i], NULL);
  job_meet(self, DONE, self->size);
  for (int i = 0; i < COUNT; i++) cot_comm_destroy(attempts[i].self.comm);
}

static void every_operation_times_out_naming_who_is_missing(void **state) {
  (void)state;
  job_run_placed((job){.size = 3}, skip_each_operation);
}

static double processor_seconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void be_late(job_rank *self) {
  require_ok(cot_barrier(self->comm, NULL));
  job_sync(self);
  require_ok(cot_comm_set_timeout(self->comm, PATIENCE));
  double before = processor_seconds();
  trial test = {.op = OP_ALL_REDUCE, .dtype = COT_F32, .count = 4};
  if (self->rank != 3)
    require_status(trial_run(&(trial_site){.comm = self->comm}, &test), COT_TIMEOUT,
                   "is missing rank 3*last finished call 1, barrier()");
  require(processor_seconds() - before < 0.2);
  job_meet(self, DONE, self->size);
}

static void waiting_ranks_sleep_and_name_who_is_late(void **state) {
  (void)state;
  job_run_placed((job){.size = 4}, be_late);
}

static void be_stopped(job_rank *self) {
  for (int i = 0; i < 3; i++) require_ok(cot_barrier(self->comm, NULL));
  stop_if(self, self->rank == 1);
  if (self->rank == 0) job_await_state(self, 1, 'T');
  require_ok(cot_comm_set_timeout(self->comm, placed->hosts ? 0.2 : 0.05));
  require_status(cot_barrier(self->comm, NULL), COT_TIMEOUT,
                 placed->hosts
                     ? "call 4, barrier(), is missing rank 1*stopped"
                     : "call 4, barrier(), is missing rank 1; rank 1 (pid *, stopped) last finished call 3, "
                       "barrier(), after #2 barrier(), #1 barrier()");
  if (self->rank == 0) resume(self, 1);
  require_ok(job_shrink(self));
  require_members(self->comm, 0, 1);
}

static void a_stopped_rank_is_called_stopped(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, be_stopped);
}

static void stay_stopped(job_rank *self) {
  enum { COUNT = SANITIZED ? 1 << 15 : 1 << 20 };
  static float values[COUNT];
  require_working(self->comm);
  stop_if(self, self->rank == 0);
  self->options.timeout = PATIENCE;
  if (self->rank == 0) {
    require_status(job_shrink(self), COT_EXCLUDED, "rank 0 came too late");
    job_raise(self, RESUMED);
    return;
  }
  job_await_state(self, 0, 'T');
  require_ok(cot_comm_set_timeout(self->comm, PATIENCE));
  require_status(cot_all_reduce(self->comm, values, values, COUNT, COT_F32, COT_SUM, NULL), COT_TIMEOUT,
                 "call 2, all_reduce*is missing rank 0*(pid*stopped");
  require_ok(job_shrink(self));
  require_members(self->comm, 1, 2, 3);
  job_meet(self, DONE, 3);
  // Only once: a second could cancel the stop with which the leak checker begins.
  if (self->rank == 1) resume(self, 0);
  job_await(self, RESUMED, 1);
}

static void a_rank_that_stays_stopped_is_left_out(void **state) {
  (void)state;
  job_run_placed((job){.size = 4}, stay_stopped);
}

static void announce_second_call(job_rank *self) {
  peek_await_own_call(self->comm, 2);
  job_raise(self, READY);
}

// The same happens to a job that is suspended from its terminal.
static void stop_with_the_peer(job_rank *self) {
  require_ok(cot_barrier(self->comm, NULL));
  pthread_t helper = self->rank == 0 ? job_start_helper(self, announce_second_call) : 0;
  if (self->rank == 0) {
    require_ok(cot_comm_set_timeout(self->comm, 1.5));
  } else {
    job_await(self, READY, 1);
    job_await_state(self, 0, 'S');
    kill(atomic_load(&self->board->pids[0]), SIGSTOP);
    sleep_seconds(1.6);
    resume(self, 0);
    sleep_seconds(0.03);
  }
  require_working(self->comm);
  if (self->rank == 0) pthread_join(helper, NULL);
}

static void time_spent_stopped_is_not_held_against_a_peer(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, stop_with_the_peer);
}

static void abort_in_mid_call(job_rank *self) {
  job_await_state(self, 2, 'T');
  peek_await_own_call(self->comm, 1);
  if (!placed->hosts) peek_await_call(self->comm, 0, 1);
  require_ok(cot_comm_status(self->comm));
  cot_comm_abort(self->comm);
  require_status(cot_comm_status(self->comm), COT_CANCELLED, "rank 1 aborted");
}

static void abort_beside_a_stopped_peer(job_rank *self) {
  cot_event *pending = NULL;
  require_ok(cot_recv(self->comm, NULL, 0, COT_U8, COT_ANY_RANK, 0, NULL, NULL, &pending));
  stop_if(self, self->rank == 2);
  pthread_t helper = self->rank == 1 ? job_start_helper(self, abort_in_mid_call) : 0;
  trial test = {.op = OP_ALL_REDUCE, .dtype = COT_F32, .count = 100000};
  require_status(trial_run(&(trial_site){.comm = self->comm}, &test), COT_CANCELLED,
                 "rank 1 aborted the communicator");
  require_status(cot_event_wait(pending), COT_CANCELLED, "rank 1 aborted");
  cot_event_release(pending);
  job_raise(self, DONE);
  if (self->rank == 1) {
    pthread_join(helper, NULL);
    job_await(self, DONE, 3);
    resume(self, 2);
  }
  require_ok(job_shrink(self));
  require_members(self->comm, 0, 1, 2, 3);
}

static void abort_from_another_thread_while_a_peer_is_stopped(void **state) {
  (void)state;
  job_run_placed((job){.size = 4}, abort_beside_a_stopped_peer);
}

static void abort_soon(job_rank *self) {
  sleep_seconds(1e-4 * (double)(atomic_load(&self->board->flags[DONE]) % 16));
  cot_comm_abort(self->comm);
}

// Each rank frees its input as soon as it has failed, while the others may be reading it in place.
static void abort_among_readers(job_rank *self) {
  enum { COUNT = 1 << 18 };
  for (int round = 0; round < 20; round++) {
    bool aborts = self->rank == round % self->size;
    pthread_t helper = aborts ? job_start_helper(self, abort_soon) : 0;
    for (cot_status status = COT_OK; status == COT_OK;) {
      char *src = malloc(COUNT);
      char *dst = malloc((size_t)self->size * COUNT);
      require(src && dst);
      memset(src, 1, COUNT);
      status = cot_all_gather(self->comm, src, dst, COUNT, COT_U8, NULL);
      explicit_bzero(src, COUNT);
      free(src);
      require(status == COT_CANCELLED || (status == COT_OK && !memchr(dst, 0, (size_t)self->size * COUNT)));
      free(dst);
    }
    if (aborts) pthread_join(helper, NULL);
    job_raise(self, DONE);
    require_ok(job_shrink(self));
  }
}

static void buffers_may_be_freed_after_an_abort(void **state) {
  (void)state;
  job_run_placed((job){.size = 3, .threads = placed->hosts ? 2 : 3}, abort_among_readers);
}

static void trigger_when_asleep(job_rank *self) {
  job_await_state(self, self->rank, 'S');
  cot_cancel_trigger(self->options.cancel);
}

static void cancel_each_wait(job_rank *self) {
  enum { COLLECTIVE, SPLIT, SHRINK, WAITS };
  for (int wait = 0; wait < WAITS; wait++) {
    require_ok(cot_cancel_create(&self->options.cancel));
    cot_comm *comm = NULL;
    cot_comm *child = NULL;
    require_ok(cot_comm_split(self->comm, 0, 0, wait == COLLECTIVE ? &self->options : NULL, &comm));
    require_ok(cot_barrier(self->comm, NULL));
    if (self->rank == 0) {
      require(!cot_cancel_triggered(self->options.cancel));
      pthread_t helper = job_start_helper(self, trigger_when_asleep);
      require_status(wait == COLLECTIVE ? cot_barrier(comm, NULL)
                     : wait == SPLIT    ? cot_comm_split(comm, 0, 0, &self->options, &child)
                                        : cot_comm_shrink(comm, &self->options, &child),
                     COT_CANCELLED, "token");
      pthread_join(helper, NULL);
      require(cot_cancel_triggered(self->options.cancel) && !child);
    }
    cot_cancel_release(self->options.cancel);
    require_ok(cot_barrier(self->comm, NULL));
    require_status(cot_comm_status(comm), COT_CANCELLED, "rank 0");
    // A rank that has given up on a shrink is not waited for.
    if (self->rank == 1 || wait != SHRINK) require_ok(cot_comm_shrink(comm, NULL, &child));
    require(!child || cot_comm_size(child) == (wait == SHRINK ? 1 : 2));
    require_ok(cot_barrier(self->comm, NULL));
    cot_comm_destroy(child);
    cot_comm_destroy(comm);
  }
}

static void a_token_interrupts_calls_splits_and_shrinks(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, cancel_each_wait);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_operation_times_out_naming_who_is_missing),
      cmocka_unit_test(waiting_ranks_sleep_and_name_who_is_late),
      cmocka_unit_test(a_stopped_rank_is_called_stopped),
      cmocka_unit_test(a_rank_that_stays_stopped_is_left_out),
      cmocka_unit_test(time_spent_stopped_is_not_held_against_a_peer),
      cmocka_unit_test(abort_from_another_thread_while_a_peer_is_stopped),
      cmocka_unit_test(buffers_may_be_freed_after_an_abort),
      cmocka_unit_test(a_token_interrupts_calls_splits_and_shrinks),
  };
  return run_everywhere(tests, LENGTH_OF(tests), argc, argv);
}

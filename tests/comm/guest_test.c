// Promise 5, living in somebody else's process: signals, forks, long runs, and what is left afterwards.
#include <dlfcn.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/exercise.h"
#include "support/peek.h"
#include "support/placements.h"
#include "support/sandbox.h"

enum { READY, DONE, CHECKED, NOTICED };

static atomic_int ticks;

static void tick(int number) {
  (void)number;
  atomic_fetch_add(&ticks, 1);
}

static void run_under_a_timer(job_rank *self) {
  require(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
  require(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
  sleep_seconds(0.02 * self->rank);
  require_ok(job_join(self));
  void *memory = NULL;
  require_ok(cot_alloc(self->comm, 16 << 20, &memory));
  cot_free(memory);
  sleep_seconds(0.02 * self->rank);
  exercise(self->comm, 1, 40);
  job_sync(self);
  require_ok(job_shrink(self));
  require_members(self->comm, 0, 1, 2);

  // Signals must not keep restarting the timeout either.
  job_sync(self);
  require_ok(cot_comm_set_timeout(self->comm, 0.05));
  if (self->rank == 0)
    require_status(cot_barrier(self->comm, NULL), COT_TIMEOUT,
                   placed->hosts ? "is missing rank" : "is missing ranks 1, 2");
  job_sync(self);
  require(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0 && atomic_load(&ticks) > 0);
}

static void a_timer_signal_every_millisecond(void **state) {
  (void)state;
  job_run_placed((job){.size = 3, .unjoined = true}, run_under_a_timer);
}

// Those that UCX would patch.
static const char *const functions[] = {"mmap", "munmap", "mremap", "madvise", "brk", "shmat"};

typedef struct {
  void (*handlers[NSIG])(int);
  bool blocked[NSIG];
  struct rlimit limits[RLIM_NLIMITS];
  cpu_set_t cpus;
  char code[LENGTH_OF(functions)][16];
} process_settings;

static void read_settings(process_settings *out) {
  memset(out, 0, sizeof *out);
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    out->handlers[number] = action.sa_handler;
    out->blocked[number] = sigismember(&mask, number) == 1;
  }
  for (int limit = 0; limit < RLIM_NLIMITS; limit++) getrlimit(limit, &out->limits[limit]);
  sched_getaffinity(0, sizeof out->cpus, &out->cpus);
  void *c_library = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  for (size_t i = 0; i < LENGTH_OF(functions); i++)
    memcpy(out->code[i], dlsym(c_library, functions[i]), sizeof out->code[i]);
}

static void compare_settings(job_rank *self) {
  process_settings before;
  process_settings after;
  read_settings(&before);
  require_ok(job_join(self));
  exercise(self->comm, 2, 10);
  read_settings(&after);
  require(memcmp((char *)&before, (char *)&after, sizeof before) == 0);
  // This module is the one that widens ptrace rights.
  require(!dlopen("libuct_cma.so.0", RTLD_NOW | RTLD_NOLOAD));
  const char *used = cot_comm_backend(self->comm), *asked = getenv("COTERIE_TRANSPORT");
  bool on_ucx =
      strcmp(used, "ucx") == 0 || (strcmp(used, "tiered") == 0 && asked && strcmp(asked, "ucx") == 0);
  require(!dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD) == !on_ucx);
}

static void the_process_keeps_its_settings_and_loads_ucx_only_to_use_it(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .unjoined = true}, compare_settings);
  // A job that is given an address, and turns out to be on one host.
  if (!placed->hosts) job_run((job){.size = 2, .hosts = "a", .unjoined = true}, compare_settings);
}

static void require_refusals(cot_comm *comm, cot_stream *stream) {
  static const char words[] = "belongs to the parent process";
  void *memory = NULL;
  cot_comm *child = NULL;
  require_status(cot_barrier(comm, NULL), COT_INVALID_ARGUMENT, words);
  require_status(cot_barrier(comm, stream), COT_INVALID_ARGUMENT, words);
  require_status(cot_alloc(comm, 1, &memory), COT_INVALID_ARGUMENT, words);
  require_status(cot_comm_split(comm, 0, 0, NULL, &child), COT_INVALID_ARGUMENT, words);
  require_status(cot_comm_shrink(comm, NULL, &child), COT_INVALID_ARGUMENT, words);
  require_status(cot_comm_status(comm), COT_INVALID_ARGUMENT, words);
}

static void fork_with_work_in_flight(job_rank *self) {
  enum { COUNT = 100000 };
  require_ok(cot_cancel_create(&self->options.cancel));
  require_ok(job_join(self));
  int32_t *values = NULL;
  cot_stream *stream = NULL;
  require_ok(cot_alloc(self->comm, COUNT * sizeof *values, (void **)&values));
  require_ok(cot_stream_create(NULL, &stream));
  values[COUNT - 1] = self->rank + 1;
  if (self->rank == 1) job_await(self, DONE, 1);
  for (int i = 0; i < 2; i++)
    require_ok(cot_all_reduce(self->comm, values, values, COUNT, COT_S32, COT_SUM, stream));
  if (self->rank == 0) {
    peek_await_own_call(self->comm, 2);
    pid_t child = job_fork();
    if (child == 0) {
      require_refusals(self->comm, stream);
      cot_comm_abort(self->comm);
      cot_cancel_trigger(self->options.cancel);
      cot_free(values);
      cot_comm_destroy(self->comm);
      _exit(0);
    }
    job_reap(child);
    job_raise(self, DONE);
  }
  require_ok(cot_stream_synchronize(stream));
  require(values[COUNT - 1] == 6);
  require_working(self->comm);
  cot_stream_destroy(stream);
  cot_free(values);
  cot_cancel_release(self->options.cancel);
}

static void a_forked_child_gets_errors_and_does_no_harm(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .unjoined = true}, fork_with_work_in_flight);
}

// A listener of the program's own, and both ends of a connection to it.
static void open_own_sockets(int out[3]) {
  struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  for (int i = 0; i < 2; i++) out[i] = socket(AF_INET, SOCK_STREAM, 0);
  require(bind(out[0], (struct sockaddr *)&name, sizeof name) == 0 && listen(out[0], 1) == 0);
  require(getsockname(out[0], (struct sockaddr *)&name, &(socklen_t){sizeof name}) == 0);
  require(connect(out[1], (struct sockaddr *)&name, sizeof name) == 0);
  out[2] = accept(out[0], NULL, NULL);
}

static pid_t start_child(job_rank *self, const int sockets[3]) {
  pid_t child = 0;
  if (self->argument) {
    require(posix_spawnp(&child, "sleep", NULL, NULL, (char *[]){"sleep", "20", NULL}, environ) == 0);
    job_raise(self, DONE);
    return child;
  }
  if ((child = fork()) != 0) {
    job_await(self, CHECKED, 1);
    return child;
  }
  alarm(120);
  for (int i = 0; i < 3; i++)
    require(getsockopt(sockets[i], SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}) == 0);
  job_raise(self, CHECKED);
  job_await(self, NOTICED, self->size - 1);
  require_refusals(self->comm, NULL);
  job_raise(self, DONE);
  for (;;) pause();
}

// Of 8 ranks on several hosts, some have called rank 0, some have been called by it, and others have yet to
// connect to it.
static void leave_an_orphan(job_rank *self) {
  int sockets[3];
  open_own_sockets(sockets);
  self->options.timeout = 10;
  require_ok(job_join(self));
  job_sync(self);
  if (self->rank == 0) {
    atomic_store(&self->board->values[0], start_child(self, sockets));
    job_raise(self, READY);
    job_die();
  }
  job_await(self, READY, 1);
  int64_t start = clock_nanoseconds();
  require_status(self->size == 2 && !self->argument
                     ? cot_barrier(self->comm, NULL)
                     : cot_recv(self->comm, NULL, 0, COT_U8, 0, 0, NULL, NULL, NULL),
                 COT_PEER_LOST, "rank 0 (pid *) has died");
  require(clock_nanoseconds() - start < INT64_C(1000000000) * (SANITIZED ? 5 : 1));
  job_raise(self, NOTICED);
  if (self->rank != 1) return;
  job_await(self, NOTICED, self->size - 1);
  job_await(self, DONE, 1);
  require(kill((pid_t)atomic_load(&self->board->values[0]), SIGKILL) == 0);
}

static void a_child_does_not_mask_its_parents_death(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .unjoined = true, .killable = true}, leave_an_orphan);
  job_run_placed((job){.size = 8, .unjoined = true, .killable = true}, leave_an_orphan);
  job_run_placed((job){.size = 2, .unjoined = true, .killable = true, .argument = "spawn"}, leave_an_orphan);
}

static void require_no_collective(void *context, cot_status status, const char *message) {
  (void)message;
  require(status == COT_OK && gettid() != getpid());
  job_raise(context, DONE);
}

// A callback may destroy the communicator or wait for a collective, so none may run inside one.
static void receive_during_barriers(job_rank *self) {
  enum { MESSAGES = 50 };
  for (int i = 0; i < MESSAGES && self->rank == 0; i++) {
    cot_event *event = NULL;
    require_ok(cot_recv(self->comm, NULL, 0, COT_U8, 1, 0, NULL, NULL, &event));
    require_ok(cot_event_on_done(event, require_no_collective, self));
    cot_event_release(event);
  }
  for (int i = 0; i <= MESSAGES; i++) {
    if (i && self->rank == 1) require_ok(cot_send(self->comm, NULL, 0, COT_U8, 0, 0, NULL, NULL));
    require_ok(cot_barrier(self->comm, NULL));
  }
  job_await(self, DONE, MESSAGES);
}

static void collectives_run_no_callbacks(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, receive_during_barriers);
}

static void jump_ahead(job_rank *self, uint64_t by) {
  shm_endpoint *shm = peek_endpoint(self->comm);
  self->comm->calls += by;
  self->comm->queued += by;
  atomic_fetch_add(&self->comm->dequeued, by);
  shm->step += by;
  atomic_fetch_add(&shm->group.self->pulse, by);
  atomic_fetch_add(&shm->group.self->stepped.word, (uint32_t)by);
}

static void cross_boundaries(job_rank *self) {
  for (int bits = 31; bits <= 32; bits++) {
    cot_comm *parent = self->comm;
    require_ok(cot_comm_split(parent, 0, 0, NULL, &self->comm));
    cot_comm_destroy(parent);
    jump_ahead(self, (UINT64_C(1) << bits) - 8);
    exercise(self->comm, (uint64_t)bits, 40);
    require(self->comm->calls >> bits && self->comm->queued >> bits);
  }
  // Call numbers that agree only in their low half.
  if (self->rank == 1) self->comm->calls += UINT64_C(1) << 32;
  require_status(cot_barrier(self->comm, NULL), COT_MISMATCH, "call 42949673");
}

static void sequence_numbers_cross_32_bits(void **state) {
  (void)state;
  job_run((job){.size = 3}, cross_boundaries);
}

static void make_and_destroy(job_rank *self, int number) {
  cot_clique_id id;
  cot_comm *comm = NULL;
  if (number % 2) {
    require_ok(cot_comm_split(self->comm, 0, -self->rank, NULL, &comm));
  } else {
    require_ok(cot_clique_id_create(&id));
    require_ok(cot_broadcast(self->comm, &id, &id, sizeof id, COT_U8, 0, NULL));
    require_ok(cot_comm_create(&id, self->size, self->rank, &self->options, &comm));
  }
  void *memory = NULL;
  cot_comm *shrunk = NULL;
  if (number % 5 == 0) require_ok(cot_alloc(comm, 100, &memory));
  require_working(comm);
  if (number % 25 == 0) job_sync(self);
  if (number % 25 == 0) require_ok(cot_comm_shrink(comm, NULL, &shrunk));
  cot_comm_destroy(comm);
  cot_comm_destroy(shrunk);
  cot_free(memory);
}

static void compare_holdings(job_rank *self) {
  for (int number = 0; number < 10; number++) make_and_destroy(self, number);
  census before = census_take();
  for (int number = 0; number < (placed->hosts ? 30 : SANITIZED ? 100 : 1000); number++)
    make_and_destroy(self, number);
  if (placed->hosts) {
    // The network's pool of packets follows the traffic, so only descriptors, threads and shared memory
    // count.
    before.heap_bytes = SIZE_MAX / 2;
    before.mappings = INT_MAX;
  }
  census_require(before);
  job_sync(self);
}

static void destroyed_communicators_leave_nothing(void **state) {
  (void)state;
  job_run_placed((job){.size = 2}, compare_holdings);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_timer_signal_every_millisecond),
      cmocka_unit_test(the_process_keeps_its_settings_and_loads_ucx_only_to_use_it),
      cmocka_unit_test(a_forked_child_gets_errors_and_does_no_harm),
      cmocka_unit_test(a_child_does_not_mask_its_parents_death),
      cmocka_unit_test(collectives_run_no_callbacks),
      cmocka_unit_test(destroyed_communicators_leave_nothing),
  };
  const struct CMUnitTest shm_only[] = {cmocka_unit_test(sequence_numbers_cross_32_bits)};
  int failed = run_everywhere(tests, LENGTH_OF(tests), argc, argv);
  return failed + (argc > 2 ? 0 : cmocka_run_group_tests(shm_only, NULL, NULL));
}

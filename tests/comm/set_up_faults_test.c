// One rank meets a fault at each allocation and system call of create, split, alloc and shrink in turn: the
// call fails, or the rank is killed there. The linker routes the library's calls through the wrappers below.
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/text.h"
#include "support/sandbox.h"

enum { RANKS = 3, VICTIM = 1, BYSTANDER = 2 };
enum { ARMED, BOUND, VICTIM_OVER, STRUCK, RETURNED, CHECKED, WARM /* one for each rank */ };

typedef enum { CREATE, SPLIT, ALLOC, SHRINK } stage;

typedef struct {
  stage during;
  int server;
  bool kill;
  int point;  // counts the victim's calls from 1
} fault;

// Set only on the thread under test, and only during the call under test.
static _Thread_local job_rank *watched;
static _Thread_local int calls_seen;

static bool strikes(const char *function, int error) {
  const fault *plan = watched ? watched->argument : NULL;
  if (!plan || watched->rank != VICTIM) return false;
  // Reading /proc and /sys takes most of the calls, and nothing that peers can see changes between those.
  if ((plan->kill || SANITIZED) && (strcmp(function, "open") == 0 || strcmp(function, "read") == 0))
    return false;
  if (++calls_seen != plan->point) return false;
  memcpy(watched->board->notes, function, strlen(function) + 1);
  job_raise(watched, STRUCK);
  if (plan->kill) {
    job_raise(watched, VICTIM_OVER);
    job_die();
  }
  errno = error;
  return true;
}

// The build finds the names that it must wrap in this file.
#define WRAP(name, type, failed, error, parameters, arguments) \
  type __real_##name parameters;                               \
  type __wrap_##name parameters;                               \
  type __wrap_##name parameters { return strikes(#name, error) ? (failed) : __real_##name arguments; }

// clang-format off
WRAP(malloc, void *, NULL, ENOMEM, (size_t a), (a))
WRAP(calloc, void *, NULL, ENOMEM, (size_t a, size_t b), (a, b))
WRAP(aligned_alloc, void *, NULL, ENOMEM, (size_t a, size_t b), (a, b))
WRAP(tsearch, void *, NULL, ENOMEM, (void *a, void *b, void *c), (a, b, c))
WRAP(pthread_create, int, EAGAIN, EAGAIN, (void *a, void *b, void *c, void *d), (a, b, c, d))
WRAP(pthread_setname_np, int, ENOENT, ENOENT, (pthread_t a, void *b), (a, b))
WRAP(getentropy, int, -1, ENOSYS, (void *a, size_t b), (a, b))
WRAP(memfd_create, int, -1, ENFILE, (void *a, unsigned b), (a, b))
WRAP(fcntl, int, -1, EINVAL, (int a, int b, long c), (a, b, c))
WRAP(getrlimit, int, -1, EPERM, (int a, void *b), (a, b))
WRAP(fallocate, int, -1, ENOSPC, (int a, int b, off_t c, off_t d), (a, b, c, d))
WRAP(mmap, void *, (void *)-1, ENOMEM, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
WRAP(madvise, int, -1, EINVAL, (void *a, size_t b, int c), (a, b, c))
WRAP(open, int, -1, EMFILE, (void *a, int b, mode_t c), (a, b, c))
WRAP(read, ssize_t, -1, EIO, (int a, void *b, size_t c), (a, b, c))
WRAP(readlink, ssize_t, -1, EACCES, (void *a, void *b, size_t c), (a, b, c))
WRAP(stat, int, -1, EACCES, (void *a, void *b), (a, b))
WRAP(sched_getaffinity, int, -1, EINVAL, (pid_t a, size_t b, void *c), (a, b, c))
WRAP(socket, int, -1, EMFILE, (int a, int b, int c), (a, b, c))
WRAP(listen, int, -1, EACCES, (int a, int b), (a, b))
WRAP(connect, int, -1, EACCES, (int a, void *b, socklen_t c), (a, b, c))
WRAP(accept4, int, -1, ENOBUFS, (int a, void *b, void *c, int d), (a, b, c, d))
WRAP(getsockopt, int, -1, ENOBUFS, (int a, int b, int c, void *d, void *e), (a, b, c, d, e))
WRAP(sendmsg, ssize_t, -1, ENOBUFS, (int a, void *b, int c), (a, b, c))
WRAP(recvmsg, ssize_t, -1, ENOMEM, (int a, void *b, int c), (a, b, c))
WRAP(poll, int, -1, ENOMEM, (void *a, nfds_t b, int c), (a, b, c))
// clang-format on

static bool raised(const job_rank *self, int flag) { return atomic_load(&self->board->flags[flag]) > 0; }

// This one also decides who serves the meeting.
int __real_bind(int socket, const void *address, socklen_t length);
int __wrap_bind(int socket, const void *address, socklen_t length);
int __wrap_bind(int socket, const void *address, socklen_t length) {
  if (!watched) return __real_bind(socket, address, length);
  const fault *plan = watched->argument;
  bool first = watched->rank == plan->server || plan->during == ALLOC;
  while (!first && !raised(watched, BOUND) && !raised(watched, VICTIM_OVER)) sleep_seconds(0.0002);
  int result = strikes("bind", EACCES) ? -1 : __real_bind(socket, address, length);
  if (result == 0) job_raise(watched, BOUND);
  return result;
}

// Ranks that have not met the victim have no way to hear of it. This saves waiting for their timeout.
static void cancel_after_the_victim(job_rank *self) {
  while (!raised(self, VICTIM_OVER)) sleep_seconds(0.0005);
  const fault *plan = self->argument;
  if (atomic_load(&self->board->values[VICTIM]) != COT_OK || (plan->kill && raised(self, STRUCK)))
    cot_cancel_trigger(self->options.cancel);
}

static cot_status attempt(job_rank *self, cot_comm *parent, cot_comm **comm, void **memory) {
  const fault *plan = self->argument;
  watched = self;
  cot_status status =
      plan->during == CREATE  ? cot_comm_create(&self->id, RANKS, self->rank, &self->options, comm)
      : plan->during == SPLIT ? cot_comm_split(parent, 0, (self->rank + 2) % RANKS, &self->options, comm)
      : plan->during == ALLOC ? cot_alloc(parent, 1 << 19, memory)
                              : cot_comm_shrink(parent, &self->options, comm);
  watched = NULL;
  atomic_store(&self->board->values[self->rank], status);
  if (self->rank == VICTIM) job_raise(self, VICTIM_OVER);
  return status;
}

static void judge_a_failed_call(job_rank *self, cot_status status, cot_comm *comm, cot_comm *parent) {
  const fault *plan = self->argument;
  cot_status victims = (cot_status)atomic_load(&self->board->values[VICTIM]);
  if (self->rank == VICTIM && status != COT_OK) {
    require(status == COT_OUT_OF_MEMORY || status == COT_SYSTEM_ERROR);
    require(strstr(cot_last_error(), "cannot ") || strstr(cot_last_error(), "no memory"));
  }
  if (plan->during == SHRINK && self->rank != VICTIM && victims != COT_OK) {
    require_ok(status);
    require_members(comm, 0, 2);
    return;
  }
  require((status == COT_OK) == (victims == COT_OK) && status != COT_TIMEOUT);
  if (plan->during == ALLOC) require_working(parent);
  // A fault just after the group has formed fails it at once.
  if (comm && cot_comm_status(comm) == COT_OK) require_working(comm);
  if (comm) require(cot_comm_size(comm) == RANKS);
}

static void judge_a_death(job_rank *self, cot_status status, cot_comm *comm, cot_comm *parent) {
  const fault *plan = self->argument;
  if (plan->during == SHRINK) require_ok(status);
  if (plan->during == SHRINK && cot_comm_size(comm) == 2) {
    require_members(comm, 0, 2);
  } else if (status == COT_OK) {
    require_status(cot_barrier(comm ? comm : parent, NULL), COT_PEER_LOST, "died");
  } else if (status != COT_CANCELLED || plan->during != CREATE) {
    require_status(status, COT_PEER_LOST, "rank 1 *died");
  }
}

static void await_warm_up(job_rank *self) { job_await(self, WARM + self->rank, 1); }

static void meet_a_fault(job_rank *self) {
  const fault *plan = self->argument;
  // The C library keeps the stacks of finished threads, so first start as many as there will be.
  pthread_t spare = job_start_helper(self, await_warm_up);
  cot_comm *alone = NULL;
  require_ok(cot_comm_create(&self->id, 1, 0, NULL, &alone));
  job_raise(self, WARM + self->rank);
  cot_comm_destroy(alone);
  pthread_join(spare, NULL);
  census before = census_take();

  cot_comm *parent = NULL;
  if (plan->during != CREATE)
    require_ok(cot_comm_create(&self->id, RANKS, self->rank, &self->options, &parent));
  // Staging is committed by the first call that needs it, and an error there is the group's.
  if (plan->during == ALLOC) require_ok(cot_alloc(parent, 0, &(void *){NULL}));
  bool helped = plan->during == CREATE && self->rank != VICTIM;
  if (helped) require_ok(cot_cancel_create(&self->options.cancel));
  pthread_t helper = helped ? job_start_helper(self, cancel_after_the_victim) : 0;
  job_raise(self, ARMED);
  job_await(self, ARMED, RANKS);

  cot_comm *comm = NULL;
  void *memory = NULL;
  cot_status status = attempt(self, parent, &comm, &memory);
  require((status == COT_OK) == (comm || memory));
  job_raise(self, RETURNED);
  job_await(self, VICTIM_OVER, 1);
  bool died = plan->kill && raised(self, STRUCK);
  job_await(self, RETURNED, RANKS - died);
  bool cancelled = helped && died && status == COT_OK;
  if (helped) pthread_join(helper, NULL);
  if (!cancelled) (died ? judge_a_death : judge_a_failed_call)(self, status, comm, parent);

  job_raise(self, CHECKED);
  job_await(self, CHECKED, RANKS - died);
  cot_free(memory);
  cot_comm_destroy(comm);
  cot_comm_destroy(parent);
  cot_cancel_release(self->options.cancel);
  before.mappings += helped ? 2 : 0;  // the helper's own heap
  census_require(before);
}

static void sweep(stage during, bool kill, int stride, text *struck) {
  for (int server = VICTIM; server <= (during == ALLOC ? VICTIM : BYSTANDER); server++) {
    fault plan = {during, server, kill, 1};
    for (;; plan.point += stride) {
      const job_board *board =
          job_run((job){.size = RANKS, .unjoined = true, .killable = kill, .timeout = 20, .argument = &plan},
                  meet_a_fault);
      if (!atomic_load(&board->flags[STRUCK])) break;
      if (!strstr(struck->chars, board->notes)) text_append(struck, "%s ", board->notes);
    }
  }
}

// How often a rank polls differs from run to run, so one sweep may step over a call.
static void at_every_point(stage during, bool kill, const char *expected) {
  enum { MOST_SWEEPS = 12 };
  text struck = {0};
  int stride = kill && SANITIZED ? 4 : 1;
  for (int sweeps = 0; sweeps < (stride == 1 ? MOST_SWEEPS : 1) && !strstr(struck.chars, expected); sweeps++)
    sweep(during, kill, stride, &struck);
  if (stride == 1 && !strstr(struck.chars, expected))
    fail_msg("%s was never reached, only %s", expected, struck.chars);
}

static void each_call_fails(void **state) {
  (void)state;
  at_every_point(CREATE, false, "connect");
  at_every_point(SPLIT, false, "accept4");
  at_every_point(ALLOC, false, "tsearch");
  at_every_point(SHRINK, false, "memfd_create");
}

static void the_rank_is_killed_at_each_call(void **state) {
  (void)state;
  at_every_point(CREATE, true, "accept4");
  at_every_point(SPLIT, true, "connect");
  at_every_point(ALLOC, true, "fallocate");
  at_every_point(SHRINK, true, "sendmsg");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_call_fails),
                                     cmocka_unit_test(the_rank_is_killed_at_each_call)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Runs a function on several ranks, in child processes, under a time limit.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "support/test.h"

enum { JOB_MOST_RANKS = 300, JOB_FLAGS = 16 };

// Memory that all ranks and the test share. It starts as zeros.
typedef struct {
  atomic_bool failed;  // a rank has called job_fail, whatever has killed it since
  atomic_int pids[JOB_MOST_RANKS];
  atomic_int flags[JOB_FLAGS];
  atomic_int arrivals;  // at job_sync
  _Atomic int64_t values[JOB_MOST_RANKS];
  _Alignas(max_align_t) char notes[1 << 16];
} job_board;

typedef struct {
  int rank;
  int size;
  cot_clique_id id;
  cot_comm_options options;  // with the job's timeout
  cot_comm *comm;            // destroyed for the rank, which may replace it or set it to NULL
  const void *argument;
  job_board *board;
} job_rank;

typedef struct {
  int size;
  int threads;     // ranks in each process; default 1
  double timeout;  // the communicator's; default 60
  bool unjoined;   // the ranks make their own communicators
  bool killable;   // a process that ends by SIGKILL has not failed
  // Optional: pretend hosts, which meet on the loopback interface.
  // It has a letter for each process, and repeats.
  const char *hosts;
  const char *backend;
  const char *transport;  // optional: the ranks' COTERIE_TRANSPORT
  const void *argument;
  // Optional. Runs in the test's own process while the ranks do, and returns NULL or what went wrong.
  const char *(*meddle)(job_board *board, const void *argument);
} job;

// Fails the test unless every process ends well in time. The board lasts until the next job.
job_board *job_run(job plan, void (*body)(job_rank *self));

// An address on the loopback interface that is kept free until the next call.
const char *job_free_address(void);

// These are for a rank, where cmocka's assertions cannot be used.
_Noreturn void job_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
void job_require_status(cot_status got, cot_status wanted, const char *words, const char *call,
                        const char *file, int line);

#define require(condition) ((condition) ? (void)0 : job_fail(__FILE__, __LINE__, "%s is false", #condition))
// `call` returns `status`, and unless that is COT_OK its message matches `words`, in which * is anything.
#define require_status(call, status, words) job_require_status(call, status, words, #call, __FILE__, __LINE__)
#define require_ok(call) require_status(call, COT_OK, "")

// Waits, without using the library, until `flag` has been raised that many times.
void job_await(job_rank *self, int flag, int times);
static inline void job_raise(job_rank *self, int flag) { atomic_fetch_add(&self->board->flags[flag], 1); }

// Raises the flag, and then waits as `job_await` does.
static inline void job_meet(job_rank *self, int flag, int times) {
  job_raise(self, flag);
  job_await(self, flag, times);
}

// A barrier of all the job's ranks that does not use the library. Between hosts, what one rank does next
// could otherwise fail a call that another is still finishing.
void job_sync(job_rank *self);

// Waits until that rank is asleep in a system call, or is stopped: the letter is that of /proc/PID/stat.
void job_await_state(job_rank *self, int rank, char state);

// Joins the job's group, for a job that is `unjoined`.
static inline cot_status job_join(job_rank *self) {
  return cot_comm_create(&self->id, self->size, self->rank, &self->options, &self->comm);
}

// Ends this process by SIGKILL.
_Noreturn void job_die(void);

// Runs `body` on a thread of its own, which the caller joins.
pthread_t job_start_helper(job_rank *self, void (*body)(job_rank *self));

// Forks a child that dies with this thread, and ends with _exit.
pid_t job_fork(void);

// Requires that the child ends well.
void job_reap(pid_t child);

// A stream that does nothing until the promise is set or dropped.
cot_stream *job_held_stream(cot_promise **promise);

// Requires that an all-reduce over `comm` works.
void require_working(cot_comm *comm);

// Requires that `comm` works and has these ranks of its parent, in this order.
void job_require_members(cot_comm *comm, const int *parent_ranks, size_t count);
#define require_members(comm, ...) \
  job_require_members(comm, (const int[]){__VA_ARGS__}, LENGTH_OF(((const int[]){__VA_ARGS__})))

// Replaces the rank's communicator with the one that shrinking it gives, or with NULL.
cot_status job_shrink(job_rank *self);

// Formats into storage that lasts until this thread's next call.
const char *formatted(const char *format, ...) PRINTF_LIKE(1);

void sleep_seconds(double seconds);

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif

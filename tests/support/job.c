#include "support/job.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"
#include "support/sandbox.h"

enum { TIME_LIMIT_SECONDS = 120 };

static _Thread_local int current_rank = -1;
static job_board *board;

void job_fail(const char *file, int line, const char *format, ...) {
  if (board) atomic_store(&board->failed, true);
  text message = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, current_rank, message.chars);
  _exit(1);
}

void job_require_status(cot_status got, cot_status wanted, const char *words, const char *call,
                        const char *file, int line) {
  if (got == COT_OK && wanted == COT_OK) return;
  text pattern = {0};
  text_append(&pattern, "*");
  for (const char *at = words; *at; at++) text_append(&pattern, "%s%c", *at == '[' ? "\\" : "", *at);
  text_append(&pattern, "*");
  if (got == wanted && fnmatch(pattern.chars, cot_last_error(), 0) == 0) return;
  job_fail(file, line, "%s gave %s (%s), not %s (%s)", call, cot_status_name(got),
           got ? cot_last_error() : "", cot_status_name(wanted), words);
}

void sleep_seconds(double seconds) {
  int64_t nanoseconds = (int64_t)(seconds * 1e9);
  struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

void job_await(job_rank *self, int flag, int times) {
  while (atomic_load(&self->board->flags[flag]) < times) sleep_seconds(0.001);
}

void job_sync(job_rank *self) {
  int round = atomic_fetch_add(&self->board->arrivals, 1) / self->size;
  while (atomic_load(&self->board->arrivals) / self->size == round) sleep_seconds(0.0002);
}

void job_await_state(job_rank *self, int rank, char state) {
  process_status status;
  while (!procfs_process(atomic_load(&self->board->pids[rank]), &status) || status.state != state)
    sleep_seconds(0.001);
}

void job_die(void) {
  kill(getpid(), SIGKILL);
  for (;;) pause();
}

typedef struct {
  job_rank *self;
  void (*body)(job_rank *);
} helper;

static void *run_helper(void *context) {
  helper task = *(helper *)context;
  free(context);
  current_rank = task.self->rank;
  task.body(task.self);
  return NULL;
}

pthread_t job_start_helper(job_rank *self, void (*body)(job_rank *)) {
  helper *task = malloc(sizeof *task);
  require(task);
  *task = (helper){self, body};
  pthread_t thread;
  require(pthread_create(&thread, NULL, run_helper, task) == 0);
  return thread;
}

pid_t job_fork(void) {
  pid_t child = fork();
  require(child >= 0);
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return child;
}

void job_reap(pid_t child) {
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0);
}

cot_stream *job_held_stream(cot_promise **promise) {
  cot_stream *stream = NULL;
  cot_event *event = NULL;
  require_ok(cot_stream_create(NULL, &stream));
  require_ok(cot_promise_create(promise, &event));
  require_ok(cot_stream_wait_event(stream, event));
  cot_event_release(event);
  return stream;
}

void require_working(cot_comm *comm) {
  int size = cot_comm_size(comm);
  int32_t sum = cot_comm_rank(comm) + 1;
  require_ok(cot_all_reduce(comm, &sum, &sum, 1, COT_S32, COT_SUM, NULL));
  require(sum == size * (size + 1) / 2);
}

void job_require_members(cot_comm *comm, const int *parent_ranks, size_t count) {
  require(cot_comm_size(comm) == (int)count);
  for (int rank = 0; rank < (int)count; rank++)
    require(cot_comm_parent_rank(comm, rank) == parent_ranks[rank]);
  require_working(comm);
}

cot_status job_shrink(job_rank *self) {
  cot_comm *failed = self->comm;
  cot_status status = cot_comm_shrink(failed, &self->options, &self->comm);
  cot_comm_destroy(failed);
  return status;
}

const char *formatted(const char *format, ...) {
  static _Thread_local text words;
  words = (text){0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&words, format, arguments);
  va_end(arguments);
  return words.chars;
}

typedef struct {
  job_rank self;
  const job *plan;
  void (*body)(job_rank *);
  pthread_t thread;
} runner;

static void *run_rank(void *context) {
  runner *run = context;
  job_rank *self = &run->self;
  current_rank = self->rank;
  atomic_store(&self->board->pids[self->rank], getpid());
  if (!run->plan->unjoined) require_ok(job_join(self));
  run->body(self);
  cot_comm_destroy(self->comm);
  return NULL;
}

// Hosts are pretend ones, or under tests/hosts/on_test_network its namespaces.
static void move_to_host(char name) {
  if (!getenv("TEST_NETWORK")) {
    setenv("COTERIE_HOST_ID", (char[]){name, 0}, 1);
    return;
  }
  int network = open(formatted("/run/netns/%c", name), O_RDONLY);
  require(setns(network, CLONE_NEWNET) == 0 && close(network) == 0);
  sandbox_show_own_network();
}

static _Noreturn void run_process(runner first, int count) {
  static runner runners[JOB_MOST_RANKS];
  // cmocka's handlers would carry on with the next test inside this child.
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
  for (size_t i = 0; i < LENGTH_OF(faults); i++) signal(faults[i], SIG_DFL);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const char *hosts = first.plan->hosts;
  size_t process = (size_t)first.self.rank / max_size(1, (size_t)first.plan->threads);
  if (hosts) move_to_host(hosts[process % strlen(hosts)]);
  if (first.plan->transport) setenv("COTERIE_TRANSPORT", first.plan->transport, 1);
  for (int i = count - 1; i >= 0; i--) {
    runners[i] = first;
    runners[i].self.rank += i;
    if (i > 0) require(pthread_create(&runners[i].thread, NULL, run_rank, &runners[i]) == 0);
  }
  run_rank(&runners[0]);
  for (int i = 1; i < count; i++) pthread_join(runners[i].thread, NULL);
  exit(0);
}

// Returns NULL, or what went wrong. No child is left either way.
static const char *reap(pid_t *children, int count, bool killable, const char *trouble) {
  int64_t deadline = clock_nanoseconds() + TIME_LIMIT_SECONDS * INT64_C(1000000000);
  for (int left = count; left > 0; sleep_seconds(0.001)) {
    if (!trouble && atomic_load(&board->failed)) trouble = "a rank failed";
    if (clock_nanoseconds() > deadline) trouble = "the job ran out of time";
    for (int i = 0; i < count; i++) {
      int status = 0;
      if (children[i] && trouble) kill(children[i], SIGKILL);
      if (!children[i] || waitpid(children[i], &status, WNOHANG) <= 0) continue;
      children[i] = 0;
      left--;
      bool allowed = killable && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
      if (status && !allowed && !trouble)
        trouble = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "a rank failed";
    }
  }
  return !trouble && atomic_load(&board->failed) ? "a rank failed" : trouble;
}

const char *job_free_address(void) {
  // A socket here could not hold a port in that namespace. This one is below those that its kernel hands out.
  if (getenv("TEST_NETWORK")) return "10.77.0.1:29400";
  static int holder = -1;
  static char address[32];
  if (holder >= 0) close(holder);
  holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  assert_int_equal(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
  assert_int_equal(bind(holder, (struct sockaddr *)&own, sizeof own), 0);
  assert_int_equal(getsockname(holder, (struct sockaddr *)&own, &(socklen_t){sizeof own}), 0);
  snprintf(address, sizeof address, "127.0.0.1:%d", ntohs(own.sin_port));
  return address;
}

job_board *job_run(job plan, void (*body)(job_rank *self)) {
  if (!board) board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(board != MAP_FAILED && plan.size <= JOB_MOST_RANKS);
  memset(board, 0, sizeof *board);
  runner first = {
      .plan = &plan, .body = body, .self = {.size = plan.size, .argument = plan.argument, .board = board}};
  first.self.options = (cot_comm_options){.struct_size = sizeof(cot_comm_options),
                                          .timeout = plan.timeout > 0 ? plan.timeout : 60};
  first.self.options.backend = plan.backend;
  if (plan.hosts) first.self.options.address = job_free_address();
  assert_ok(cot_clique_id_create(&first.self.id));

  int threads = plan.threads ? plan.threads : 1;
  pid_t children[JOB_MOST_RANKS];
  int count = 0;
  fflush(NULL);
  for (; first.self.rank < plan.size; first.self.rank += threads) {
    children[count] = fork();
    assert_true(children[count] >= 0);
    if (children[count++] == 0)
      run_process(first, (int)min_size((size_t)threads, (size_t)(plan.size - first.self.rank)));
  }
  const char *trouble =
      reap(children, count, plan.killable, plan.meddle ? plan.meddle(board, plan.argument) : NULL);
  if (trouble) fail_msg("%d ranks, %d to a process: %s", plan.size, threads, trouble);
  return board;
}

#ifdef __SANITIZE_THREAD__
// Otherwise each rank that exits with a communicator open takes a second.
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) { return "atexit_sleep_ms=0"; }
#endif

#ifdef __SANITIZE_ADDRESS__
// The leak checker misreads the thread-local storage of a library that was loaded late,
// such as UCX, and crashes.
const char *__asan_default_options(void);
const char *__asan_default_options(void) { return "intercept_tls_get_addr=0"; }
#endif

// What promise 5 takes only with a network: UCX in a forked child, and leaving a peer that is stopped.
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/job.h"

enum { READY };

static void join_in_a_child(job_rank *self, cot_status wanted) {
  pid_t child = job_fork();
  if (child == 0) {
    cot_comm *comm = NULL;
    require_status(
        cot_comm_create(&self->id, 1, 0, &(cot_comm_options){sizeof self->options, .backend = "ucx"}, &comm),
        wanted, "forked while its parent");
    _exit(0);
  }
  job_reap(child);
}

// Counts those that a program started by exec would keep too, if `across_exec`.
static int count_listeners(bool across_exec) {
  int count = 0;
  for (int descriptor = 0; descriptor < 1024; descriptor++) {
    int listens = 0, protocol = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    count += listens && protocol == IPPROTO_TCP && !(across_exec && fcntl(descriptor, F_GETFD));
  }
  return count;
}

static void fork_and_carry_on(job_rank *self) {
  require(count_listeners(false) > 1 && count_listeners(true) == 0);
  // ThreadSanitizer lets no child of a process with threads start one.
  if (!SANITIZED) join_in_a_child(self, COT_UNSUPPORTED);
  pid_t child = job_fork();
  if (child == 0) _exit(count_listeners(false));
  job_reap(child);
  require_working(self->comm);
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  if (!SANITIZED) join_in_a_child(self, COT_OK);
}

static void a_child_does_no_harm_and_gets_ucx_only_if_its_parent_is_done(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx"}, fork_and_carry_on);
}

static long times_asleep(void) {
  struct rusage used;
  getrusage(RUSAGE_THREAD, &used);
  return used.ru_nvcsw;
}

// The put is more than the kernel holds, so that it leaves frames that cannot be sent.
static void reach_for_a_stopped_rank(job_rank *self) {
  enum { BYTES = 32 << 20 };
  cot_comm *comms[2];
  char *memory[2];
  for (int i = 0; i < 2; i++) {
    require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comms[i]));
    require_ok(cot_alloc(comms[i], i ? BYTES : 1, (void **)&memory[i]));
  }
  job_meet(self, READY, 2);
  if (self->rank == 0) {
    raise(SIGSTOP);
  } else {
    job_await_state(self, 0, 'T');
    // Only now, since allocating may take longer.
    for (int i = 0; i < 2; i++) require_ok(cot_comm_set_timeout(comms[i], 0.1));
    require_status(cot_get(comms[0], memory[0], memory[1], 1, COT_U8, 0, NULL), COT_TIMEOUT,
                   "get(1 bytes) on rank 1 is missing rank 0");
    require_status(cot_put(comms[1], memory[1], memory[1], BYTES, COT_U8, 0, NULL), COT_TIMEOUT,
                   "put(*) on rank 1 is missing rank 0");
  }
  for (int i = 0; i < 2; i++) {
    cot_free(memory[i]);
    cot_comm_destroy(comms[i]);
  }
  long before = times_asleep();
  cot_comm_destroy(self->comm);
  self->comm = NULL;
  // It may wait for a lock, and for a thread of its own to end. Rank 0 has no stopped peer, and a backlog.
  require(self->rank == 0 || times_asleep() - before < 12);
  if (self->rank == 1) kill(self->board->pids[0], SIGCONT);
}

static void a_stopped_rank_holds_up_no_destroy_and_no_access_past_its_deadline(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab"}, reach_for_a_stopped_rank);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_child_does_no_harm_and_gets_ucx_only_if_its_parent_is_done),
      cmocka_unit_test(a_stopped_rank_holds_up_no_destroy_and_no_access_past_its_deadline),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

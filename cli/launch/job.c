// A job has two processes of ours, so that either can clear up when the other is killed. The front, which the
// user started, passes signals on and waits. Its child, the keeper, starts the ranks and does the rest. Both
// adopt orphans, so every process of the job stays a descendant.
#include "launch/job.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "launch/descendants.h"
#include "launch/keeper.h"

// A pipe must not take the number of a closed standard stream.
static void fill_standard_streams(void) {
  int descriptor;
  do {
    descriptor = open("/dev/null", O_RDWR);
  } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  if (descriptor >= 0) close(descriptor);
}

// The terminal sends these to the ranks itself, and a second Ctrl-C would interrupt their clean-up.
static bool typed(const siginfo_t *received) {
  return received->si_code == SI_KERNEL && (received->si_signo == SIGINT || received->si_signo == SIGQUIT);
}

static int await_keeper(pid_t keeper, const sigset_t *awaited) {
  for (;;) {
    siginfo_t received;
    int status;
    if (sigwaitinfo(awaited, &received) < 0) continue;
    if (received.si_signo != SIGCHLD) {
      sigqueue(keeper, received.si_signo, (union sigval){.sival_int = typed(&received)});
    } else if (waitpid(keeper, &status, WNOHANG) == keeper) {
      if (WIFEXITED(status)) return WEXITSTATUS(status);
      descendants_kill();
      command_error("the process that kept the job was killed by signal %d", WTERMSIG(status));
      return 128 + WTERMSIG(status);
    }
  }
}

int job_run(const job_plan *plan) {
  static const int signals[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
  keeper_context context = {.front = getpid()};
  sigemptyset(&context.awaited);
  for (size_t i = 0; i < LENGTH_OF(signals); i++) sigaddset(&context.awaited, signals[i]);
  signal(SIGCHLD, SIG_DFL);  // if it were ignored, exit statuses would be lost
  sigprocmask(SIG_BLOCK, &context.awaited, &context.users_mask);
  fill_standard_streams();
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  fflush(NULL);
  pid_t keeper = fork();
  if (keeper < 0) return command_error("cannot start a process: %m (see ulimit -u)");
  if (keeper == 0) _exit(keeper_run(plan, &context));
  return await_keeper(keeper, &context.awaited);
}

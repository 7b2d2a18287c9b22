// The side of an episode that causes the faults, and notices a hang.
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/procfs.h"
#include "chaos/chaos.h"
#include "chaos/links.h"

enum { HANG_SECONDS = 30, RECONNECT_SECONDS = 2 };

static int count_present(const episode *plan) {
  int present = 0;
  for (int rank = 0; rank < plan->size; rank++) present += !atomic_load(&plan->ranks[rank].out);
  return present;
}

static bool aborts_pending(const episode *plan) {
  for (int rank = 0; rank < plan->size; rank++) {
    if (!atomic_load(&plan->ranks[rank].out) && atomic_load(&plan->ranks[rank].aborts_pending)) return true;
  }
  return false;
}

static bool healthy_since(const episode *plan, int64_t time) {
  int present = count_present(plan);
  for (int rank = 0; rank < plan->size; rank++) {
    const rank_state *state = &plan->ranks[rank];
    if (atomic_load(&state->out)) continue;
    if (atomic_load(&state->healthy_at) < time || atomic_load(&state->healthy_size) != present) return false;
  }
  return true;
}

static void print_line(void *context, const char *line) { fprintf(context, "%s\n", line); }

// A hang may not come back, so say all that can be known about it now.
static const char *report_hang(const episode *plan, const job_board *board) {
  fprintf(stderr, "Episode %#" PRIx64 "%s:\n", plan->seed, plan->impatient ? ", impatient" : "");
  for (int rank = 0; rank < plan->size; rank++) {
    const rank_state *state = &plan->ranks[rank];
    process_status process = {.state = '-'};
    procfs_process(atomic_load(&board->pids[rank]), &process);
    fprintf(stderr,
            "first rank %d: pid %d in state %c, out %d, %d aborts pending, one of %d when last well, %.1f s "
            "ago\n",
            rank, atomic_load(&board->pids[rank]), process.state, atomic_load(&state->out),
            atomic_load(&state->aborts_pending), atomic_load(&state->healthy_size),
            (double)(clock_nanoseconds() - atomic_load(&state->healthy_at)) * 1e-9);
  }
  cot_describe_job(getpid(), print_line, stderr);
  return "the ranks hang, or have split up";
}

// A rank that ends unbidden must not be taken for one that hangs.
static const char *find_crash(const episode *plan, const job_board *board) {
  for (int rank = 0; rank < plan->size; rank++) {
    siginfo_t end = {0};
    pid_t pid = atomic_load(&board->pids[rank]);
    if (!pid || waitid(P_PID, (id_t)pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || !end.si_pid) continue;
    if (atomic_load(&plan->ranks[rank].out)) continue;
    return formatted("first rank %d ended with %s %d", rank, end.si_code == CLD_EXITED ? "status" : "signal",
                     end.si_status);
  }
  return NULL;
}

// Waits until all the ranks that are left work together again. Returns NULL, or what went wrong.
static const char *await_recovery(const episode *plan, const job_board *board) {
  int64_t start = clock_nanoseconds();
  for (int64_t quiet_since = start;; sleep_seconds(0.0002)) {
    if (atomic_load(&board->failed)) return "a rank failed";
    const char *crash = find_crash(plan, board);
    if (crash) return crash;
    if (clock_nanoseconds() - start > HANG_SECONDS * INT64_C(1000000000)) return report_hang(plan, board);
    if (aborts_pending(plan)) {
      quiet_since = INT64_MAX;
    } else if (quiet_since == INT64_MAX) {
      quiet_since = clock_nanoseconds();
    }
    if (healthy_since(plan, quiet_since) && quiet_since != INT64_MAX) return NULL;
  }
}

static void strike(episode *plan, fault_kind kind, int victim, pid_t pid, uint64_t *seed) {
  if (kind == ABORT) {
    atomic_fetch_add(&plan->ranks[victim].aborts_pending, 1);
    sem_post(&plan->ranks[victim].abort_wanted);
  } else if (kind == KILL) {
    kill(pid, SIGKILL);
    for (int rank = 0; rank < plan->size; rank++) {
      if (rank / plan->threads == victim / plan->threads) atomic_store(&plan->ranks[rank].out, true);
    }
  } else {
    kill(pid, SIGSTOP);
    double longest = plan->impatient ? 4 * IMPATIENT_SECONDS : 0.004;
    sleep_seconds(longest * (double)random_below(seed, 1000) / 1000);
    kill(pid, SIGCONT);
  }
  plan->totals->faults[kind]++;
}

static char host_of(const episode *plan, int rank) {
  return plan->hosts[(size_t)(rank / plan->threads) % strlen(plan->hosts)];
}

static const char *break_network(episode *plan, fault_kind kind, int victim, pid_t pid, bool lasts,
                                 uint64_t *seed) {
  double seconds = lasts ? LASTING_CUT_SECONDS : 0.12 * (double)random_below(seed, 1000) / 1000;
  char host = host_of(plan, victim);
  char other = host_of(plan, (int)random_below(seed, (size_t)plan->size));
  if (other == host) other = host == 'a' ? 'b' : 'a';
  unsigned side = ((unsigned)random_below(seed, 256) | 1U << (host - 'a')) & ~(1U << (other - 'a'));
  plan->totals->faults[kind]++;
  if (kind == RESET) links_reset(pid, seed);
  bool done = kind == CUT         ? links_cut_pair(host, other, seconds)
              : kind == PARTITION ? links_partition(side, seconds)
                                  : kind == RESET || links_slow_down(host, seconds);
  return done ? NULL : "the network could not be changed";
}

// A reset that comes before a killed process has closed its sockets would hide its death.
static void await_deaths(const episode *plan, const job_board *board) {
  for (int rank = 0; rank < plan->size; rank++) {
    if (atomic_load(&plan->ranks[rank].out))
      waitid(P_PID, (id_t)atomic_load(&board->pids[rank]), &(siginfo_t){0}, WEXITED | WNOWAIT);
  }
}

// A fault of the network that passes must fail no call.
static const char *require_healing(const episode *plan, const job_board *board, long shrinks) {
  const char *trouble = await_recovery(plan, board);
  return trouble || atomic_load(&plan->totals->shrinks) == shrinks
             ? trouble
             : "a passing fault of the network failed a call";
}

const char *chaos_meddle(job_board *board, const void *argument) {
  episode *plan = *(episode *const *)argument;
  uint64_t seed = ~plan->seed;
  const char *trouble = NULL;
  bool cut_lasts = plan->lasting_cut;
  int64_t connected_at = 0;
  for (int done = 0; done < plan->most_faults && !trouble; done++) {
    // A third of the faults land while the ranks are still dealing with the one before.
    bool lone = done == 0 || random_below(&seed, 3) != 0;
    if (lone) trouble = await_recovery(plan, board);
    for (fault_kind kind = KILL; kind < FAULT_KINDS; kind++) atomic_store(&plan->lone_fault_at[kind], 0);
    sleep_seconds(1e-6 *
                  (double)(random_below(&seed, lone ? 2000 : 25000) >> (lone ? 0 : random_below(&seed, 6))));

    int victim = (int)random_below(&seed, (size_t)plan->size);
    for (int tries = 0; tries < plan->size && atomic_load(&plan->ranks[victim].out); tries++)
      victim = (victim + 1) % plan->size;
    int present = count_present(plan);
    if (trouble || present < 2) break;
    fault_kind kind = (fault_kind)random_below(&seed, plan->breaks_network ? FAULT_KINDS : RESET);
    if (kind >= RESET) {
      long shrinks = atomic_load(&plan->totals->shrinks);
      bool lasts = cut_lasts && (kind == CUT || kind == PARTITION);
      cut_lasts &= !lasts;
      if (kind == RESET && !episode_excludes(plan)) await_deaths(plan, board);
      trouble = break_network(plan, kind, victim, atomic_load(&board->pids[victim]), lasts, &seed);
      if (kind == RESET || clock_nanoseconds() < connected_at)
        connected_at = clock_nanoseconds() + RECONNECT_SECONDS * INT64_C(1000000000);
      if (!trouble && lone && !episode_excludes(plan)) trouble = require_healing(plan, board, shrinks);
      continue;
    }
    // A death behind a broken connection counts as a lasting cut, which only some episodes allow for.
    bool unseen = clock_nanoseconds() < connected_at && !episode_excludes(plan);
    if (kind == KILL && (present <= plan->threads || unseen)) kind = ABORT;
    if (lone && kind != STOP && !episode_excludes(plan))
      atomic_store(&plan->lone_fault_at[kind], clock_nanoseconds());
    strike(plan, kind, victim, atomic_load(&board->pids[victim]), &seed);
  }
  if (!trouble) trouble = await_recovery(plan, board);
  for (fault_kind kind = KILL; kind < FAULT_KINDS; kind++) atomic_store(&plan->lone_fault_at[kind], 0);
  atomic_store(&plan->finish, true);
  return trouble;
}

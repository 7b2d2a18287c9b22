// `coterie bench`: where its ranks come from.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench/measure.h"
#include "commands.h"
#include "launch/cpus.h"
#include "launch/job.h"

enum { DEFAULT_RANKS = 2 };

typedef struct {
  const bench_plan *plan;
  const cpu_list *cpus;
  cot_comm *comm;
  pthread_t thread;
  bool ok;
} thread_rank;

static void *run_thread(void *argument) {
  thread_rank *self = argument;
  cpus_pin(self->cpus, cot_comm_rank(self->comm), cot_comm_size(self->comm));
  self->ok = measure_plan(self->plan, self->comm);
  return NULL;
}

static cot_status create_local_ranks(int size, cot_comm **out) {
  int *numbers = command_allocate(size, sizeof *numbers);
  for (int rank = 0; rank < size; rank++) numbers[rank] = rank;
  cot_clique_id id;
  cot_status status = cot_clique_id_create(&id);
  if (status == COT_OK) status = cot_comm_create_many(&id, size, numbers, NULL, size, NULL, out);
  free(numbers);
  return status;
}

static int run_threads(const bench_plan *plan, int size) {
  cot_comm **comms = command_allocate(size, sizeof *comms);
  if (create_local_ranks(size, comms) != COT_OK) {
    free(comms);
    return command_error("%s", cot_last_error());
  }
  cpu_list cpus;
  cpus_find(&cpus);
  thread_rank *ranks = command_allocate(size, sizeof *ranks);
  int started = 0;
  for (; started < size; started++) {
    ranks[started] = (thread_rank){.plan = plan, .cpus = &cpus, .comm = comms[started]};
    errno = pthread_create(&ranks[started].thread, NULL, run_thread, &ranks[started]);
    if (!errno) continue;
    command_error("cannot start a thread for rank %d: %m (see ulimit -u)", started);
    cot_comm_abort(comms[started]);
    break;
  }
  for (int rank = 0; rank < started; rank++) pthread_join(ranks[rank].thread, NULL);
  bool ok = true;
  for (int rank = 0; rank < size; rank++) {
    ok &= ranks[rank].ok;
    cot_comm_destroy(comms[rank]);
  }
  free(ranks);
  free(comms);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Runs this same command as a job.
static int run_processes(int size, int argc, char **argv) {
  char *self = realpath("/proc/self/exe", NULL);
  if (!self) return command_error("cannot find this program through /proc: %m");
  char **arguments = command_allocate(argc + 2, sizeof *arguments);
  arguments[0] = self;
  memcpy(arguments + 1, argv, argc * sizeof *argv);
  int status = job_run(&(job_plan){.arguments = arguments, .size = size, .pin = true});
  free(arguments);
  free(self);
  return status;
}

static int run_as_rank(const bench_plan *plan, cot_comm *comm) {
  int size = cot_comm_size(comm);
  int status = EXIT_USAGE;
  if (plan->threads) {
    command_error("--threads starts its own ranks, so run it without a launcher");
  } else if (plan->ranks && plan->ranks != size) {
    command_error("-n is %d, but the launcher started %d", plan->ranks, size);
  } else {
    status = measure_plan(plan, comm) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  cot_comm_destroy(comm);
  return status;
}

static int bench_main(int argc, char **argv) {
  bench_plan plan;
  bench_plan_parse(argc, argv, &plan);
  cot_comm *comm;
  if (cot_comm_from_env(NULL, &comm) != COT_OK) return command_error("%s", cot_last_error());
  if (cot_comm_size(comm) > 1 || getenv("COTERIE_RANK")) return run_as_rank(&plan, comm);
  cot_comm_destroy(comm);
  int size = plan.ranks ? plan.ranks : DEFAULT_RANKS;
  return plan.threads ? run_threads(&plan, size) : run_processes(size, argc, argv);
}

const command bench_command = {"bench", "time and check the collectives", bench_help, bench_main};

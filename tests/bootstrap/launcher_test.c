// cot_comm_from_env under each launcher's variables.
#include <stdlib.h>
#include <unistd.h>

#include "support/job.h"

// Replaces the environment with `list`: NAME=value pairs between semicolons, where the value @ is the rank.
static void set_variables(const char *list, int rank) {
  require(clearenv() == 0);
  char *copy = strdup(list);
  for (char *rest = copy, *value; (value = strsep(&rest, ";")) && *value;) {
    const char *name = strsep(&value, "=");
    require(setenv(name, strcmp(value, "@") == 0 ? formatted("%d", rank) : value, 1) == 0);
  }
  free(copy);
}

static void join_twice(job_rank *self) {
  set_variables(self->argument, self->rank);
  cot_comm *second = NULL;
  require_ok(cot_comm_from_env(&self->options, &self->comm));
  require_ok(cot_comm_from_env(&self->options, &second));
  require(cot_comm_rank(second) == self->rank && cot_comm_size(second) == self->size);
  require(cot_comm_parent_rank(second, 0) == COT_NO_RANK);
  require_working(second);
  require_working(self->comm);
  cot_comm_destroy(second);
}

static void each_launcher_is_read(void **state) {
  (void)state;
  static const char *const lists[] = {
      "COTERIE_RANK=@;COTERIE_SIZE=3;RANK=5;WORLD_SIZE=9;PMI_RANK=5;PMI_SIZE=9;PMIX_RANK=4",
      "RANK=@;WORLD_SIZE=3;LOCAL_WORLD_SIZE=3;MASTER_ADDR=node;MASTER_PORT=1;TORCHELASTIC_RUN_ID=x;PMIX_RANK="
      "0",
      "OMPI_COMM_WORLD_RANK=@;OMPI_COMM_WORLD_SIZE=3;OMPI_COMM_WORLD_LOCAL_SIZE=3;RANK=7",
      "RANK=@;WORLD_SIZE=3;COTERIE_TOKEN=t;MASTER_ADDR=0.0.0.0;MASTER_PORT=1",
      "PMI_RANK=@;PMI_SIZE=3;MPI_LOCALNRANKS=3;COTERIE_RANK=;COTERIE_SIZE=",
      "PMI_RANK=@;PMI_SIZE=3;SLURM_PROCID=@;SLURM_STEP_NUM_TASKS=3;SLURM_STEP_NUM_NODES=1",
      "SLURM_PROCID=@;SLURM_STEP_NUM_TASKS=3;SLURM_STEP_NUM_NODES=1;SLURM_NTASKS=9;SLURM_JOB_ID=4;SLURM_STEP_"
      "ID=0",
      "COTERIE_RANK=@;COTERIE_SIZE= 3\r;COTERIE_TIMEOUT=60.5 \r;COTERIE_ADDR=localhost:29417\r",
  };
  for (size_t i = 0; i < LENGTH_OF(lists); i++)
    job_run((job){.size = 3, .unjoined = true, .argument = lists[i]}, join_twice);
}

static void without_a_launcher_the_group_is_of_one(void **state) {
  (void)state;
  // The second is a batch script, outside any job step.
  static const char *const lists[] = {"", "SLURM_PROCID=0;SLURM_NTASKS=8;SLURM_JOB_ID=4", "RANK=3",
                                      "WORLD_SIZE=2"};
  for (size_t i = 0; i < LENGTH_OF(lists); i++)
    job_run((job){.size = 1, .unjoined = true, .argument = lists[i]}, join_twice);
}

// Each program has one half of a clique, which would form if their secrets were the same.
static void make_half_a_clique(job_rank *self) {
  set_variables(self->argument, 0);
  require_ok(cot_comm_from_env(&self->options, &self->comm));
  cot_topology *topology = NULL;
  self->options.timeout = 0.2;
  require_ok(cot_topology_from_comm(self->comm, &self->options, &topology));
  job_sync(self);
  cot_comm *clique = NULL;
  require_status(
      cot_topology_comm(topology, (const int[]){0, 1}, 2, self->rank, COT_STREAM_MAIN, NULL, &clique),
      COT_TIMEOUT, "set-up is missing rank");
  cot_topology_release(topology);
}

static void programs_of_one_rank_never_meet(void **state) {
  (void)state;
  static const char *const lists[] = {"", "COTERIE_RANK=0;COTERIE_SIZE=1;COTERIE_TOKEN=t",
                                      "RANK=0;WORLD_SIZE=1"};
  for (size_t i = 0; i < LENGTH_OF(lists); i++)
    job_run((job){.size = 2, .unjoined = true, .argument = lists[i]}, make_half_a_clique);
}

static void refuse_variables(job_rank *self) {
  static const struct {
    const char *list;
    cot_status status;
    const char *words;
  } cases[] = {
      {"COTERIE_RANK=0", COT_INVALID_ARGUMENT, "COTERIE_SIZE is not set"},
      {"COTERIE_SIZE=2", COT_INVALID_ARGUMENT, "COTERIE_RANK is not set"},
      {"COTERIE_RANK=2;COTERIE_SIZE=2", COT_INVALID_ARGUMENT,
       "COTERIE_RANK is \"2\", not a whole number from 0 to 1"},
      {"COTERIE_RANK=-1;COTERIE_SIZE=2", COT_INVALID_ARGUMENT, "COTERIE_RANK is \"-1\""},
      {"COTERIE_RANK=0;COTERIE_SIZE=0", COT_INVALID_ARGUMENT, "COTERIE_SIZE is \"0\""},
      {"COTERIE_RANK=0;COTERIE_SIZE=2x", COT_INVALID_ARGUMENT, "COTERIE_SIZE is \"2x\""},
      {"COTERIE_RANK=0;COTERIE_SIZE=1.0", COT_INVALID_ARGUMENT, "COTERIE_SIZE is \"1.0\""},
      {"COTERIE_RANK=0;COTERIE_SIZE=99999999999999999999", COT_INVALID_ARGUMENT, "COTERIE_SIZE is \"9999"},
      {"COTERIE_RANK=0;COTERIE_SIZE=100000", COT_UNSUPPORTED, "100000, but a group has at most"},
      {"RANK=first;WORLD_SIZE=2", COT_INVALID_ARGUMENT, "RANK is \"first\""},
      {"RANK=0;WORLD_SIZE=1;PMI_RANK=0;PMI_SIZE=2", COT_INVALID_ARGUMENT,
       "RANK=0 WORLD_SIZE=1 and PMI_RANK=0 PMI_SIZE=2 come from two launchers"},
      {"PMI_ID=1;PMI_PORT=host:1", COT_UNSUPPORTED, "PMI_ID=1 comes from a launcher that Coterie cannot ask"},
      {"PMI_RANK=0", COT_UNSUPPORTED, "PMI_RANK=0 comes from a launcher"},
      {"COTERIE_RANK=1;COTERIE_SIZE=2;COTERIE_ADDR=localhost:1;COTERIE_INTERFACE=absent0",
       COT_INVALID_ARGUMENT, "COTERIE_INTERFACE is \"absent0\", but no such interface"},
      {"COTERIE_TIMEOUT=0", COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"0\""},
      {"COTERIE_TIMEOUT=-1", COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"-1\""},
      {"COTERIE_TIMEOUT=nan", COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"nan\""},
      {"COTERIE_TIMEOUT=5s", COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"5s\""},
      {"COTERIE_TIMEOUT=0,5", COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"0,5\""},
      {"COTERIE_TIMEOUT=0.02;COTERIE_RANK=1;COTERIE_SIZE=2", COT_TIMEOUT,
       "after 0.02 s: set-up is missing rank 0"},
      {"COTERIE_TRACE=/dev/null/traces", COT_SYSTEM_ERROR, "COTERIE_TRACE folder \"/dev/null/traces\""},
      {"COTERIE_TRACE=/dev/null", COT_SYSTEM_ERROR, "COTERIE_TRACE folder \"/dev/null\""},
      {"COTERIE_ISA=mmx", COT_INVALID_ARGUMENT, "COTERIE_ISA is \"mmx\""},
      {"COTERIE_RANK=0;COTERIE_SIZE=1;COTERIE_ADDR=localhost", COT_INVALID_ARGUMENT,
       "COTERIE_ADDR is \"localhost\", not host:port"},
      {"COTERIE_RANK=0;COTERIE_SIZE=1;COTERIE_ADDR=localhost:65536", COT_INVALID_ARGUMENT, "not host:port"},
      {"COTERIE_RANK=0;COTERIE_SIZE=1;COTERIE_ADDR=:80", COT_INVALID_ARGUMENT, "not host:port"},
      {"RANK=0;WORLD_SIZE=4;LOCAL_WORLD_SIZE=2", COT_INVALID_ARGUMENT,
       "LOCAL_WORLD_SIZE is 2, so the job spans"},
      {"OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=4;OMPI_COMM_WORLD_LOCAL_SIZE=2", COT_INVALID_ARGUMENT,
       "spans"},
      {"PMI_RANK=0;PMI_SIZE=4;MPI_LOCALNRANKS=2", COT_INVALID_ARGUMENT, "MPI_LOCALNRANKS is 2"},
      {"PMI_RANK=0;PMI_SIZE=4;SLURM_STEP_NUM_NODES=2", COT_INVALID_ARGUMENT, "SLURM_STEP_NUM_NODES is 2"},
      {"SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=4;SLURM_STEP_NUM_NODES=2", COT_INVALID_ARGUMENT,
       "SLURM_STEP_NUM_NODES is 2"},
  };
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    set_variables(cases[i].list, 0);
    require_status(cot_comm_from_env(NULL, &self->comm), cases[i].status, cases[i].words);
  }
}

static void malformed_variables_are_named(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, refuse_variables);
}

// The program under the shells below: it checks that its peer belongs to the same job.
static int be_a_rank(int job_number) {
  cot_comm *comm = NULL;
  int32_t numbers[2];
  require_ok(cot_comm_from_env(NULL, &comm));
  require_ok(cot_all_gather(comm, &job_number, numbers, 1, COT_S32, NULL));
  require(numbers[0] == job_number && numbers[1] == job_number);
  cot_comm_destroy(comm);
  return 0;
}

// In the script, $0 is this program and $1 the rank of the shell that runs it.
static void run_script(job_rank *self) {
  char program[4096] = "";
  require(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
  set_variables("COTERIE_SIZE=2;COTERIE_TIMEOUT=30;PATH=/usr/bin:/bin", 0);
  require(setenv("TOKEN", formatted("%d", getppid()), 1) == 0);
  require(execl("/bin/sh", "sh", "-ec", self->argument, program, formatted("%d", self->rank), NULL) == 0);
}

static void jobs_with_identical_variables_never_meet(void **state) {
  (void)state;
  // Each job's early rank would complete the other job.
  job_run(
      (job){.size = 2,
            .unjoined = true,
            .argument = "COTERIE_RANK=$1 \"$0\" $1 & sleep 0.2; COTERIE_RANK=$((1 - $1)) \"$0\" $1; wait $!"},
      run_script);
}

static void ranks_inside_wrapper_scripts_meet(void **state) {
  (void)state;
  job_run((job){.size = 2,
                .unjoined = true,
                .argument = "export COTERIE_RANK=$1; exec sh -ec '\"$0\" 7; true' \"$0\""},
          run_script);
}

static void a_token_joins_ranks_that_have_different_starters(void **state) {
  (void)state;
  job_run(
      (job){.size = 2, .unjoined = true, .argument = "COTERIE_TOKEN=$TOKEN COTERIE_RANK=$1 \"$0\" 7; true"},
      run_script);
}

// Each shell is a launcher inside the one before, and the last starts two ranks.
#define INSIDE(variables, script) variables " sh -ec '" script "' \"$0\""
#define TWO_RANKS(rank, others) others " " rank "=0 \"$0\" 7 & " others " " rank "=1 \"$0\" 7; wait $!"

static void the_nearest_launcher_counts(void **state) {
  (void)state;
  static const char *const scripts[] = {
      "unset COTERIE_SIZE; " INSIDE("RANK=0 WORLD_SIZE=1",
                                    TWO_RANKS("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE=2")),
      INSIDE("COTERIE_RANK=0", TWO_RANKS("SLURM_PROCID", "SLURM_STEP_NUM_TASKS=2")),
      // The first rank has the same place in both.
      "unset COTERIE_SIZE; " INSIDE("RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=outer",
                                    TWO_RANKS("RANK", "TORCHELASTIC_RUN_ID=inner")),
      "unset COTERIE_SIZE; " INSIDE("PMI_ID=0 PMIX_RANK=3", TWO_RANKS("PMI_RANK", "PMI_SIZE=2")),
  };
  for (size_t i = 0; i < LENGTH_OF(scripts); i++)
    job_run((job){.size = 1, .unjoined = true, .argument = scripts[i]}, run_script);
}

// The program under the shell below. It is linked statically, so only a communicator shows that it uses
// Coterie.
static int be_a_rank_with_a_subprocess(const char *program) {
  cot_comm *comm = NULL;
  require_ok(cot_comm_from_env(NULL, &comm));
  const char *script = formatted("\"$0\" subprocess %d; exit $?", getpid());
  pid_t child = job_fork();
  if (child == 0) require(execl("/bin/sh", "sh", "-c", script, program, NULL) == 0);
  job_reap(child);
  require_working(comm);
  cot_comm_destroy(comm);
  return 0;
}

static int be_a_subprocess(const char *rank_pid) {
  cot_comm *comm = NULL;
  require_status(cot_comm_from_env(NULL, &comm), COT_INVALID_ARGUMENT,
                 formatted("pid %d (*) has inherited rank * from pid %s (", getpid(), rank_pid));
  require(setenv("COTERIE_RANK", "0", 1) == 0 && setenv("COTERIE_SIZE", "1", 1) == 0);
  require_ok(cot_comm_from_env(NULL, &comm));
  cot_comm_destroy(comm);
  return 0;
}

static void a_subprocess_does_not_take_its_parents_rank(void **state) {
  (void)state;
  job_run((job){.size = 2, .unjoined = true, .argument = "COTERIE_RANK=$1 exec \"$0\" parent of"},
          run_script);
}

int main(int argc, char **argv) {
  if (argc == 2) return be_a_rank((int)strtol(argv[1], NULL, 10));
  if (argc == 3) return *argv[1] == 'p' ? be_a_rank_with_a_subprocess(argv[0]) : be_a_subprocess(argv[2]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_launcher_is_read),
      cmocka_unit_test(without_a_launcher_the_group_is_of_one),
      cmocka_unit_test(programs_of_one_rank_never_meet),
      cmocka_unit_test(malformed_variables_are_named),
      cmocka_unit_test(jobs_with_identical_variables_never_meet),
      cmocka_unit_test(the_nearest_launcher_counts),
      cmocka_unit_test(a_subprocess_does_not_take_its_parents_rank),
      cmocka_unit_test(ranks_inside_wrapper_scripts_meet),
      cmocka_unit_test(a_token_joins_ranks_that_have_different_starters),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

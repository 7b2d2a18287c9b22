// Two hosts that are network namespaces of the test's own, joined by a veth pair. They end with their ranks.
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/procfs.h"
#include "support/conformance.h"
#include "support/sandbox.h"

enum { UNSHARED, LINKED, READY, SENT, LONG_COUNT = SANITIZED ? 1 << 19 : 4 << 20 };
static float data[LONG_COUNT];

// Even ranks are on the first host and odd ones on the second.
static void move_in(job_rank *self) {
  int host = self->rank % 2;
  if (self->rank < 2) require(unshare(CLONE_NEWNET) == 0);
  job_raise(self, UNSHARED);
  job_await(self, UNSHARED, self->size);
  if (self->rank >= 2) {
    int first = open(formatted("/proc/%d/ns/net", self->board->pids[host]), O_RDONLY);
    require(setns(first, CLONE_NEWNET) == 0 && close(first) == 0);
  }
  if (self->rank == 0) {
    require(system(formatted("ip link add link0 type veth peer name link0 netns %d", self->board->pids[1])) ==
            0);
    job_raise(self, LINKED);
  }
  job_await(self, LINKED, 1);
  if (self->rank < 2)
    require(system(formatted(
                "ip address add 10.77.0.%d/24 dev link0 && ip link set link0 up && ip link set lo up",
                host + 1)) == 0);
  job_raise(self, READY);
  job_await(self, READY, self->size);
  sandbox_show_own_network();
  // The kernel takes up to a second to report that the link has come up.
  for (char state[16] = ""; strncmp(state, "up", 2) != 0; sleep_seconds(0.005))
    require(procfs_read(state, sizeof state, "/sys/class/net/link0/operstate"));
  self->options.address = "10.77.0.1:29400";
  require_ok(job_join(self));
  require(strcmp(cot_comm_backend(self->comm), "tiered") == 0);
}

static double bytes_sent_on(const char *interface) {
  char number[32];
  require(procfs_read(number, sizeof number, "/sys/class/net/%s/statistics/tx_bytes", interface));
  return strtod(number, NULL);
}

static double bytes_sent(void) { return bytes_sent_on("link0"); }

// UCX would carry these over the loopback interface, which is left with little but the calls that wake a
// rank.
static void count_within_hosts(job_rank *self) {
  double before = bytes_sent_on("lo");
  for (size_t count = COT_EAGER_BYTES / sizeof(float); count <= LONG_COUNT; count *= 2) {
    require_ok(self->rank < 2
                   ? cot_send(self->comm, data, count, COT_F32, self->rank + 2, 0, NULL, NULL)
                   : cot_recv(self->comm, data, count, COT_F32, COT_ANY_RANK, 0, NULL, NULL, NULL));
  }
  require_ok(cot_barrier(self->comm, NULL));
  require(bytes_sent_on("lo") - before < COT_EAGER_BYTES + sizeof data / 100.0);
}

static void conform_and_count(job_rank *self) {
  move_in(self);
  trial_site site = {.comm = self->comm, .symmetric_bytes = 1 << 20};
  require_ok(cot_alloc(self->comm, site.symmetric_bytes, (void **)&site.symmetric));
  for (uint64_t seed = 0; seed < (SANITIZED ? 15 : 80); seed++) {
    trial test = trial_draw(seed, self->size, 1 << 19);
    require_ok(trial_run(&site, &test));
  }
  cot_free(site.symmetric);

  // The least that a host can send is the whole buffer in an all-reduce, and its own half in an all-gather.
  for (int gathers = 0; gathers < 2; gathers++) {
    require_ok(cot_barrier(self->comm, NULL));
    double before = bytes_sent();
    require_ok(cot_barrier(self->comm, NULL));
    size_t block = LONG_COUNT / (size_t)self->size;
    require_ok(gathers
                   ? cot_all_gather(self->comm, data + (size_t)self->rank * block, data, block, COT_F32, NULL)
                   : cot_all_reduce(self->comm, data, data, LONG_COUNT, COT_S32, COT_SUM, NULL));
    require_ok(cot_barrier(self->comm, NULL));
    double ratio = (bytes_sent() - before) / (double)(sizeof data >> gathers);
    if (self->rank == 0)
      printf("%d ranks, %s: %.4f of the least bytes\n", self->size, gathers ? "all_gather" : "all_reduce",
             ratio);
    require(ratio >= 1 && ratio <= 1.05);
  }
  if (self->size == 4) count_within_hosts(self);
}

static void collectives_are_right_and_cross_the_link_once(void **state) {
  (void)state;
  sandbox_need_privileges(CLONE_NEWNET | CLONE_NEWNS);
  job_run((job){.size = 2, .unjoined = true}, conform_and_count);
  job_run((job){.size = 4, .unjoined = true}, conform_and_count);
}

static void cut_link(job_rank *self) {
  (void)self;
  for (double start = bytes_sent(); bytes_sent() < start + sizeof data / 2.0;) sleep_seconds(0.001);
  require(system("ip link set link0 down") == 0);
}

static void lose_the_link(job_rank *self) {
  move_in(self);
  cot_comm *patient = self->comm;
  self->options = (cot_comm_options){.struct_size = sizeof self->options, .timeout = SANITIZED ? 1 : 0.6};
  require_ok(cot_comm_split(patient, 0, 0, &self->options, &self->comm));
  pthread_t cutter = self->rank == 1 ? job_start_helper(self, cut_link) : 0;
  cot_status status = COT_OK;
  while (status == COT_OK)
    status = cot_all_reduce(self->comm, data, data, LONG_COUNT, COT_F32, COT_SUM, NULL);
  require_status(status, COT_TIMEOUT, "is missing rank*the link to it is cut");
  if (self->rank == 1) pthread_join(cutter, NULL);
  // Of two equal sides, only that of rank 0 carries on.
  require_status(job_shrink(self), self->rank % 2 ? COT_EXCLUDED : COT_OK,
                 "no majority*COTERIE_ALLOW_MINORITY");
  if (self->comm && self->size == 2) require_members(self->comm, 0);
  if (self->comm && self->size == 4) require_members(self->comm, 0, 2);
  cot_comm_destroy(patient);
}

static void a_link_cut_in_mid_call_times_out(void **state) {
  (void)state;
  sandbox_need_privileges(CLONE_NEWNET | CLONE_NEWNS);
  job_run((job){.size = 2, .unjoined = true}, lose_the_link);
  job_run((job){.size = 4, .unjoined = true}, lose_the_link);
}

// The sender's kernel still holds its last messages, and would drop them if a frame came to a closed socket.
static void send_slowly_and_exit(job_rank *self) {
  enum { MESSAGES = 8 };
  move_in(self);
  if (self->rank == 1) require(system("tc qdisc add dev link0 root tbf rate 40mbit burst 8k limit 2m") == 0);
  for (int i = 0; i < MESSAGES && self->rank == 1; i++)
    require_ok(cot_send(self->comm, data, COT_EAGER_BYTES, COT_U8, 0, 0, NULL, NULL));
  job_raise(self, SENT);
  job_await(self, SENT, 2);
  if (self->rank == 1 && self->argument) _exit(0);
  if (self->rank == 1) return;
  sleep_seconds(0.01);
  for (int i = 0; i < MESSAGES; i++)
    require_ok(cot_recv(self->comm, data, COT_EAGER_BYTES, COT_U8, 1, 0, NULL, NULL, NULL));
}

static void a_slow_link_delivers_what_a_rank_sent_before_it_exited(void **state) {
  (void)state;
  sandbox_need_privileges(CLONE_NEWNET | CLONE_NEWNS);
  job_run((job){.size = 2, .unjoined = true}, send_slowly_and_exit);
  job_run((job){.size = 2, .unjoined = true, .argument = "_exit"}, send_slowly_and_exit);
  job_run((job){.size = 2, .unjoined = true, .transport = "ucx", .argument = "_exit"}, send_slowly_and_exit);
}

// The call takes longer than the timeout, and only each host's leader is on the network.
static void reduce_slowly(job_rank *self) {
  move_in(self);
  if (self->rank == 1) require(system("tc qdisc add dev link0 root tbf rate 5mbit burst 8k limit 2m") == 0);
  require_ok(cot_barrier(self->comm, NULL));
  require_ok(cot_comm_set_timeout(self->comm, 1.2));
  require_ok(cot_all_reduce(self->comm, data, data, (1 << 20) / sizeof(int32_t), COT_S32, COT_SUM, NULL));
}

static void progress_on_a_slow_link_restarts_every_ranks_timeout(void **state) {
  (void)state;
  sandbox_need_privileges(CLONE_NEWNET | CLONE_NEWNS);
  job_run((job){.size = 4, .unjoined = true}, reduce_slowly);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(collectives_are_right_and_cross_the_link_once),
      cmocka_unit_test(progress_on_a_slow_link_restarts_every_ranks_timeout),
      cmocka_unit_test(a_link_cut_in_mid_call_times_out),
      cmocka_unit_test(a_slow_link_delivers_what_a_rank_sent_before_it_exited)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Faults at the worst moments of a shrink across hosts. The survivors must end up in one group.
#include <math.h>
#include <signal.h>

#include "backends/tiered/tiered.h"
#include "comm/comm.h"
#include "support/job.h"
#include "transport/peer.h"

enum { READY, FIRST_DONE, ALL_DONE };

static atomic_int greetings_left;  // before the fault
static int fault;
static atomic_int ballots_left;  // before rank 0 is cut off
static atomic_bool far_away;     // so that its news is slow to come

__typeof__(network_send) __real_network_send, __wrap_network_send;
uint64_t __wrap_network_send(network_context *from, int to, const packet_header *header, const void *data,
                             send_mode mode) {
  if (header->frame.kind == PACKET_DATA && header->words[0] == 0 && atomic_fetch_sub(&greetings_left, 1) == 1)
    raise(fault);
  if (header->frame.kind == PACKET_BALLOT && atomic_fetch_sub(&ballots_left, 1) == 1) {
    if (header->rank == 0) raise(SIGSTOP);
    if (header->rank != 0) peer_lose(from->net->by_rank[0], "the link is cut");
  }
  if (header->frame.kind == PACKET_FAILURE && far_away) sleep_seconds(0.01);
  return __real_network_send(from, to, header, data, mode);
}

static void strike_at_greeting(int number, int signal) {
  fault = signal;
  atomic_store(&greetings_left, number);
}

static void start_together(job_rank *self, double timeout) {
  self->options = (cot_comm_options){.struct_size = sizeof self->options, .timeout = timeout};
  job_raise(self, READY);
  job_await(self, READY, self->size);
}

// Rank 3 has greeted rank 0, which can finish, but not rank 1, which cannot.
static void die_while_greeting(job_rank *self) {
  start_together(self, 5);
  far_away = self->rank % 2 == 0;
  if (self->rank == 3) strike_at_greeting(2, SIGKILL);
  require_ok(job_shrink(self));
  job_raise(self, FIRST_DONE);
  job_await(self, FIRST_DONE, 3);
  // On a busy machine, rank 0 may hear of the death before it has finished.
  if (cot_comm_size(self->comm) == 4) require_ok(job_shrink(self));
  require_members(self->comm, 0, 1, 2);
}

static void a_death_leaves_all_survivors_with_the_new_communicator_or_none(void **state) {
  (void)state;
  job_run((job){.size = 4, .hosts = "abcd", .killable = true}, die_while_greeting);
}

static void stop_while_greeting(job_rank *self) {
  start_together(self, SANITIZED ? 0.6 : 0.3);
  if (self->rank == 1) strike_at_greeting(1, SIGSTOP);
  cot_status status = job_shrink(self);
  if (self->rank == 0) {
    require_members(self->comm, 0);
    kill(self->board->pids[1], SIGCONT);
    job_await(self, ALL_DONE, 1);
    return;
  }
  // It has rank 0's greeting, so it may think that both have the new communicator.
  require_status(status == COT_OK ? job_shrink(self) : status, COT_EXCLUDED, "rank 1 came too late");
  job_raise(self, ALL_DONE);
}

static void a_rank_that_was_stopped_while_greeting_does_not_carry_on_alone(void **state) {
  (void)state;
  job_run((job){.size = 2, .hosts = "ab"}, stop_while_greeting);
}

// As if rank 0 had been stopped between deciding that all carry on and saying so.
static void decide_in_vain(job_rank *self) {
  start_together(self, SANITIZED ? 0.6 : 0.3);
  if (self->rank != 0) {
    require_ok(job_shrink(self));
    require_members(self->comm, 1, 2);
    job_raise(self, FIRST_DONE);
    return;
  }
  job_await(self, FIRST_DONE, 2);
  net_group *net = &tiered_of(self->comm->endpoint)->net;
  for (bool heard = false; !heard; sleep_seconds(0.001)) {
    network_lock();
    heard = net->decision.round == 1;
    if (heard) rank_set_add(&net->decision.members, 0);
    network_unlock();
  }
  require_status(job_shrink(self), COT_EXCLUDED, "rank 0 came too late");
}

static void nor_does_one_whose_decision_came_too_late(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "abc"}, decide_in_vain);
}

// As if all three had been chosen in round 1: rank 0 has left with its communicator, and rank 2 is silent.
static void outlast_a_fellow_member(job_rank *self) {
  cot_comm *comm = NULL;
  require_ok(cot_comm_split(self->comm, 0, 0, NULL, &comm));
  if (self->rank == 1) {
    int word;
    require_status(cot_recv(comm, &word, 1, COT_S32, 0, 0, NULL, NULL, NULL), COT_PEER_LOST, "has left");
    rank_set members = {{07}};
    join_params terms = {.limits.timeout = 0.1};
    require_status(net_survivors_agree(&tiered_of(comm->endpoint)->net, 2, &terms, &members), COT_EXCLUDED,
                   "no majority");
    job_raise(self, ALL_DONE);
  }
  if (self->rank == 2) job_await(self, ALL_DONE, 1);
  cot_comm_destroy(comm);
}

static void nor_does_one_whose_fellow_has_left_after_the_last_round(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "abc"}, outlast_a_fellow_member);
}

// Each rank has told the two others that it is present, and is about to say that it hears them.
static void lose_the_decider(job_rank *self) {
  atomic_store(&ballots_left, 3);
  start_together(self, INFINITY);
  require_ok(job_shrink(self));
  require_members(self->comm, 1, 2);
  job_meet(self, ALL_DONE, 2);
  if (self->rank == 1) kill(self->board->pids[0], SIGKILL);
}

static void a_decider_that_is_cut_off_is_not_waited_for(void **state) {
  (void)state;
  job_run((job){.size = 3, .hosts = "abc", .killable = true}, lose_the_decider);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_death_leaves_all_survivors_with_the_new_communicator_or_none),
      cmocka_unit_test(a_rank_that_was_stopped_while_greeting_does_not_carry_on_alone),
      cmocka_unit_test(nor_does_one_whose_decision_came_too_late),
      cmocka_unit_test(nor_does_one_whose_fellow_has_left_after_the_last_round),
      cmocka_unit_test(a_decider_that_is_cut_off_is_not_waited_for),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

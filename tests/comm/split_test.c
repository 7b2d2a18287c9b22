// Splits, and making several local ranks from one thread.
#include <limits.h>

#include "comm/comm.h"
#include "support/exercise.h"
#include "support/placements.h"

static void split_in_several_ways(job_rank *self) {
  int rank = self->rank;
  cot_comm *child = NULL;
  static const int colors[] = {INT_MAX, 0, INT_MAX, COT_NO_COLOR, 0, INT_MAX};
  static const int keys[] = {INT_MAX, 5, INT_MIN, 0, 5, 0};
  require_ok(cot_comm_split(self->comm, colors[rank], keys[rank], NULL, &child));
  if (colors[rank] == COT_NO_COLOR) require(!child);
  if (colors[rank] == 0) require_members(child, 1, 4);
  if (colors[rank] == INT_MAX) require_members(child, 2, 5, 0);
  if (child)
    require(cot_comm_parent_rank(child, cot_comm_rank(child)) == rank &&
            cot_comm_timeout(child) == cot_comm_timeout(self->comm));
  require(cot_comm_parent_rank(child, -1) == COT_NO_RANK && cot_comm_parent_rank(child, 3) == COT_NO_RANK);
  cot_comm_destroy(child);

  require_ok(cot_comm_split(self->comm, COT_NO_COLOR, 0, NULL, &child));
  require(!child);
  require_ok(cot_comm_split(self->comm, rank, 0, &(cot_comm_options){.timeout = 99}, &child));
  require_members(child, rank);
  require(cot_comm_timeout(child) == 99);
  // A child's failure is its own.
  cot_comm_abort(child);
  require_working(self->comm);
  cot_comm_destroy(child);

  // Halves of halves, in reverse, which outlive their parents.
  for (int level = 0; level < 2; level++) {
    int old_rank = cot_comm_rank(self->comm);
    require_ok(cot_comm_split(self->comm, old_rank % 2, -old_rank, NULL, &child));
    cot_comm_destroy(self->comm);
    self->comm = child;
    if (level == 0) require_members(child, 4 + old_rank % 2, 2 + old_rank % 2, old_rank % 2);
    if (level == 1 && old_rank == 1) require_members(child, 1);
    if (level == 1 && old_rank != 1) require_members(child, 2, 0);
    exercise(child, (uint64_t)level, 6);
  }
}

static void colors_keys_and_nesting(void **state) {
  (void)state;
  for (int threads = 1; threads <= 7; threads += 3)
    job_run_placed((job){.size = 6, .threads = threads}, split_in_several_ways);
}

// One thread drives all of them, through a stream each.
static void require_all_working(cot_comm *const *comms, size_t count) {
  cot_stream *streams[4];
  int32_t sums[4];
  for (size_t i = 0; i < count; i++) {
    sums[i] = 1;
    require_ok(cot_stream_create(NULL, &streams[i]));
    if (comms[i]) require_ok(cot_all_reduce(comms[i], &sums[i], &sums[i], 1, COT_S32, COT_SUM, streams[i]));
  }
  for (size_t i = 0; i < count; i++) {
    require_ok(cot_stream_synchronize(streams[i]));
    require(!comms[i] || sums[i] == cot_comm_size(comms[i]));
    cot_stream_destroy(streams[i]);
  }
}

static void destroy_all(cot_comm **comms, size_t count) {
  for (size_t i = 0; i < count; i++) cot_comm_destroy(comms[i]);
}

static void make_many(job_rank *self) {
  enum { LOCAL = 3 };
  const int ranks[LOCAL] = {4 + self->rank, self->rank, 2 + self->rank};
  cot_device *devices[LOCAL] = {cot_device_host(), NULL, cot_device_host()};
  cot_comm *comms[LOCAL];
  cot_comm *children[LOCAL];
  require_ok(cot_comm_create_many(&self->id, 6, ranks, devices, LOCAL, &self->options, comms));
  for (int i = 0; i < LOCAL; i++) require(cot_comm_rank(comms[i]) == ranks[i]);
  require_all_working(comms, LOCAL);

  const int keys[LOCAL] = {0, 1, 0};
  require_status(cot_comm_split_many(comms, (int[]){0, -5, 0}, keys, LOCAL, NULL, children),
                 COT_INVALID_ARGUMENT, "color is -5");
  require_status(cot_comm_split_many(comms, keys, NULL, LOCAL, NULL, children), COT_INVALID_ARGUMENT,
                 "keys is NULL");
  require_status(cot_comm_split_many(comms, keys, keys, LOCAL, NULL, NULL), COT_INVALID_ARGUMENT,
                 "out is NULL");
  require_status(cot_comm_split_many(NULL, keys, keys, LOCAL, NULL, children), COT_INVALID_ARGUMENT,
                 "comms is NULL");
  require_status(cot_comm_split_many((cot_comm *[]){comms[0], comms[0]}, keys, keys, 2, NULL, children),
                 COT_INVALID_ARGUMENT, "comms[1] repeats comms[0]");
  require_ok(cot_comm_split_many(comms, (int[]){7, 7, COT_NO_COLOR}, keys, LOCAL, NULL, children));
  require(!children[2] && cot_comm_rank(children[0]) == self->rank &&
          cot_comm_rank(children[1]) == 2 + self->rank);
  require(cot_comm_parent_rank(children[0], 1) == 5 && cot_comm_parent_rank(children[0], 2) == 0);
  require_all_working(children, LOCAL);
  destroy_all(children, LOCAL);

  if (self->rank == 1) cot_comm_abort(comms[2]);
  require_status(cot_comm_split_many(comms, keys, keys, LOCAL, NULL, children), COT_CANCELLED,
                 "rank 3 aborted");
  require(!children[0] && !children[1] && !children[2]);
  destroy_all(comms, LOCAL);
}

static void one_thread_makes_and_splits_several_ranks(void **state) {
  (void)state;
  job_run_placed((job){.size = 2, .unjoined = true}, make_many);
}

static void make_many_in_vain(job_rank *self) {
  cot_comm *comms[2];
  self->options.timeout = 0.2;
  require_status(cot_comm_create_many(&self->id, 3, (int[]){0, 2}, NULL, 2, &self->options, comms),
                 COT_TIMEOUT, "set-up is missing");
  require(!comms[0] && !comms[1]);
}

static void all_local_ranks_fail_together(void **state) {
  (void)state;
  job_run_placed((job){.size = 1, .unjoined = true}, make_many_in_vain);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(colors_keys_and_nesting),
      cmocka_unit_test(one_thread_makes_and_splits_several_ranks),
      cmocka_unit_test(all_local_ranks_fail_together),
  };
  return run_everywhere(tests, LENGTH_OF(tests), argc, argv);
}

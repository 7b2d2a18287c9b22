// The clique cache.
#include "program/rig.h"

static void check_clique(cot_comm *comm, const int *members, int count, int device) {
  int gathered[4];
  require(cot_comm_size(comm) == count && members[cot_comm_rank(comm)] == device);
  require_ok(cot_all_gather(comm, &device, gathered, 1, COT_S32, NULL));
  require(memcmp(gathered, members, (size_t)count * sizeof(int)) == 0);
}

// The first pair stays as it was when the second turns round.
static void regroup(cot_topology *topology, int rank) {
  static const int pairs[][2][2] = {{{0, 2048}, {4096, 6144}}, {{0, 2048}, {6144, 4096}}};
  cot_comm *comms[2], *again, *other;
  int device = 2048 * rank;
  for (int round = 0; round < 2; round++) {
    require_ok(
        cot_topology_comm(topology, pairs[round][rank / 2], 2, device, COT_STREAM_MAIN, NULL, &comms[round]));
    check_clique(comms[round], pairs[round][rank / 2], 2, device);
  }
  require((comms[0] == comms[1]) == (rank < 2));
  require_ok(cot_topology_comm(topology, pairs[0][rank / 2], 2, device, COT_STREAM_MAIN,
                               &(cot_comm_options){.backend = "shm"}, &again));
  require_ok(cot_topology_comm(topology, pairs[0][rank / 2], 2, device, COT_STREAM_P2P0, NULL, &other));
  require(again == comms[0] && other != comms[0]);
}

// A store on the job's board, of one id and of where each clique's rank 0 is, which is the same for all.
enum { HOME = JOB_MOST_RANKS - 1 };

static cot_status board_set(void *self, const char *key, const void *value, size_t size) {
  if (strstr(key, "/home/")) {
    ((job_rank *)self)->board->values[HOME] = *(const int64_t *)value;
    return COT_OK;
  }
  require(strcmp(key, "coterie/group/0") == 0);
  memcpy(((job_rank *)self)->board->notes, value, size);
  job_raise(self, 0);
  return COT_OK;
}

static cot_status board_get(void *self, const char *key, void *value, size_t capacity, size_t *size) {
  job_board *board = ((job_rank *)self)->board;
  if (strstr(key, "/hosts/")) {
    int64_t home = strstr(key, "/home/") ? board->values[HOME] : 0;
    memcpy(value, &home, *size = sizeof home);
    return home ? COT_OK : COT_NOT_FOUND;
  }
  require(strcmp(key, "coterie/group/0") == 0);
  if (!atomic_load(&board->flags[0])) return COT_NOT_FOUND;
  memcpy(value, board->notes, *size = capacity);
  return COT_OK;
}

static void board_release(void *context) {
  job_rank *self = context;
  self->board->values[self->rank]++;
}

static void meet_through_a_store(job_rank *self) {
  cot_comm_options options = self->options;
  cot_topology *topology;
  require_status(cot_topology_create(NULL, self->size, self->rank, &options, &topology), COT_INVALID_ARGUMENT,
                 "no store");
  require_ok(
      cot_store_create(&(cot_store_callbacks){0, self, board_set, board_get, board_release}, &options.store));
  require_ok(cot_topology_create(NULL, self->size, self->rank, &options, &topology));
  cot_store_release(options.store);
  regroup(topology, self->rank);
  require(self->board->values[self->rank] == 0);
  cot_topology_release(topology);
  require(self->board->values[self->rank] == 1);
}

static void each_clique_is_made_once_from_the_id_in_the_store(void **state) {
  (void)state;
  on_devices(4, meet_through_a_store, NULL);
}

static void a_failure_is_cached_too(void **state) {
  (void)state;
  cot_topology *topology;
  cot_comm *comm;
  assert_ok(cot_topology_create(NULL, 1, 0, NULL, &topology));
  const int members[] = {7, 5, 7};
  assert_status(cot_topology_comm(topology, members, 2, 7, COT_STREAM_MAIN,
                                  &(cot_comm_options){.timeout = 0.05}, &comm),
                COT_TIMEOUT, "the clique of devices {7,5}");
  assert_status(cot_topology_comm(topology, members, 2, 7, COT_STREAM_MAIN, NULL, &comm), COT_TIMEOUT,
                "after 0.05 s");
  assert_null(comm);
  assert_status(cot_topology_comm(topology, members, 2, 6, COT_STREAM_MAIN, NULL, &comm),
                COT_INVALID_ARGUMENT, "device 6 is not among");
  assert_status(cot_topology_comm(topology, members, 3, 5, COT_STREAM_MAIN, NULL, &comm),
                COT_INVALID_ARGUMENT, "device 7 twice");
  assert_status(cot_topology_comm(topology, members, 1, 7, (cot_stream_kind)5, NULL, &comm),
                COT_INVALID_ARGUMENT, "cot_stream_kind");
  cot_topology_release(topology);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_clique_is_made_once_from_the_id_in_the_store),
      cmocka_unit_test(a_failure_is_cached_too),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Heat spreads round a ring. Each rank owns a stretch of it, and at each step puts its two end cells into its
// neighbours' halos, with a signal. There is no barrier in the loop.
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 16, STEPS = 100, LEFT = 0, RIGHT = 1 };

// A neighbour can be one step ahead and no more, so two copies that take turns keep it from overwriting a
// halo that is still being read.
typedef struct {
  double cells[2][1 + CELLS + 1];
  uint64_t halos_from[2];  // how many each neighbour has sent
} stretch;

static void check(cot_status status) {
  if (status == COT_OK) return;
  fprintf(stderr, "%s: %s\n", cot_status_name(status), cot_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  cot_comm *comm;
  stretch *own;
  check(cot_comm_from_env(NULL, &comm));
  check(cot_alloc(comm, sizeof *own, (void **)&own));
  int rank = cot_comm_rank(comm);
  int size = cot_comm_size(comm);
  int left = (rank + size - 1) % size;
  int right = (rank + 1) % size;
  if (rank == 0) own->cells[0][1] = 100;

  for (uint64_t step = 0; step < STEPS; step++) {
    double *now = own->cells[step % 2];
    double *next = own->cells[(step + 1) % 2];
    // A place in a neighbour's memory is named by the same place in our own.
    check(cot_put_signal(comm, &now[1], &now[CELLS + 1], 1, COT_F64, &own->halos_from[RIGHT], COT_SIGNAL_ADD,
                         1, left, NULL));
    check(cot_put_signal(comm, &now[CELLS], &now[0], 1, COT_F64, &own->halos_from[LEFT], COT_SIGNAL_ADD, 1,
                         right, NULL));
    check(cot_signal_wait(comm, &own->halos_from[LEFT], COT_GT, step, left, NULL));
    check(cot_signal_wait(comm, &own->halos_from[RIGHT], COT_GT, step, right, NULL));
    for (int i = 1; i <= CELLS; i++) next[i] = (now[i - 1] + 2 * now[i] + now[i + 1]) / 4;
  }

  double heat = 0;
  for (int i = 1; i <= CELLS; i++) heat += own->cells[STEPS % 2][i];
  printf("rank %d holds %.2f of the 100 units of heat\n", rank, heat);

  cot_free(own);
  cot_comm_destroy(comm);
  return EXIT_SUCCESS;
}

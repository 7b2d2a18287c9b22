// Every rank brings four numbers, and every rank gets their sums.
//
//   cc all_reduce.c $(pkg-config --cflags --libs coterie) -o all_reduce
//   coterie run -n 4 ./all_reduce
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cot_status status) {
  if (status == COT_OK) return;
  fprintf(stderr, "%s: %s\n", cot_status_name(status), cot_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  cot_comm *comm;
  check(cot_comm_from_env(NULL, &comm));
  int rank = cot_comm_rank(comm);

  float values[4];
  for (int i = 0; i < 4; i++) values[i] = (float)(rank + i);

  // In place. With no stream, the call returns when the sums are there.
  check(cot_all_reduce(comm, values, values, 4, COT_F32, COT_SUM, NULL));
  printf("rank %d of %d: %g %g %g %g\n", rank, cot_comm_size(comm), values[0], values[1], values[2],
         values[3]);

  cot_comm_destroy(comm);
  return EXIT_SUCCESS;
}

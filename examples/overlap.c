// Data-parallel training in miniature: each layer's gradients are averaged on a stream while the next layer's
// are being computed.
#include <coterie/coterie.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 8, WEIGHTS = 1 << 18 };

static void check(cot_status status) {
  if (status == COT_OK) return;
  fprintf(stderr, "%s: %s\n", cot_status_name(status), cot_last_error());
  exit(EXIT_FAILURE);
}

static void compute_gradients(float *gradients, int layer, int rank) {
  for (int i = 0; i < WEIGHTS; i++) gradients[i] = (float)(layer + rank + i % 2);
}

int main(void) {
  static float gradients[LAYERS][WEIGHTS];
  cot_comm *comm;
  cot_stream *stream;
  check(cot_comm_from_env(NULL, &comm));
  check(cot_stream_create(NULL, &stream));

  cot_event *averaged[LAYERS];
  for (int layer = LAYERS - 1; layer >= 0; layer--) {
    compute_gradients(gradients[layer], layer, cot_comm_rank(comm));
    // This only queues the call, so the loop goes straight on to the next layer.
    check(cot_all_reduce(comm, gradients[layer], gradients[layer], WEIGHTS, COT_F32, COT_AVG, stream));
    check(cot_stream_record(stream, &averaged[layer]));
  }

  double total = 0;
  for (int layer = LAYERS - 1; layer >= 0; layer--) {
    check(cot_event_wait(averaged[layer]));
    cot_event_release(averaged[layer]);
    for (int i = 0; i < WEIGHTS; i++) total += gradients[layer][i];
  }
  printf("rank %d: mean gradient %g\n", cot_comm_rank(comm), total / (double)(LAYERS * WEIGHTS));

  cot_stream_destroy(stream);
  cot_comm_destroy(comm);
  return EXIT_SUCCESS;
}

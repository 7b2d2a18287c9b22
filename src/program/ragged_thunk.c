// The ragged all-to-all thunk. Senders choose where their rows land, so the ranks first tell each other that,
// and then move one entry for each peer at a time.
#include <coterie/collectives.h>
#include <inttypes.h>
#include <stdlib.h>

#include "comm/comm.h"
#include "program/executor.h"

enum { INPUT, INPUT_OFFSETS, SEND_SIZES, OUTPUT_OFFSETS, RECV_SIZES, OUTPUT };

typedef struct {
  int64_t offset;
  int64_t size;
} row_range;

cot_status ragged_thunk_set_up(node *self) {
  size_t entries = node_shape(self, SEND_SIZES)->element_count;
  self->peers->scratch =
      malloc(entries * sizeof(row_range) + 4 * (size_t)self->peers->comm->size * sizeof(size_t));
  return self->peers->scratch ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory for %zu entries", entries);
}

static int64_t entry_of(const node *self, size_t table, size_t index) {
  const dtype_traits *type = &dtype_table[node_shape(self, table)->dtype];
  uint64_t bits = 0, sign = (uint64_t)(type->family == DTYPE_SIGNED) << (8 * type->size - 1);
  memcpy(&bits, (const char *)self->addresses[table] + index * type->size, type->size);
  return (int64_t)((bits ^ sign) - sign);
}

static row_range rows_sent(const node *self, size_t offsets, size_t index) {
  return (row_range){entry_of(self, offsets, index), entry_of(self, SEND_SIZES, index)};
}

static cot_status check_rows(const node *self, size_t array, row_range rows, size_t index) {
  size_t limit = node_shape(self, array)->dims[0];
  if (!rows.size || ((uint64_t)rows.offset <= limit && (uint64_t)rows.size <= limit - (size_t)rows.offset))
    return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "entry %zu has %" PRId64 " rows from row %" PRId64 ", but the %s has %zu",
              index, rows.size, rows.offset, array == INPUT ? "input" : "output", limit);
}

// Fills `landings` with where each peer's rows go.
static cot_status exchange_landings(const node *self, row_range *landings, size_t entries, size_t per_rank) {
  for (size_t i = 0; i < entries; i++) {
    landings[i] = rows_sent(self, OUTPUT_OFFSETS, i);
    TRY(check_rows(self, INPUT, rows_sent(self, INPUT_OFFSETS, i), i));
    TRY(check_rows(self, OUTPUT, landings[i], i));
  }
  TRY(cot_all_to_all(self->peers->comm, landings, landings, 2 * per_rank, COT_S64, NULL));
  for (size_t i = 0; i < entries; i++) {
    int64_t expected = entry_of(self, RECV_SIZES, i);
    if (expected == landings[i].size) continue;
    return FAIL(COT_MISMATCH, "entry %zu expects %" PRId64 " rows, but rank %zu sends %" PRId64, i, expected,
                i / per_rank, landings[i].size);
  }
  return COT_OK;
}

static cot_status exchange_rows(cot_executor *executor, node *self) {
  (void)executor;
  cot_comm *comm = self->peers->comm;
  const cot_shape *input = node_shape(self, INPUT);
  size_t ranks = (size_t)comm->size, entries = node_shape(self, SEND_SIZES)->element_count;
  size_t per_rank = entries / ranks, row = input->dims[0] ? input->element_count / input->dims[0] : 0;
  row_range *landings = self->peers->scratch;
  TRY(exchange_landings(self, landings, entries, per_rank));

  size_t *send_counts = (size_t *)(landings + entries), *send_offsets = send_counts + ranks;
  size_t *recv_counts = send_offsets + ranks, *recv_offsets = recv_counts + ranks;
  for (size_t round = 0; round < per_rank; round++) {
    for (size_t rank = 0; rank < ranks; rank++) {
      row_range sent = rows_sent(self, INPUT_OFFSETS, rank * per_rank + round);
      row_range received = landings[rank * per_rank + round];
      send_counts[rank] = (size_t)sent.size * row;
      send_offsets[rank] = sent.size ? (size_t)sent.offset * row : 0;
      recv_counts[rank] = (size_t)received.size * row;
      recv_offsets[rank] = received.size ? (size_t)received.offset * row : 0;
    }
    TRY(cot_ragged_all_to_all(comm, self->addresses[INPUT], self->addresses[OUTPUT], send_counts,
                              send_offsets, recv_counts, recv_offsets, input->dtype, NULL));
  }
  return COT_OK;
}

cot_status ragged_thunk_run(cot_executor *executor, node *self) {
  return executor->gpu ? node_run_mirrored(executor, self, INPUT_OFFSETS, OUTPUT, exchange_rows)
                       : exchange_rows(executor, self);
}

#include <coterie/coterie.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "entrant.h"

static cot_comm *comm;
static void *flag;

static void require(cot_status status) {
  if (status != COT_OK) errx(EXIT_FAILURE, "%s: %s", cot_status_name(status), cot_last_error());
}

static void all_reduce(const call *c) {
  require(cot_all_reduce(comm, c->src, c->dst, c->count, COT_F32, COT_SUM, NULL));
}

static void all_reduce_bf16(const call *c) {
  require(cot_all_reduce(comm, c->src, c->dst, 2 * c->count, COT_BF16, COT_SUM, NULL));
}

static void all_reduce_f16(const call *c) {
  require(cot_all_reduce(comm, c->src, c->dst, 2 * c->count, COT_F16, COT_SUM, NULL));
}

static void all_gather(const call *c) {
  require(cot_all_gather(comm, c->src, c->dst, c->count, COT_F32, NULL));
}

static void reduce_scatter(const call *c) {
  require(cot_reduce_scatter(comm, c->src, c->dst, c->count, COT_F32, COT_SUM, NULL));
}

static void all_to_all(const call *c) {
  require(cot_all_to_all(comm, c->src, c->dst, c->count, COT_F32, NULL));
}

static void permute(const call *c) {
  require(cot_permute(comm, c->src, c->dst, c->count, COT_F32, c->previous, &c->next, 1, NULL));
}

static void ping_pong(const call *c) {
  if (c->rank == 0) require(cot_send(comm, c->src, c->count, COT_F32, c->next, 0, NULL, NULL));
  require(cot_recv(comm, c->dst, c->count, COT_F32, c->previous, 0, NULL, NULL, NULL));
  if (c->rank != 0) require(cot_send(comm, c->src, c->count, COT_F32, c->next, 0, NULL, NULL));
}

static void put_signal(const call *c) {
  static uint64_t trip;
  trip++;
  if (c->rank != 0) require(cot_signal_wait(comm, flag, COT_EQ, trip, c->previous, NULL));
  require(cot_put_signal(comm, c->src, c->dst, c->count, COT_F32, flag, COT_SIGNAL_SET, trip, c->next, NULL));
  if (c->rank == 0) require(cot_signal_wait(comm, flag, COT_EQ, trip, c->previous, NULL));
}

void (*const entrant_calls[OPERATION_COUNT])(const call *) = {
    [ALL_REDUCE] = all_reduce,
    [ALL_GATHER] = all_gather,
    [REDUCE_SCATTER] = reduce_scatter,
    [ALL_TO_ALL] = all_to_all,
    [PERMUTE] = permute,
    [PING_PONG] = ping_pong,
    [PUT_SIGNAL] = put_signal,
    [ALL_REDUCE_BF16] = all_reduce_bf16,
    [ALL_REDUCE_F16] = all_reduce_f16,
};

const char *entrant_start(int *rank, int *size) {
  static char version[64];
  require(cot_comm_from_env(NULL, &comm));
  require(cot_alloc(comm, sizeof(uint64_t), &flag));
  *rank = cot_comm_rank(comm);
  *size = cot_comm_size(comm);
  snprintf(version, sizeof version, "Coterie %s", cot_version());
  return version;
}

void entrant_stop(void) {
  cot_free(flag);
  cot_comm_destroy(comm);
}

float *entrant_allocate(size_t bytes, bool symmetric) {
  if (!symmetric) return malloc(bytes);
  void *memory;
  require(cot_alloc(comm, bytes, &memory));
  return memory;
}

void entrant_free(float *memory, bool symmetric) { (symmetric ? cot_free : free)(memory); }

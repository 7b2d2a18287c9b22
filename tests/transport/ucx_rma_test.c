// UCX's own put and get, on its emulation of them over TCP, which checks no key.
#include <stdlib.h>

#include "support/job.h"
#include "transport/ucx/worker.h"

enum { BYTES = (3 << 20) + 1001, ROUNDS = 4 };
enum { FREED, SHRUNK, WRITTEN };

static ucx_functions real;
static atomic_size_t registrations, put_bytes, got_bytes, packet_bytes;
static atomic_int puts_until_failure;

// The latest put, to be made again by a rank that has been left out.
static struct {
  void *endpoint;
  uint64_t address;
  char key[512];
} latest;
static size_t key_bytes;

static ucx_status count_map(void *context, const ucx_map_params *params, void **handle) {
  atomic_fetch_add(&registrations, 1);
  return real.ucp_mem_map(context, params, handle);
}

static ucx_status measure_key(void *context, void *handle, void **packed, size_t *bytes) {
  ucx_status status = real.ucp_rkey_pack(context, handle, packed, bytes);
  require((key_bytes = *bytes) <= sizeof latest.key);
  return status;
}

static ucx_status keep_key(void *endpoint, const void *packed, void **key) {
  memcpy(latest.key, packed, key_bytes);
  return real.ucp_ep_rkey_unpack(endpoint, packed, key);
}

static void *count_put(void *endpoint, const void *data, size_t bytes, uint64_t address, void *key,
                       const ucx_request_params *params) {
  require(bytes < UCX_BULK_BYTES || params->op_attr_mask & UCX_REQUEST_MEMORY_HANDLE);
  if (atomic_fetch_sub(&puts_until_failure, 1) == 1) return (void *)-3;  // NOLINT(performance-no-int-to-ptr)
  atomic_fetch_add(&put_bytes, bytes);
  latest.endpoint = endpoint;
  latest.address = address;
  return real.ucp_put_nbx(endpoint, data, bytes, address, key, params);
}

static void *count_get(void *endpoint, void *data, size_t bytes, uint64_t address, void *key,
                       const ucx_request_params *params) {
  require(bytes < UCX_BULK_BYTES || params->op_attr_mask & UCX_REQUEST_MEMORY_HANDLE);
  if (bytes > sizeof(uint64_t)) atomic_fetch_add(&got_bytes, bytes);
  return real.ucp_get_nbx(endpoint, data, bytes, address, key, params);
}

static void *count_send(void *endpoint, unsigned id, const void *header, size_t header_bytes,
                        const void *data, size_t bytes, const ucx_request_params *params) {
  if (bytes >= UCX_BULK_BYTES) atomic_fetch_add(&packet_bytes, bytes);
  return real.ucp_am_send_nbx(endpoint, id, header, header_bytes, data, bytes, params);
}

static uint8_t *join_and_allocate(job_rank *self) {
  require(setenv("COTERIE_UCX_RMA", "1", 1) == 0);
  require_ok(ucx_load(NULL));
  real = ucx;
  ucx.ucp_mem_map = count_map;
  ucx.ucp_rkey_pack = measure_key;
  ucx.ucp_ep_rkey_unpack = keep_key;
  ucx.ucp_put_nbx = count_put;
  ucx.ucp_get_nbx = count_get;
  ucx.ucp_am_send_nbx = count_send;
  require_ok(job_join(self));
  uint8_t *memory = NULL;
  require_ok(cot_alloc(self->comm, BYTES, (void **)&memory));
  return memory;
}

static uint8_t pattern(size_t at, int round) { return (uint8_t)(at / 4099 + at + (size_t)round); }

// The short put must not land after the long one.
static void put_and_get(job_rank *self, uint8_t *memory, int round) {
  static uint8_t data[BYTES];
  for (size_t at = 0; at < BYTES; at++) data[at] = pattern(at, round);
  require_ok(cot_put(self->comm, data + 1, memory, 100, COT_U8, 1 - self->rank, NULL));
  require_ok(cot_put(self->comm, data, memory, BYTES, COT_U8, 1 - self->rank, NULL));
  require_ok(cot_barrier(self->comm, NULL));
  require(memcmp(memory, data, BYTES) == 0);
  require_ok(cot_get(self->comm, memory + 3, data, BYTES - 3, COT_U8, 1 - self->rank, NULL));
  require(memcmp(memory + 3, data, BYTES - 3) == 0);
  require_ok(cot_barrier(self->comm, NULL));
}

static void run_pair(void (*body)(job_rank *self)) {
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx", .unjoined = true}, body);
}

static void count_costs(job_rank *self) {
  uint8_t *memory = join_and_allocate(self);
  for (int round = 0; round < ROUNDS; round++) put_and_get(self, memory, round);
  require(atomic_load(&put_bytes) == (size_t)ROUNDS * BYTES);
  require(atomic_load(&got_bytes) == (size_t)ROUNDS * (BYTES - 3));
  require(atomic_load(&packet_bytes) == 0 && atomic_load(&registrations) == 2);
  cot_free(memory);
}

static void long_accesses_are_ucxs_own_on_memory_that_is_registered_once(void **state) {
  (void)state;
  run_pair(count_costs);
}

static void fail_a_put(job_rank *self) {
  uint8_t *memory = join_and_allocate(self);
  atomic_store(&puts_until_failure, 7);
  put_and_get(self, memory, 0);
  require(atomic_load(&packet_bytes) > 0);
  atomic_store(&put_bytes, 0);
  put_and_get(self, memory, 1);
  require(atomic_load(&put_bytes) == 0);
  cot_free(memory);
  require_ok(cot_alloc(self->comm, BYTES, (void **)&memory));
  put_and_get(self, memory, 2);
  require(atomic_load(&put_bytes) == BYTES);
  cot_free(memory);
}

static void after_a_failed_put_packets_serve_that_allocation(void **state) {
  (void)state;
  run_pair(fail_a_put);
}

static ucx_status refuse_map(void *context, const ucx_map_params *params, void **handle) {
  (void)context, (void)params, (void)handle;
  atomic_fetch_add(&registrations, 1);
  return -3;
}

static void fail_to_register(job_rank *self) {
  uint8_t *memory = join_and_allocate(self);
  network_lock();
  ucx.ucp_mem_map = refuse_map;
  network_unlock();
  require_ok(cot_barrier(self->comm, NULL));
  for (int round = 0; round < ROUNDS; round++) put_and_get(self, memory, round);
  require(atomic_load(&put_bytes) == 0 && atomic_load(&registrations) == 2);
  cot_free(memory);
}

static void a_registration_that_is_refused_is_not_tried_again(void **state) {
  (void)state;
  run_pair(fail_to_register);
}

static void reach_for_freed_memory(job_rank *self) {
  static uint8_t data[BYTES];
  uint8_t *memory = join_and_allocate(self);
  put_and_get(self, memory, 0);
  if (self->rank == 0) {
    cot_free(memory);
    job_raise(self, FREED);
    job_await(self, WRITTEN, 1);
    return;
  }
  job_await(self, FREED, 1);
  if (self->argument) require_ok(cot_put(self->comm, data, memory, BYTES, COT_U8, 0, NULL));
  require_status(cot_get(self->comm, memory, data, BYTES, COT_U8, 0, NULL), COT_INVALID_ARGUMENT,
                 "rank 1 gets from memory that rank 0 has freed");
  job_raise(self, WRITTEN);
  cot_free(memory);
}

static void freed_memory_takes_no_put_and_gives_no_get(void **state) {
  (void)state;
  run_pair(reach_for_freed_memory);
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx", .unjoined = true, .argument = "put first"},
          reach_for_freed_memory);
}

static void note_done(void *request, ucx_status status, void *done) {
  require(status == UCX_OK);
  if (request) ucx.ucp_request_free(request);
  *(bool *)done = true;
}

// As if the rank had been stopped with this put on its way.
static void repeat_latest_put(void) {
  static const char junk[64] = "junk";
  network_lock();
  void *key = NULL;
  bool done = false;
  require(real.ucp_ep_rkey_unpack(latest.endpoint, latest.key, &key) == UCX_OK);
  void *request =
      real.ucp_put_nbx(latest.endpoint, junk, sizeof junk, latest.address, key, &(ucx_request_params){0});
  if (ucx_is_request(request)) ucx.ucp_request_free(request);
  ucx_request_params params = {
      .op_attr_mask = UCX_REQUEST_CALLBACK | UCX_REQUEST_USER_DATA, .cb.send = note_done, .user_data = &done};
  request = ucx.ucp_ep_flush_nbx(latest.endpoint, &params);
  if (!ucx_is_request(request)) note_done(NULL, (ucx_status)(intptr_t)request, &done);
  while (!done) ucx_progress();
  ucx.ucp_rkey_destroy(key);
  network_unlock();
}

static void put_after_a_shrink(job_rank *self) {
  uint8_t *memory = join_and_allocate(self);
  put_and_get(self, memory, 0);
  put_and_get(self, memory, 1);
  job_sync(self);
  if (self->rank == 0) {
    cot_comm *next = NULL;
    require_ok(cot_comm_shrink(self->comm, &(cot_comm_options){sizeof self->options, .timeout = 0.2}, &next));
    require_members(next, 0);
    job_raise(self, SHRUNK);
    job_await(self, WRITTEN, 1);
    for (size_t at = 0; at < BYTES; at++) require(memory[at] == pattern(at, 1));
    cot_comm_destroy(next);
  } else {
    job_await(self, SHRUNK, 1);
    repeat_latest_put();
    job_raise(self, WRITTEN);
  }
  cot_free(memory);
}

static void a_rank_that_is_left_out_cannot_write_with_its_key(void **state) {
  (void)state;
  run_pair(put_after_a_shrink);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(long_accesses_are_ucxs_own_on_memory_that_is_registered_once),
      cmocka_unit_test(after_a_failed_put_packets_serve_that_allocation),
      cmocka_unit_test(a_registration_that_is_refused_is_not_tried_again),
      cmocka_unit_test(freed_memory_takes_no_put_and_gives_no_get),
      cmocka_unit_test(a_rank_that_is_left_out_cannot_write_with_its_key),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// After a reset in its handshake, an endpoint of UCX's may never send anything, and never report an error.
#include "support/job.h"
#include "transport/ucx/worker.h"

enum { CANCELLED = -16 };

static ucx_functions real;
static void *stuck_endpoint;
static bool replaced;
static ucx_request_params held[64];
static size_t held_count;

static void *hold_send(void *endpoint, unsigned id, const void *header, size_t header_bytes, const void *data,
                       size_t bytes, const ucx_request_params *params) {
  if (replaced) return real.ucp_am_send_nbx(endpoint, id, header, header_bytes, data, bytes, params);
  require(held_count < LENGTH_OF(held));
  stuck_endpoint = endpoint;
  held[held_count] = *params;
  return &held[held_count++];
}

static void *cancel_sends(void *endpoint, const ucx_request_params *params) {
  for (size_t i = 0; !replaced && i < held_count; i++) held[i].cb.send(NULL, CANCELLED, held[i].user_data);
  replaced |= endpoint == stuck_endpoint;
  return real.ucp_ep_close_nbx(endpoint, params);
}

static void join_with_a_stuck_endpoint(job_rank *self) {
  require_ok(ucx_load(NULL));
  real = ucx;
  if (self->rank == 1) {
    ucx.ucp_am_send_nbx = hold_send;
    ucx.ucp_ep_close_nbx = cancel_sends;
  }
  require_ok(job_join(self));
  require_working(self->comm);
  require(replaced == (self->rank == 1));
}

static void an_endpoint_that_never_connects_is_replaced(void **state) {
  (void)state;
  if (ucx_has_fabric()) {
    print_message("This host has a fabric, on which a slow handshake is left alone\n");
    skip();
  }
  job_run((job){.size = 2, .hosts = "ab", .backend = "ucx", .timeout = 20, .unjoined = true},
          join_with_a_stuck_endpoint);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_endpoint_that_never_connects_is_replaced)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

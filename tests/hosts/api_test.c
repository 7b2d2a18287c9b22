// The library's own declarations of UCX's interface, against UCX's headers.
#include "transport/ucx/api.h"

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>

#include "support/test.h"

#define SAME_FIELD(ours, theirs, field)                                   \
  do {                                                                    \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, field));     \
    assert_int_equal(sizeof((ours){0}.field), sizeof((theirs){0}.field)); \
  } while (0)

static void structures_match(void **state) {
  (void)state;
  assert_int_equal(sizeof(ucx_status), sizeof(ucs_status_t));
  SAME_FIELD(ucx_hook_options, ucm_global_config_t, enable_events);
  SAME_FIELD(ucx_context_params, ucp_params_t, field_mask);
  SAME_FIELD(ucx_context_params, ucp_params_t, features);
  SAME_FIELD(ucx_worker_params, ucp_worker_params_t, field_mask);
  SAME_FIELD(ucx_worker_params, ucp_worker_params_t, thread_mode);
  SAME_FIELD(ucx_handler_params, ucp_am_handler_param_t, field_mask);
  SAME_FIELD(ucx_handler_params, ucp_am_handler_param_t, id);
  SAME_FIELD(ucx_handler_params, ucp_am_handler_param_t, cb);
  SAME_FIELD(ucx_handler_params, ucp_am_handler_param_t, arg);
  SAME_FIELD(ucx_ep_params, ucp_ep_params_t, field_mask);
  SAME_FIELD(ucx_ep_params, ucp_ep_params_t, address);
  SAME_FIELD(ucx_ep_params, ucp_ep_params_t, err_mode);
  SAME_FIELD(ucx_ep_params, ucp_ep_params_t, err_handler.cb);
  SAME_FIELD(ucx_ep_params, ucp_ep_params_t, err_handler.arg);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, op_attr_mask);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, flags);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, cb);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, user_data);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, memory_type);
  SAME_FIELD(ucx_request_params, ucp_request_param_t, memh);
  SAME_FIELD(ucx_map_params, ucp_mem_map_params_t, field_mask);
  SAME_FIELD(ucx_map_params, ucp_mem_map_params_t, address);
  SAME_FIELD(ucx_map_params, ucp_mem_map_params_t, length);
  SAME_FIELD(ucx_arrival, ucp_am_recv_param_t, recv_attr);
}

static void constants_match(void **state) {
  (void)state;
  static const long pairs[][2] = {
      {UCX_OK, UCS_OK},
      {UCX_TIMED_OUT, UCS_ERR_TIMED_OUT},
      {UCX_LAST_ERROR, UCS_ERR_LAST},
      {UCX_PRINT_SETTINGS, UCS_CONFIG_PRINT_CONFIG},
      {UCX_CONTEXT_FEATURES, UCP_PARAM_FIELD_FEATURES},
      {UCX_FEATURE_WAKEUP, UCP_FEATURE_WAKEUP},
      {UCX_FEATURE_RMA, UCP_FEATURE_RMA},
      {UCX_FEATURE_AM, UCP_FEATURE_AM},
      {UCX_WORKER_THREAD_MODE, UCP_WORKER_PARAM_FIELD_THREAD_MODE},
      {UCX_THREAD_SERIALIZED, UCS_THREAD_MODE_SERIALIZED},
      {UCX_HANDLER_ID, UCP_AM_HANDLER_PARAM_FIELD_ID},
      {UCX_HANDLER_CALLBACK, UCP_AM_HANDLER_PARAM_FIELD_CB},
      {UCX_HANDLER_ARGUMENT, UCP_AM_HANDLER_PARAM_FIELD_ARG},
      {UCX_EP_ADDRESS, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS},
      {UCX_EP_ERROR_MODE, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE},
      {UCX_EP_ERROR_HANDLER, UCP_EP_PARAM_FIELD_ERR_HANDLER},
      {UCX_ERROR_MODE_PEER, UCP_ERR_HANDLING_MODE_PEER},
      {UCX_REQUEST_CALLBACK, UCP_OP_ATTR_FIELD_CALLBACK},
      {UCX_REQUEST_USER_DATA, UCP_OP_ATTR_FIELD_USER_DATA},
      {UCX_REQUEST_FLAGS, UCP_OP_ATTR_FIELD_FLAGS},
      {UCX_REQUEST_MEMORY_TYPE, UCP_OP_ATTR_FIELD_MEMORY_TYPE},
      {UCX_MEMORY_HOST, UCS_MEMORY_TYPE_HOST},
      {UCX_REQUEST_MEMORY_HANDLE, UCP_OP_ATTR_FIELD_MEMH},
      {UCX_MAP_ADDRESS, UCP_MEM_MAP_PARAM_FIELD_ADDRESS},
      {UCX_MAP_LENGTH, UCP_MEM_MAP_PARAM_FIELD_LENGTH},
      {UCX_ARRIVAL_RENDEZVOUS, UCP_AM_RECV_ATTR_FLAG_RNDV},
      {UCX_SEND_EAGER, UCP_AM_SEND_FLAG_EAGER},
      {UCX_CLOSE_FORCE, UCP_EP_CLOSE_FLAG_FORCE},
  };
  for (size_t i = 0; i < LENGTH_OF(pairs); i++) {
    if (pairs[i][0] != pairs[i][1])
      fail_msg("constant %zu is %ld, but %ld in UCX", i, pairs[i][0], pairs[i][1]);
  }
}

// Ours have void pointers for UCX's handles, so each is checked by the signature that it was written from.
#define DECLARED(name, result, ...) \
  assert_true(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)))

static void prototypes_match(void **state) {
  (void)state;
  DECLARED(ucp_get_version, void, unsigned *, unsigned *, unsigned *);
  DECLARED(ucp_config_read, ucs_status_t, const char *, const char *, ucp_config_t **);
  DECLARED(ucp_config_modify, ucs_status_t, ucp_config_t *, const char *, const char *);
  DECLARED(ucp_config_print, void, const ucp_config_t *, FILE *, const char *, ucs_config_print_flags_t);
  DECLARED(ucp_config_release, void, ucp_config_t *);
  DECLARED(ucp_init_version, ucs_status_t, unsigned, unsigned, const ucp_params_t *, const ucp_config_t *,
           ucp_context_h *);
  DECLARED(ucp_cleanup, void, ucp_context_h);
  DECLARED(ucp_worker_create, ucs_status_t, ucp_context_h, const ucp_worker_params_t *, ucp_worker_h *);
  DECLARED(ucp_worker_destroy, void, ucp_worker_h);
  DECLARED(ucp_worker_get_address, ucs_status_t, ucp_worker_h, ucp_address_t **, size_t *);
  DECLARED(ucp_worker_release_address, void, ucp_worker_h, ucp_address_t *);
  DECLARED(ucp_worker_get_efd, ucs_status_t, ucp_worker_h, int *);
  DECLARED(ucp_worker_arm, ucs_status_t, ucp_worker_h);
  DECLARED(ucp_worker_progress, unsigned, ucp_worker_h);
  DECLARED(ucp_worker_set_am_recv_handler, ucs_status_t, ucp_worker_h, const ucp_am_handler_param_t *);
  DECLARED(ucp_ep_create, ucs_status_t, ucp_worker_h, const ucp_ep_params_t *, ucp_ep_h *);
  DECLARED(ucp_ep_close_nbx, void *, ucp_ep_h, const ucp_request_param_t *);
  DECLARED(ucp_am_send_nbx, void *, ucp_ep_h, unsigned, const void *, size_t, const void *, size_t,
           const ucp_request_param_t *);
  DECLARED(ucp_am_recv_data_nbx, void *, ucp_worker_h, void *, void *, size_t, const ucp_request_param_t *);
  DECLARED(*(ucp_am_recv_data_nbx_callback_t)0, void, void *, ucs_status_t, size_t, void *);
  DECLARED(ucp_mem_map, ucs_status_t, ucp_context_h, const ucp_mem_map_params_t *, ucp_mem_h *);
  DECLARED(ucp_mem_unmap, ucs_status_t, ucp_context_h, ucp_mem_h);
  DECLARED(ucp_rkey_pack, ucs_status_t, ucp_context_h, ucp_mem_h, void **, size_t *);
  DECLARED(ucp_rkey_buffer_release, void, void *);
  DECLARED(ucp_ep_rkey_unpack, ucs_status_t, ucp_ep_h, const void *, ucp_rkey_h *);
  DECLARED(ucp_rkey_destroy, void, ucp_rkey_h);
  DECLARED(ucp_put_nbx, void *, ucp_ep_h, const void *, size_t, uint64_t, ucp_rkey_h,
           const ucp_request_param_t *);
  DECLARED(ucp_get_nbx, void *, ucp_ep_h, void *, size_t, uint64_t, ucp_rkey_h, const ucp_request_param_t *);
  DECLARED(ucp_ep_flush_nbx, void *, ucp_ep_h, const ucp_request_param_t *);
  DECLARED(ucp_request_free, void, void *);
  DECLARED(ucs_status_string, const char *, ucs_status_t);
  DECLARED(ucs_global_opts_set_value, ucs_status_t, const char *, const char *);
  DECLARED(*(ucp_am_recv_callback_t)0, ucs_status_t, void *, const void *, size_t, void *, size_t,
           const ucp_am_recv_param_t *);
  DECLARED(*(ucp_send_nbx_callback_t)0, void, void *, ucs_status_t, void *);
  DECLARED(*(ucp_err_handler_cb_t)0, void, void *, ucp_ep_h, ucs_status_t);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(structures_match), cmocka_unit_test(constants_match),
                                     cmocka_unit_test(prototypes_match)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The few parts of UCX's interface that the transport uses, so that building needs no UCX. Structures stop at
// the last field that is used; their masks keep UCX from reading further. tests/hosts/api_test.c checks all
// of this against UCX's headers.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/status.h"

typedef int8_t ucx_status;  // negative for an error

enum {
  UCX_OK = 0,
  UCX_TIMED_OUT = -20,
  UCX_LAST_ERROR = -100,  // a pointer from here up to -1 is an error in place of a request
  UCX_PRINT_SETTINGS = 1 << 0,
  UCX_CONTEXT_FEATURES = 1 << 0,
  UCX_FEATURE_RMA = 1 << 1,
  UCX_FEATURE_WAKEUP = 1 << 4,
  UCX_FEATURE_AM = 1 << 6,
  UCX_WORKER_THREAD_MODE = 1 << 0,
  UCX_THREAD_SERIALIZED = 1,
  UCX_HANDLER_ID = 1 << 0,
  UCX_HANDLER_CALLBACK = 1 << 2,
  UCX_HANDLER_ARGUMENT = 1 << 3,
  UCX_EP_ADDRESS = 1 << 0,
  UCX_EP_ERROR_MODE = 1 << 1,
  UCX_EP_ERROR_HANDLER = 1 << 2,
  UCX_ERROR_MODE_PEER = 1,
  UCX_REQUEST_CALLBACK = 1 << 1,
  UCX_REQUEST_USER_DATA = 1 << 2,
  UCX_REQUEST_FLAGS = 1 << 4,
  UCX_REQUEST_MEMORY_TYPE = 1 << 6,
  UCX_REQUEST_MEMORY_HANDLE = 1 << 8,
  UCX_MEMORY_HOST = 0,
  UCX_MAP_ADDRESS = 1 << 0,
  UCX_MAP_LENGTH = 1 << 1,
  UCX_ARRIVAL_RENDEZVOUS = 1 << 17,
  UCX_SEND_EAGER = 1 << 1,
  UCX_CLOSE_FORCE = 1 << 0,
};

typedef struct {
  uint64_t field_mask;
  uint64_t features;
} ucx_context_params;

typedef struct {
  uint64_t field_mask;
  unsigned thread_mode;
} ucx_worker_params;

typedef struct {
  uint64_t field_mask;
  void *address;
  size_t length;
} ucx_map_params;

typedef struct {
  uint64_t recv_attr;
} ucx_arrival;

typedef struct {
  uint64_t field_mask;
  unsigned id;
  uint32_t flags;
  ucx_status (*cb)(void *arg, const void *header, size_t header_bytes, void *data, size_t bytes,
                   const ucx_arrival *arrival);
  void *arg;
} ucx_handler_params;

typedef struct {
  uint64_t field_mask;
  const void *address;
  unsigned err_mode;
  struct {
    void (*cb)(void *arg, void *ep, ucx_status status);
    void *arg;
  } err_handler;
} ucx_ep_params;

typedef struct {
  uint32_t op_attr_mask;
  uint32_t flags;
  void *request;
  union {
    void (*send)(void *request, ucx_status status, void *user_data);
    void (*recv_am)(void *request, ucx_status status, size_t bytes, void *user_data);
  } cb;
  uint64_t datatype;
  void *user_data;
  void *reply_buffer;
  unsigned memory_type;
  void *recv_info;
  void *memh;
} ucx_request_params;

typedef struct {
  int log_level;
  int enable_events;
} ucx_hook_options;

typedef struct {
  void (*ucp_get_version)(unsigned *major, unsigned *minor, unsigned *release);
  ucx_status (*ucp_config_read)(const char *prefix, const char *file, void **config);
  ucx_status (*ucp_config_modify)(void *config, const char *name, const char *value);
  void (*ucp_config_print)(const void *config, FILE *stream, const char *title, int flags);
  void (*ucp_config_release)(void *config);
  ucx_status (*ucp_init_version)(unsigned major, unsigned minor, const ucx_context_params *,
                                 const void *config, void **context);
  void (*ucp_cleanup)(void *context);
  ucx_status (*ucp_worker_create)(void *context, const ucx_worker_params *, void **worker);
  void (*ucp_worker_destroy)(void *worker);
  ucx_status (*ucp_worker_get_address)(void *worker, void **address, size_t *bytes);
  void (*ucp_worker_release_address)(void *worker, void *address);
  ucx_status (*ucp_worker_get_efd)(void *worker, int *descriptor);
  ucx_status (*ucp_worker_arm)(void *worker);
  unsigned (*ucp_worker_progress)(void *worker);
  ucx_status (*ucp_worker_set_am_recv_handler)(void *worker, const ucx_handler_params *);
  ucx_status (*ucp_ep_create)(void *worker, const ucx_ep_params *, void **ep);
  void *(*ucp_ep_close_nbx)(void *ep, const ucx_request_params *);
  void *(*ucp_am_send_nbx)(void *ep, unsigned id, const void *header, size_t header_bytes, const void *data,
                           size_t bytes, const ucx_request_params *);
  void *(*ucp_am_recv_data_nbx)(void *worker, void *descriptor, void *data, size_t bytes,
                                const ucx_request_params *);
  ucx_status (*ucp_mem_map)(void *context, const ucx_map_params *, void **handle);
  ucx_status (*ucp_mem_unmap)(void *context, void *handle);
  ucx_status (*ucp_rkey_pack)(void *context, void *handle, void **packed, size_t *bytes);
  void (*ucp_rkey_buffer_release)(void *packed);
  ucx_status (*ucp_ep_rkey_unpack)(void *ep, const void *packed, void **key);
  void (*ucp_rkey_destroy)(void *key);
  void *(*ucp_put_nbx)(void *ep, const void *data, size_t bytes, uint64_t address, void *key,
                       const ucx_request_params *);
  void *(*ucp_get_nbx)(void *ep, void *data, size_t bytes, uint64_t address, void *key,
                       const ucx_request_params *);
  void *(*ucp_ep_flush_nbx)(void *ep, const ucx_request_params *);
  void (*ucp_request_free)(void *request);
  const char *(*ucs_status_string)(ucx_status status);
  ucx_status (*ucs_global_opts_set_value)(const char *name, const char *value);
  void (*ucs_debug_disable_signals)(void);
} ucx_functions;

enum { UCX_MAJOR = 1, UCX_OLDEST_MINOR = 13 };

static inline bool ucx_is_request(const void *result) {
  return result && (uintptr_t)result < (uintptr_t)UCX_LAST_ERROR;
}

// Valid once ucx_load has succeeded.
extern ucx_functions ucx;

// Loads UCX, once in a process. Unless `about` is NULL, appends its version and file.
cot_status ucx_load(text *about);

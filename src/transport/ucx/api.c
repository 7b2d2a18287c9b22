#include "transport/ucx/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "base/library.h"
#include "base/settings.h"

ucx_functions ucx;

static failure outcome;
static text version;

static cot_status resolve(void *library) {
#define SYMBOL(name) LIBRARY_SYMBOL(ucx_functions, name)
  static const library_symbol symbols[] = {SYMBOL(ucp_get_version),
                                           SYMBOL(ucp_config_read),
                                           SYMBOL(ucp_config_modify),
                                           SYMBOL(ucp_config_print),
                                           SYMBOL(ucp_config_release),
                                           SYMBOL(ucp_init_version),
                                           SYMBOL(ucp_cleanup),
                                           SYMBOL(ucp_worker_create),
                                           SYMBOL(ucp_worker_destroy),
                                           SYMBOL(ucp_worker_get_address),
                                           SYMBOL(ucp_worker_release_address),
                                           SYMBOL(ucp_worker_get_efd),
                                           SYMBOL(ucp_worker_arm),
                                           SYMBOL(ucp_worker_progress),
                                           SYMBOL(ucp_worker_set_am_recv_handler),
                                           SYMBOL(ucp_ep_create),
                                           SYMBOL(ucp_ep_close_nbx),
                                           SYMBOL(ucp_am_send_nbx),
                                           SYMBOL(ucp_am_recv_data_nbx),
                                           SYMBOL(ucp_mem_map),
                                           SYMBOL(ucp_mem_unmap),
                                           SYMBOL(ucp_rkey_pack),
                                           SYMBOL(ucp_rkey_buffer_release),
                                           SYMBOL(ucp_ep_rkey_unpack),
                                           SYMBOL(ucp_rkey_destroy),
                                           SYMBOL(ucp_put_nbx),
                                           SYMBOL(ucp_get_nbx),
                                           SYMBOL(ucp_ep_flush_nbx),
                                           SYMBOL(ucp_request_free),
                                           SYMBOL(ucs_status_string),
                                           SYMBOL(ucs_global_opts_set_value),
                                           SYMBOL(ucs_debug_disable_signals)};
#undef SYMBOL
  TRY(library_resolve(library, symbols, 1, &ucx));
  unsigned major, minor, release;
  ucx.ucp_get_version(&major, &minor, &release);
  text_append(&version, "UCX %u.%u.%u in %s", major, minor, release, library_path(library));
  if (major != UCX_MAJOR || minor < UCX_OLDEST_MINOR) return FAIL(COT_UNSUPPORTED, "found %s", version.chars);
  return library_resolve(library, symbols, LENGTH_OF(symbols), &ucx);
}

// As it loads, UCX patches mmap and its relatives in the C library, unless the library of its hooks has
// started already, with them off. Returns that library's options, or NULL.
static ucx_hook_options *forestall_hooks(void) {
  typedef struct {
    ucx_hook_options *ucm_global_opts;
    void (*ucm_library_init)(void);
  } hook_library;
  static const library_symbol symbols[] = {LIBRARY_SYMBOL(hook_library, ucm_global_opts),
                                           LIBRARY_SYMBOL(hook_library, ucm_library_init)};
  hook_library hooks;
  // It refers to a library that is not there yet, so a build that binds its symbols at once cannot be loaded.
  void *library = dlopen("libucm.so.0", RTLD_LAZY | RTLD_LOCAL);
  if (!library || library_resolve(library, symbols, LENGTH_OF(symbols), &hooks) != COT_OK) return NULL;
  hooks.ucm_global_opts->enable_events = false;
  hooks.ucm_library_init();
  return hooks.ucm_global_opts;
}

// As it loads, UCX takes over SIGHUP and the fault signals. Later its cma module would let any process trace
// this one, and it would print on stdout what we report as a status.
static void restrain(const stack_t *signal_stack) {
  ucx.ucs_debug_disable_signals();
  sigaltstack(signal_stack, NULL);
  if (!setting_text("UCX_MODULES")) ucx.ucs_global_opts_set_value("MODULES", "^cma");
  if (!setting_text("UCX_LOG_LEVEL")) ucx.ucs_global_opts_set_value("LOG_LEVEL", "fatal");
}

static void load(void) {
  // If the program has UCX already, through MPI for one, the settings are its business.
  bool ours = !dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD);
  stack_t signal_stack;
  sigaltstack(NULL, &signal_stack);
  ucx_hook_options *hooks = ours && !setting_text("UCX_MEM_EVENTS") ? forestall_hooks() : NULL;
  void *library = NULL;
  cot_status status = library_open("libucp.so.0", NULL, &library);
  if (hooks) hooks->enable_events = false;  // loading has put the default back
  if (status == COT_OK) status = resolve(library);
  if (status == COT_OK && ours) restrain(&signal_stack);
  if (status != COT_OK) {
    set_last_error(
        "ranks on several hosts need UCX %d.%d or later: install libucx0 (Debian, Ubuntu) or ucx "
        "(Fedora, conda-forge), or add its folder to LD_LIBRARY_PATH (%s)",
        UCX_MAJOR, UCX_OLDEST_MINOR, cot_last_error());
  }
  failure_capture(&outcome, status);
}

cot_status ucx_load(text *about) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (about) text_append(about, "%s", version.chars);
  return failure_raise(&outcome);
}

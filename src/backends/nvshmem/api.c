#include "backends/nvshmem/api.h"

#include <pthread.h>

shmem_api shmem;

static failure outcome;

static cot_status resolve_reductions(cot_dtype dtype, const char *type) {
  for (cot_reduction reduction = COT_SUM; reduction <= COT_XOR; reduction++) {
    if (reduction == COT_AVG || !dtype_reduces(dtype, reduction)) continue;
    for (int scatters = 0; scatters < 2; scatters++) {
      text name = {0};
      text_append(&name, "nvshmemx_%s_%s_reduce%s_on_stream", type, cot_reduction_name(reduction),
                  scatters ? "scatter" : "");
      TRY(library_resolve(shmem.library, &(library_symbol){.name = name.chars}, 1,
                          &(scatters ? shmem.reduce_scatter : shmem.reduce)[dtype][reduction]));
    }
  }
  return COT_OK;
}

static cot_status load(void) {
#define SYMBOL(result, name, parameters) LIBRARY_SYMBOL(shmem_api, name),
#define TYPE(dtype, name) [dtype] = #name,
  static const library_symbol symbols[] = {SHMEM_FUNCTIONS(SYMBOL, , , )};
  static const char *const types[DTYPE_COUNT] = {SHMEM_INTEGERS(TYPE) SHMEM_FLOATS(TYPE)};
  TRY(library_open("libnvshmem_host.so.3", "nvidia/nvshmem/lib", &shmem.library));
  TRY(library_resolve(shmem.library, symbols, 1, &shmem));
  shmem.nvshmemx_vendor_get_version_info(&shmem.major, &shmem.minor, &shmem.patch);
  if (shmem.major * 10000 + shmem.minor * 100 < SHMEM_OLDEST) {
    return FAIL(COT_UNSUPPORTED, "%s is version %d.%d, but 3.3 or later is needed",
                library_path(shmem.library), shmem.major, shmem.minor);
  }
  for (size_t dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (types[dtype]) TRY(resolve_reductions((cot_dtype)dtype, types[dtype]));
  }
  return library_resolve(shmem.library, symbols, LENGTH_OF(symbols), &shmem);
}

static void load_once(void) { failure_capture(&outcome, load()); }

cot_status shmem_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return failure_raise(&outcome);
}

cot_status shmem_check(int result, const char *what) {
  return LIKELY(result == 0) ? COT_OK : FAIL(COT_SYSTEM_ERROR, "NVSHMEM cannot %s: error %d", what, result);
}

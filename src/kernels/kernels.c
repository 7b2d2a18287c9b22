#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/tables.h"

cot_status kernels_select(const kernel_table **out, text *reason) {
  *out = NULL;
  const char *cap = getenv("COTERIE_ISA");
  if (cap && *cap && strcmp(cap, "scalar") != 0 && strcmp(cap, "avx2") != 0 && strcmp(cap, "avx512") != 0 &&
      strcmp(cap, "neon") != 0) {
    return FAIL(COT_INVALID_ARGUMENT, "COTERIE_ISA is \"%s\"; it must be scalar, avx2, avx512 or neon", cap);
  }
  *out = &kernels_scalar;
  if (reason) text_append(reason, "the only one built");
  return COT_OK;
}

void kernels_reduce_switching_modes(reduce_kernel *kernel, void *dst, const void *const *sources,
                                    int source_count, size_t count, bool streaming) {
  float_modes callers = float_modes_get();
  float_modes_set(FLOAT_MODES_DEFAULT);
  kernel(dst, sources, source_count, count, streaming);
  float_modes_set(callers);
}

#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

// This architecture's tables. A processor that runs one runs all those before it.
#if defined(__x86_64__)
#include <cpuid.h>

static const kernel_table *const tables[] = {&kernels_scalar, &kernels_avx2, &kernels_avx512};

// clang 14's __builtin_cpu_supports does not know this one.
static bool has_f16c(void) {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

// __builtin_cpu_supports also checks that the operating system saves the registers.
static size_t best_table(void) {
  __builtin_cpu_init();  // the caller may be a constructor that runs before the compiler's own
  if (!__builtin_cpu_supports("avx2") || !has_f16c()) return 0;
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? 2 : 1;
}
#else
static const kernel_table *const tables[] = {&kernels_scalar, &kernels_neon};

static size_t best_table(void) { return 1; }
#endif

// The last table that `cap` allows: the scalar one if it names another architecture's instruction set.
static cot_status read_cap(const char *cap, size_t *out) {
  static const char *const names[] = {"scalar", "avx2", "avx512", "neon"};
  *out = 0;
  for (size_t index = 0; index < LENGTH_OF(tables); index++) {
    if (strcmp(cap, tables[index]->name) == 0) *out = index;
  }
  for (size_t index = 0; index < LENGTH_OF(names); index++) {
    if (strcmp(cap, names[index]) == 0) return COT_OK;
  }
  return FAIL(COT_INVALID_ARGUMENT, "COTERIE_ISA is \"%s\"; it must be scalar, avx2, avx512 or neon", cap);
}

cot_status kernels_select(const kernel_table **out, text *reason) {
  *out = NULL;
  size_t best = best_table();
  size_t allowed = best;
  const char *cap = getenv("COTERIE_ISA");
  if (cap && *cap) TRY(read_cap(cap, &allowed));
  *out = tables[min_size(best, allowed)];
  if (!reason) return COT_OK;
  if (allowed < best) {
    text_append(reason, "COTERIE_ISA is %s, though this processor runs %s", cap, tables[best]->name);
  } else {
    text_append(reason, "the best that this processor runs");
  }
  return COT_OK;
}

void kernels_reduce_switching_modes(reduce_kernel *kernel, void *dst, const void *const *sources,
                                    int source_count, size_t count, bool streaming) {
  float_modes callers = float_modes_reset();
  kernel(dst, sources, source_count, count, streaming);
  float_modes_restore(callers);
}

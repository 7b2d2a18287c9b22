// The table of each instruction set. Only kernels_select knows which of them this processor runs.
#pragma once

#include "kernels/kernels.h"

extern const kernel_table kernels_scalar;

#if defined(__x86_64__)
extern const kernel_table kernels_avx2, kernels_avx512;
#elif defined(__aarch64__)
extern const kernel_table kernels_neon;
#endif

// The table of each instruction set. Only kernels_select knows which of them this processor runs.
#pragma once

#include "kernels/kernels.h"

extern const kernel_table kernels_scalar;

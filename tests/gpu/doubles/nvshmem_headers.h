// NVSHMEM's host headers, with the few words that they take from C++.
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint16_t bits;
} half;
typedef struct {
  uint16_t bits;
} __nv_bfloat16;

#include <nvshmem_host.h>

// SHA-256 (FIPS 180-4), with which names and proofs are derived from a job's secret.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SHA256_BYTES = 32 };

typedef struct {
  uint32_t state[8];
  uint64_t length;
  unsigned char block[64];
} sha256;

void sha256_begin(sha256 *hash);
void sha256_add(sha256 *hash, const void *data, size_t bytes);
void sha256_end(sha256 *hash, unsigned char out[SHA256_BYTES]);

#include "base/sha256.h"

#include <string.h>

// The fractional parts of the cube roots of the first 64 primes.
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

static void absorb_block(sha256 *hash) {
  uint32_t schedule[64] = {0};
  for (int i = 0; i < 64; i++) schedule[i / 4] = schedule[i / 4] << 8 | hash->block[i];
  for (int i = 16; i < 64; i++) {
    uint32_t early = schedule[i - 15];
    uint32_t late = schedule[i - 2];
    schedule[i] = schedule[i - 16] + schedule[i - 7] + (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) +
                  (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
  }
  uint32_t v[8];
  memcpy(v, hash->state, sizeof v);
  for (int i = 0; i < 64; i++) {
    uint32_t choice = (v[4] & v[5]) ^ (~v[4] & v[6]);
    uint32_t majority = (v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]);
    uint32_t mixed = v[7] + (rotate(v[4], 6) ^ rotate(v[4], 11) ^ rotate(v[4], 25)) + choice +
                     round_constants[i] + schedule[i];
    uint32_t first = mixed + (rotate(v[0], 2) ^ rotate(v[0], 13) ^ rotate(v[0], 22)) + majority;
    memmove(v + 1, v, 7 * sizeof v[0]);
    v[4] += mixed;
    v[0] = first;
  }
  for (int i = 0; i < 8; i++) hash->state[i] += v[i];
}

void sha256_begin(sha256 *hash) {
  // The fractional parts of the square roots of the first 8 primes.
  *hash = (sha256){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                             0x1f83d9ab, 0x5be0cd19}};
}

static void add_byte(sha256 *hash, unsigned char byte) {
  hash->block[hash->length++ % 64] = byte;
  if (hash->length % 64 == 0) absorb_block(hash);
}

void sha256_add(sha256 *hash, const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) add_byte(hash, ((const unsigned char *)data)[i]);
}

void sha256_end(sha256 *hash, unsigned char out[SHA256_BYTES]) {
  uint64_t bits = hash->length * 8;
  add_byte(hash, 0x80);
  while (hash->length % 64 != 56) add_byte(hash, 0);
  for (int shift = 56; shift >= 0; shift -= 8) add_byte(hash, (unsigned char)(bits >> shift));
  for (int i = 0; i < SHA256_BYTES; i++) out[i] = (unsigned char)(hash->state[i / 4] >> (24 - i % 4 * 8));
}

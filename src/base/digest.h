// Quick 64-bit digests, for tables and for noticing that ranks disagree. They resist no attacker.
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t digest_add(uint64_t digest, uint64_t value) {
  uint64_t mixed = (digest ^ value) * 0xbf58476d1ce4e5b9 + 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 29) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 32;
}

static inline uint64_t digest_add_ids(uint64_t digest, const int *ids, size_t count) {
  for (size_t i = 0; i < count; i++) digest = digest_add(digest, (uint64_t)ids[i]);
  return digest_add(digest, count);
}

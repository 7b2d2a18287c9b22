// What every test program includes.
#pragma once

// cmocka.h needs these four first.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <coterie/coterie.h>
#include <string.h>

#include "base/compiler.h"

// On the test's own thread: `call` returns `status`, and unless that is COT_OK its message contains `words`.
#define assert_status(call, status, words)                                                                \
  do {                                                                                                    \
    cot_status got_status = (call);                                                                       \
    if (got_status != (status) || (got_status != COT_OK && !strstr(cot_last_error(), words))) {           \
      fail_msg("%s gave %s: %s", #call, cot_status_name(got_status), got_status ? cot_last_error() : ""); \
    }                                                                                                     \
  } while (0)
#define assert_ok(call) assert_status(call, COT_OK, "")

// Seeded randomness (SplitMix64): the same state gives the same sequence everywhere.
static inline uint64_t random_next(uint64_t *state) {
  uint64_t mixed = *state += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

static inline size_t random_below(uint64_t *state, size_t bound) { return random_next(state) % bound; }

// The compiler hints and small arithmetic that all layers use.
#pragma once

#include <stddef.h>

// With the default odds of 9 to 1, the code after a long run of checks counts as cold
// and is compiled for size.
#define LIKELY(condition) __builtin_expect_with_probability(!!(condition), 1, 0.999)
#define UNLIKELY(condition) __builtin_expect_with_probability(!!(condition), 0, 0.999)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

// Two 64-byte lines, because x86 prefetches them in pairs and some Arm cores have lines of this size.
enum { CACHE_LINE_PAIR = 128, CACHE_LINE = 64 };

// Starts taking a cache line for writing. Older x86 processors treat the instruction as a no-op.
static inline void prefetch_for_writing(const void *address) {
#if defined(__x86_64__)
  __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
  __builtin_prefetch(address, 1);
#endif
}

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t divide_up(size_t value, size_t unit) { return value / unit + (value % unit != 0); }
static inline size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

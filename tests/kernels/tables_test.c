#include <math.h>
#include <stdlib.h>

#include "checks.h"
#include "support/reference.h"
#include "support/test.h"

static const char *const isa_names[] = {"scalar", "avx2", "avx512", "neon"};

static const kernel_table *select_with(const char *cap, text *reason) {
  assert_int_equal(cap ? setenv("COTERIE_ISA", cap, 1) : unsetenv("COTERIE_ISA"), 0);
  const kernel_table *table;
  assert_ok(kernels_select(&table, reason));
  return table;
}

static void assert_passes_checks(const kernel_table *table) {
  print_message("checking %s\n", table->name);
  for (size_t i = 0; i < KERNEL_CHECK_COUNT; i++) {
    if (!kernel_checks[i].passes(table)) fail_msg("%s failed %s", table->name, kernel_checks[i].name);
  }
}

static void every_table_that_runs_here_matches_the_reference(void **state) {
  (void)state;
  for (size_t i = 0; i < LENGTH_OF(isa_names); i++) {
    const kernel_table *table = select_with(isa_names[i], NULL);
    if (strcmp(table->name, isa_names[i]) == 0) assert_passes_checks(table);
  }
#ifdef WITH_WIDE_TABLE
  extern const kernel_table kernels_wide;
  assert_passes_checks(&kernels_wide);
#endif
}

static void the_variable_caps_the_instruction_set(void **state) {
  (void)state;
  const kernel_table *best = select_with(NULL, NULL);
  assert_string_equal(best->name, BEST_TABLE);
  assert_ptr_equal(select_with("", NULL), best);
  text reason = {0};
  assert_string_equal(select_with("scalar", &reason)->name, "scalar");
  bool only_scalar = strcmp(best->name, "scalar") == 0;
  assert_non_null(strstr(reason.chars, only_scalar ? "the best" : "COTERIE_ISA is scalar"));
#if defined(__x86_64__)
  assert_ptr_equal(select_with("avx512", NULL), best);
  assert_string_equal(select_with("avx2", NULL)->name, only_scalar ? "scalar" : "avx2");
  assert_string_equal(select_with("neon", NULL)->name, "scalar");
#else
  assert_ptr_equal(select_with("neon", NULL), best);
  assert_string_equal(select_with("avx2", NULL)->name, "scalar");
#endif
}

static void a_malformed_variable_is_named(void **state) {
  (void)state;
  static const char *const values[] = {"sse2", "avx", "avx2,neon", "1"};
  for (size_t i = 0; i < LENGTH_OF(values); i++) {
    const kernel_table *table = select_with(NULL, NULL);
    assert_int_equal(setenv("COTERIE_ISA", values[i], 1), 0);
    assert_status(kernels_select(&table, NULL), COT_INVALID_ARGUMENT, "COTERIE_ISA");
    assert_non_null(strstr(cot_last_error(), values[i]));
    assert_null(table);
  }
}

// Worked out from the promise, so that the reference and the kernels cannot share a misreading.
static void known_answers_hold_for_the_reference_and_the_kernels(void **state) {
  (void)state;
  static const struct {
    cot_dtype dtype;
    cot_reduction reduction;
    uint64_t in[3], out;
  } answers[] = {
      {COT_F32, COT_SUM, {0x4b800000, 0x3f800000, 0xcb800000}, 0},  // (2^24 + 1) - 2^24, in this order
      {COT_BF16, COT_SUM, {0x4380, 0x3f80, 0x3f80}, 0x4381},        // 256 + 1 + 1, rounded once
      {COT_BF16, COT_SUM, {0x4380, 0x3f80, 0}, 0x4380},             // 257 ties down to even
      {COT_BF16, COT_SUM, {0x4381, 0x3f80, 0}, 0x4382},             // 259 ties up
      {COT_F16, COT_SUM, {0x7bff, 0x4c00, 0}, 0x7c00},              // 65504 + 16 is infinite
      {COT_F16, COT_AVG, {0x7bff, 0x7bff, 0x7bff}, 0x7bff},         // divided before it is rounded
      {COT_F32, COT_AVG, {0x40a00000, 0, 0}, 0x3fd55555},           // 5 / 3, which is not 5 * (1 / 3)
      {COT_F8E4M3FN, COT_SUM, {0x7e, 0x58, 0}, 0x7e},               // 448 + 16 ties down
      {COT_F8E4M3FN, COT_SUM, {0x7e, 0x58, 0x01}, 0xff},            // any more is NaN
      {COT_F8E5M2, COT_SUM, {0x7b, 0x7b, 0}, 0x7c},                 // no saturation
      {COT_F32, COT_MIN, {0, 0x80000000, 0}, 0x80000000},           // -0 is below +0
      {COT_F32, COT_MAX, {0x80000000, 0, 0x80000000}, 0},
      {COT_F32, COT_MAX, {0, 0x7fc00000, 0x7f800000}, 0xffffffff},  // NaN wins
      {COT_C64,
       COT_PROD,
       {0x3f8008003f800800, 0x3f8008003f800800, 0x3f800000},
       0x4000100000000000},  // fused, its real part is not 0
      {COT_S8, COT_SUM, {0x7f, 1, 0}, 0x80},
      {COT_S8, COT_MIN, {1, 0x80, 0}, 0x80},
      {COT_U8, COT_MIN, {1, 0x80, 2}, 1},
      {COT_PRED, COT_XOR, {2, 4, 8}, 1},
      {COT_PRED, COT_PROD, {2, 4, 0x80}, 1},
  };
  const kernel_table *table = select_with(NULL, NULL);
  for (size_t i = 0; i < LENGTH_OF(answers); i++) {
    cot_dtype dtype = answers[i].dtype;
    const void *sources[] = {&answers[i].in[0], &answers[i].in[1], &answers[i].in[2]};
    uint64_t out = 0;
    kernels_reduce(table->reduce[dtype][answers[i].reduction], &out, sources, 3, 1, false);
    assert_int_equal(out, answers[i].out);
    out = ~out;
    reference_reduce(dtype, answers[i].reduction, &out, sources, 3, 1);
    assert_int_equal(reference_first_difference(dtype, &out, &answers[i].out, 1), 1);
  }
}

static void the_comparison_forgives_only_nans(void **state) {
  (void)state;
  const float a[] = {NAN, 1, 2, 0.0F};
  const float b[] = {-NAN, 1, 2, -0.0F};
  const float c[] = {INFINITY};
  assert_int_equal(reference_first_difference(COT_F32, a, b, 4), 3);
  assert_int_equal(reference_first_difference(COT_C64, a, b, 2), 1);
  assert_int_equal(reference_first_difference(COT_U32, a, b, 4), 0);
  assert_int_equal(reference_first_difference(COT_F32, a, c, 1), 0);
}

static void the_filled_values_show_the_order_of_a_sum(void **state) {
  (void)state;
  enum { COUNT = 4096, SOURCES = 4 };
  static const cot_dtype dtypes[] = {COT_F16, COT_BF16, COT_F32, COT_F64};
  static double arrays[SOURCES + 2][COUNT];
  for (size_t i = 0; i < LENGTH_OF(dtypes); i++) {
    const void *forwards[SOURCES];
    const void *backwards[SOURCES];
    for (int source = 0; source < SOURCES; source++) {
      reference_fill(dtypes[i], arrays[source], COUNT, source);
      forwards[source] = backwards[SOURCES - 1 - source] = arrays[source];
    }
    reference_reduce(dtypes[i], COT_SUM, arrays[SOURCES], forwards, SOURCES, COUNT);
    reference_reduce(dtypes[i], COT_SUM, arrays[SOURCES + 1], backwards, SOURCES, COUNT);
    assert_true(reference_first_difference(dtypes[i], arrays[SOURCES], arrays[SOURCES + 1], COUNT) < COUNT);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_table_that_runs_here_matches_the_reference),
      cmocka_unit_test(the_variable_caps_the_instruction_set),
      cmocka_unit_test(a_malformed_variable_is_named),
      cmocka_unit_test(known_answers_hold_for_the_reference_and_the_kernels),
      cmocka_unit_test(the_comparison_forgives_only_nans),
      cmocka_unit_test(the_filled_values_show_the_order_of_a_sum),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/dtype.h"

#include "support/test.h"

static void names_lead_back_to_their_values(void **state) {
  (void)state;
  cot_dtype dtype;
  cot_reduction reduction;
  for (int value = 0; value < DTYPE_COUNT; value++) {
    assert_int_equal(cot_dtype_from_name(cot_dtype_name((cot_dtype)value), &dtype), COT_OK);
    assert_int_equal(dtype, value);
  }
  for (int value = 0; value < REDUCTION_COUNT; value++) {
    assert_int_equal(cot_reduction_from_name(cot_reduction_name((cot_reduction)value), &reduction), COT_OK);
    assert_int_equal(reduction, value);
  }
  assert_string_equal(cot_dtype_name(COT_BF16), "bf16");
  assert_string_equal(cot_reduction_name(COT_AVG), "avg");
}

static void other_names_and_values_are_refused(void **state) {
  (void)state;
  assert_int_equal(cot_dtype_from_name("float32", &(cot_dtype){0}), COT_INVALID_ARGUMENT);
  assert_non_null(strstr(cot_last_error(), "float32"));
  assert_int_equal(cot_reduction_from_name("mean", &(cot_reduction){0}), COT_INVALID_ARGUMENT);
  assert_non_null(strstr(cot_last_error(), "mean"));
  assert_null(cot_dtype_name((cot_dtype)DTYPE_COUNT));
  assert_null(cot_reduction_name((cot_reduction)REDUCTION_COUNT));
  assert_int_equal(cot_dtype_size((cot_dtype)DTYPE_COUNT), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_lead_back_to_their_values),
      cmocka_unit_test(other_names_and_values_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

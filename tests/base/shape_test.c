#include "base/shape.h"

#include <stdlib.h>

#include "base/shape_scan.h"
#include "support/shapes.h"

static void assert_form(const cot_shape *shape, const char *expected) {
  char form[128];
  assert_int_equal(cot_shape_format(shape, form, sizeof form), strlen(expected));
  assert_string_equal(form, expected);
}

static void an_array_knows_its_sizes(void **state) {
  (void)state;
  cot_shape_options options = {
      .struct_size = sizeof options, .layout = (int[]){1, 2, 0}, .dynamic = (bool[]){false, true, false}};
  cot_shape *shape;
  assert_ok(cot_shape_create_array(COT_BF16, (size_t[]){3, 5, 7}, 3, &options, &shape));
  assert_form(shape, "bf16[3,<=5,7]{1,2,0}");
  assert_int_equal(cot_shape_get_kind(shape), COT_SHAPE_ARRAY);
  assert_int_equal(cot_shape_dtype(shape), COT_BF16);
  assert_int_equal(cot_shape_element_count(shape), 105);
  assert_int_equal(cot_shape_bytes(shape), 210);
  assert_int_equal(cot_shape_buffer_bytes(shape), 222);
  assert_int_equal(cot_shape_dims(shape)[2], 7);
  assert_int_equal(cot_shape_layout(shape)[0], 1);
  assert_true(cot_shape_is_dynamic(shape) && cot_shape_dim_is_dynamic(shape, 1));
  assert_false(cot_shape_dim_is_dynamic(shape, 0) || cot_shape_dim_is_dynamic(shape, 33));
  cot_shape_release(shape);
}

static void a_tuple_keeps_its_elements(void **state) {
  (void)state;
  cot_shape *tuple = parse_shape("(f32[2,3], (token[], s8[<=3]), ())");
  assert_int_equal(cot_shape_tuple_size(tuple), 3);
  assert_int_equal(cot_shape_bytes(tuple), 27);
  assert_int_equal(cot_shape_buffer_bytes(tuple), 31);
  assert_int_equal(tuple->leaf_count, 3);
  assert_null(cot_shape_tuple_element(tuple, 3));
  cot_shape *inner = cot_shape_retain(cot_shape_tuple_element(tuple, 1));
  cot_shape_release(tuple);
  assert_form(inner, "(token[], s8[<=3]{0})");
  char cut[5];
  assert_int_equal(cot_shape_format(inner, cut, sizeof cut), 21);
  assert_string_equal(cut, "(tok");
  assert_int_equal(cot_shape_format(inner, NULL, 0), 21);
  cot_shape_release(inner);
}

static void equality_sees_every_difference(void **state) {
  (void)state;
  // Only the first two differ in nothing but a layout.
  static const char *const forms[] = {"(f32[2,3])", "(f32[2,3]{0,1})", "(f32[3,2])",   "(s32[2,3])",
                                      "f32[2,3]",   "(f32[2,<=3])",    "(f32[2,3,1])", "()",
                                      "token[]",    "pred[]"};
  for (size_t i = 0; i < LENGTH_OF(forms); i++) {
    for (size_t j = 0; j < LENGTH_OF(forms); j++) {
      cot_shape *a = parse_shape(forms[i]);
      cot_shape *b = parse_shape(forms[j]);
      assert_int_equal(cot_shape_equal(a, b), i == j);
      assert_int_equal(cot_shape_compatible(a, b), i == j || i + j == 1);
      cot_shape_release(a);
      cot_shape_release(b);
    }
  }
}

static void spacing_and_comments_change_nothing(void **state) {
  (void)state;
  static const char *const pairs[][2] = {
      {" ( f32 [ 2 ,\t<= 3 ] { 0 , 1 } ,\r\n/*index=1*/u8[] ) // done", "(f32[2,<=3]{0,1}, u8[])"},
      {"f32[]{}", "f32[]"},
      {"c128[0,4]{1,0:S(1)}", "c128[0,4]{1,0}"},
  };
  for (size_t i = 0; i < LENGTH_OF(pairs); i++) {
    cot_shape *shape = parse_shape(pairs[i][0]);
    assert_form(shape, pairs[i][1]);
    cot_shape_release(shape);
  }
}

static void scanning_stops_behind_the_shape(void **state) {
  (void)state;
  static const char *const pairs[][2] = {
      {"f32[2] { ROOT x", " { ROOT x"},
      {"f32[2]{0} add(a, b)", " add(a, b)"},
      {"bf16[8,128]{1,0:T(8,128)(2,1)P(s8[4]{0})}, next", ", next"},
  };
  for (size_t i = 0; i < LENGTH_OF(pairs); i++) {
    shape_source source = {pairs[i][0], strchr(pairs[i][0], 0), .ignore_tiling = true};
    cot_shape *shape;
    assert_ok(shape_scan(&source, &shape));
    assert_string_equal(source.at, pairs[i][1]);
    cot_shape_release(shape);
  }
}

static void bad_text_is_refused_with_its_cause(void **state) {
  (void)state;
  static const struct {
    const char *source;
    cot_status status;
    const char *words;
  } cases[] = {
      {"", COT_INVALID_ARGUMENT, "expected a shape, but the text ends"},
      {"add(", COT_INVALID_ARGUMENT, "expected a shape, not \"add\""},
      {"f32[2,-1]", COT_INVALID_ARGUMENT, "character 7 of the shape: expected a dimension's size, not '-'"},
      {"f32[2] x", COT_INVALID_ARGUMENT, "the end of the shape"},
      {"(f32[2] \xff", COT_INVALID_ARGUMENT, "the byte 0xff"},
      {"f32[2,3]{0}", COT_INVALID_ARGUMENT, "lists 1 dimensions, but the array has 2"},
      {"f32[2,3]{1,1}", COT_INVALID_ARGUMENT, "dimension 1 twice"},
      {"f32[2,3]{0,2}", COT_INVALID_ARGUMENT, "names dimension 2"},
      {"token[1]", COT_INVALID_ARGUMENT, "no dimensions"},
      {"u8[9223372036854775808]", COT_INVALID_ARGUMENT, "number is too large"},
      {"u16[4611686018427387904]", COT_INVALID_ARGUMENT, "array is too large"},
      {"u8[0,4294967296,4294967296]", COT_INVALID_ARGUMENT, "array is too large"},
      {"(u8[9223372036854775807], u8[1])", COT_INVALID_ARGUMENT, "tuple is too large"},
      {"u8[<=1,2147483648]", COT_INVALID_ARGUMENT, "dimension 1 of a dynamic array"},
      {"u8[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", COT_INVALID_ARGUMENT,
       "of 32"},
      {"s4[2]", COT_UNSUPPORTED, "element type s4"},
      {"f32[?]", COT_UNSUPPORTED, "needs a bound"},
      {"f32[8]{0:T(8)}", COT_UNSUPPORTED, "tiles"},
  };
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    cot_shape *shape;
    assert_status(cot_shape_parse(cases[i].source, &shape), cases[i].status, cases[i].words);
    assert_null(shape);
  }
}

// Wraps a token in tuples of `width` until that is refused, and returns how often it worked.
static size_t nest_until_refused(size_t width, const char *words) {
  cot_shape *shape;
  assert_ok(cot_shape_create_token(&shape));
  for (size_t depth = 0;; depth++) {
    cot_shape *outer;
    cot_status status = cot_shape_create_tuple((cot_shape *[]){shape, shape}, width, &outer);
    cot_shape_release(shape);
    shape = outer;
    if (status == COT_OK) continue;
    assert_status(status, COT_INVALID_ARGUMENT, words);
    return depth;
  }
}

static void nesting_has_limits(void **state) {
  (void)state;
  assert_int_equal(nest_until_refused(1, "nest deeper"), COT_SHAPE_MAX_DEPTH);
  assert_int_equal(nest_until_refused(2, "more shapes"), 19);
  static char opened[1000000];
  memset(opened, '(', sizeof opened - 1);
  cot_shape *shape;
  assert_status(cot_shape_parse(opened, &shape), COT_INVALID_ARGUMENT, "nest deeper");
}

static void metadata_must_keep_to_the_bounds(void **state) {
  (void)state;
  cot_shape *bounded = parse_shape("f32[<=4,3]{0,1}");
  cot_shape *actual;
  assert_ok(shape_from_metadata(bounded, (int32_t[]){4, 3}, &actual));
  assert_form(actual, "f32[4,3]{0,1}");
  cot_shape_release(actual);
  assert_status(shape_from_metadata(bounded, (int32_t[]){5, 3}, &actual), COT_INVALID_ARGUMENT, "0 to 4");
  assert_status(shape_from_metadata(bounded, (int32_t[]){-1, 3}, &actual), COT_INVALID_ARGUMENT, "size -1");
  assert_status(shape_from_metadata(bounded, (int32_t[]){1, 2}, &actual), COT_INVALID_ARGUMENT, "fixed at 3");
  cot_shape_release(bounded);
}

static void damaged_text_is_refused_or_survives_a_round_trip(void **state) {
  (void)state;
  static const char whole[] = "(f32[2,<=30]{0,1:S(1)}, /*i*/(token[], ()), c64[], u8[7,1,9]{2,0,1})";
  uint64_t seed = 1;
  size_t accepted = 0;
  for (int round = 0; round < 20000; round++) {
    size_t length = round % 4 ? sizeof whole - 1 : 1 + random_below(&seed, sizeof whole - 1);
    char *damaged = malloc(length);  // no NUL, so that a sanitizer sees any read past the end
    memcpy(damaged, whole, length);
    damaged[random_below(&seed, length)] = whole[random_below(&seed, sizeof whole)];
    shape_source source = {damaged, damaged + length, .ignore_tiling = round & 1};
    cot_shape *shape;
    if (shape_scan(&source, &shape) == COT_OK) {
      char form[128];
      cot_shape_format(shape, form, sizeof form);
      cot_shape *again = parse_shape(form);
      assert_true(cot_shape_equal(shape, again));
      cot_shape_release(again);
      cot_shape_release(shape);
      accepted++;
    }
    assert_true(source.at >= damaged && source.at <= source.end);
    free(damaged);
  }
  assert_in_range(accepted, 100, 19000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_array_knows_its_sizes),
      cmocka_unit_test(a_tuple_keeps_its_elements),
      cmocka_unit_test(equality_sees_every_difference),
      cmocka_unit_test(spacing_and_comments_change_nothing),
      cmocka_unit_test(scanning_stops_behind_the_shape),
      cmocka_unit_test(bad_text_is_refused_with_its_cause),
      cmocka_unit_test(nesting_has_limits),
      cmocka_unit_test(metadata_must_keep_to_the_bounds),
      cmocka_unit_test(damaged_text_is_refused_or_survives_a_round_trip),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

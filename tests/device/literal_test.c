#include <stdlib.h>

#include "support/async.h"
#include "support/shapes.h"
#include "support/test_device.h"

static test_device *const devices[] = {NULL, &red0};

static cot_literal *create_literal(const char *form) {
  cot_shape *shape = parse_shape(form);
  cot_literal *literal;
  assert_ok(cot_literal_create(shape, &literal));
  cot_shape_release(shape);
  return literal;
}

static cot_buffer *create_view(test_device *device, const char *form, const void *contents) {
  cot_shape *shape = parse_shape(form);
  cot_buffer *buffer = test_buffer(device, COT_SPACE_DEVICE, cot_shape_buffer_bytes(shape) + 3);
  cot_buffer *view;
  assert_ok(cot_buffer_view(buffer, shape, &view));
  assert_true(cot_shape_equal(cot_buffer_shape(view), shape));
  cot_buffer_release(buffer);
  cot_shape_release(shape);
  if (contents) test_buffer_fill(view, contents);
  return view;
}

static void assert_shape(cot_shape *shape, const char *form) {
  cot_shape *expected = parse_shape(form);
  assert_true(cot_shape_equal(shape, expected));
  cot_shape_release(expected);
  cot_shape_release(shape);
}

// A u8[<=3,<=3] of 2 by 3. Its metadata starts at byte 9, unaligned.
static const char dynamic_rows[] = "abcdef...\2\0\0\0\3\0\0\0";
static const char over_the_bounds[] = "abcdef...\2\0\0\0\4\0\0\0";

static void a_dynamic_shape_is_read_without_blocking(void **state) {
  (void)state;
  for (size_t i = 0; i < LENGTH_OF(devices); i++) {
    cot_buffer *view = create_view(devices[i], "u8[<=3,<=3]", NULL);
    gate written = gate_create();
    cot_shape *actual;
    cot_event *known;
    assert_ok(cot_buffer_read_shape(view, written.event, &actual, &known));
    test_buffer_fill(view, dynamic_rows);
    gate_finish(written, COT_OK);
    assert_ready(known);

    cot_buffer *elements;
    assert_ok(cot_buffer_remove_metadata(view, actual, &elements));
    assert_shape(actual, "u8[2,3]");
    assert_int_equal(cot_buffer_bytes(elements), 6);
    test_buffer_expect(elements, "abcdef");
    assert_ok(cot_buffer_read_shape(elements, NULL, &actual, &known));
    assert_ready(known);
    assert_shape(actual, "u8[2,3]");
    cot_buffer_release(elements);
    cot_buffer_release(view);
  }
}

static void sizes_over_the_bounds_are_errors(void **state) {
  (void)state;
  for (size_t i = 0; i < LENGTH_OF(devices); i++) {
    cot_buffer *view = create_view(devices[i], "u8[<=3,<=3]", over_the_bounds);
    cot_shape *actual;
    cot_event *event;
    assert_ok(cot_buffer_read_shape(view, NULL, &actual, &event));
    assert_outcome(event, COT_INVALID_ARGUMENT, "dimension 1 the size 4");
    assert_null(actual);
    cot_literal *literal = create_literal("u8[<=3,<=3]");
    assert_ok(cot_buffer_to_literal(view, literal, NULL, &event, NULL));
    assert_outcome(event, COT_INVALID_ARGUMENT, "dimension 1 the size 4");
    cot_literal_destroy(literal);

    static const char *const misfits[] = {"u8[2,4]", "s8[2,3]", "u8[2,3]{0,1}", "u8[2]", "u8[<=2,3]"};
    for (size_t j = 0; j < LENGTH_OF(misfits); j++) {
      actual = parse_shape(misfits[j]);
      cot_buffer *elements;
      assert_status(cot_buffer_remove_metadata(view, actual, &elements), COT_INVALID_ARGUMENT,
                    "within the bounds");
      cot_shape_release(actual);
    }
    cot_buffer_release(view);
  }
}

static void shapes_must_fit(void **state) {
  (void)state;
  cot_buffer *raw = test_buffer(NULL, COT_SPACE_DEVICE, 9);
  cot_literal *dynamic = create_literal("u8[<=3,3]");
  cot_literal *tuple = create_literal("(u8[3,3])");
  cot_buffer *view;
  cot_event *event;
  assert_status(cot_buffer_view(raw, cot_literal_shape(dynamic), &view), COT_INVALID_ARGUMENT,
                "u8[<=3,3]{1,0} needs 17 bytes with its metadata, but the buffer has 9");
  assert_status(cot_buffer_view(raw, cot_literal_shape(tuple), &view), COT_INVALID_ARGUMENT,
                "not a single array");
  assert_status(cot_buffer_to_literal(raw, dynamic, NULL, &event, NULL), COT_INVALID_ARGUMENT, "no shape");
  view = create_view(NULL, "u8[3,3]", NULL);
  assert_status(cot_buffer_to_literal(view, dynamic, NULL, &event, NULL), COT_INVALID_ARGUMENT,
                "only in layout");
  assert_status(cot_buffer_from_literal(tuple, view, NULL, &event, NULL), COT_INVALID_ARGUMENT,
                "not a single array");
  assert_status(cot_literal_copy(tuple, dynamic), COT_INVALID_ARGUMENT, "only in layout");
  assert_status(cot_literal_copy(tuple, tuple), COT_INVALID_ARGUMENT, "overlap");
  cot_buffer_release(view);
  cot_buffer_release(raw);
  cot_literal_destroy(dynamic);
  cot_literal_destroy(tuple);
}

static void copies_change_the_layout_both_ways(void **state) {
  (void)state;
  static const struct {
    const char *view, *contents, *literal, *expected;
  } cases[] = {
      {"u8[2,3]", "abcdef", "u8[2,3]", "abcdef"},
      {"u8[2,3]", "abcdef", "u8[2,3]{0,1}", "adbecf"},
      {"u8[<=3,<=3]", dynamic_rows, "u8[<=3,<=3]{0,1}", "adbecf"},
      {"u8[<=3,<=3]", dynamic_rows, "u8[<=3,<=3]", "abcdef"},
  };
  for (size_t i = 0; i < LENGTH_OF(cases) * LENGTH_OF(devices); i++) {
    test_device *device = devices[i % LENGTH_OF(devices)];
    size_t which = i / LENGTH_OF(devices);
    cot_buffer *src = create_view(device, cases[which].view, cases[which].contents);
    cot_buffer *dst = create_view(device, cases[which].view, NULL);
    cot_literal *literal = create_literal(cases[which].literal);
    cot_event *defined;
    cot_event *used;
    assert_ok(cot_buffer_to_literal(src, literal, NULL, &defined, &used));
    cot_buffer_release(src);
    assert_ready(used);
    assert_ready(defined);
    assert_memory_equal(cot_literal_data(literal), cases[which].expected, 6);
    cot_shape *actual;
    assert_ok(cot_literal_actual_shape(literal, &actual));
    assert_shape(actual, cases[which].expected[1] == 'b' ? "u8[2,3]" : "u8[2,3]{0,1}");

    gate start = gate_create();
    assert_ok(cot_buffer_from_literal(literal, dst, start.event, &defined, NULL));
    cot_literal_destroy(literal);
    gate_finish(start, COT_OK);
    assert_ok(cot_buffer_read_shape(dst, defined, &actual, &used));
    cot_event_release(defined);
    assert_ready(used);
    assert_ok(cot_buffer_remove_metadata(dst, actual, &src));
    assert_shape(actual, "u8[2,3]");
    test_buffer_expect(src, "abcdef");
    cot_buffer_release(src);
    cot_buffer_release(dst);
  }
}

static void a_broken_device_fails_the_literal(void **state) {
  (void)state;
  cot_buffer *view = create_view(&red0, "u8[2,3]", "abcdef");
  cot_literal *literal = create_literal("u8[2,3]{0,1}");
  red0.copies_fail = true;
  cot_event *defined;
  cot_event *used;
  assert_ok(cot_buffer_to_literal(view, literal, NULL, &defined, &used));
  assert_outcome(used, COT_SYSTEM_ERROR, "red:0 is broken");
  assert_outcome(defined, COT_SYSTEM_ERROR, "red:0 is broken");
  cot_literal_destroy(literal);
  cot_buffer_release(view);
}

static void tuples_are_copied_array_by_array(void **state) {
  (void)state;
  cot_literal *src = create_literal("(token[], (u8[2,3], s32[<=5]), f32[0])");
  cot_literal *dst = create_literal("(token[], (u8[2,3]{0,1}, s32[<=5]), f32[0])");
  assert_true(!cot_literal_data(src) && !cot_literal_element(src, 3));
  memcpy(cot_literal_data(cot_literal_element(cot_literal_element(src, 1), 0)), "abcdef", 6);
  assert_ok(cot_literal_copy(src, dst));
  cot_literal *pair = cot_literal_element(dst, 1);
  assert_memory_equal(cot_literal_data(cot_literal_element(pair, 0)), "adbecf", 6);
  assert_memory_equal(cot_literal_data(cot_literal_element(pair, 1)), ((int32_t[]){0, 0, 0, 0, 0, 5}), 24);
  cot_literal_destroy(src);
  cot_literal_destroy(dst);
}

static cot_literal *wrap_in_random_layout(cot_dtype dtype, const size_t *dims, size_t dim_count, void *data,
                                          uint64_t *seed) {
  int layout[COT_SHAPE_MAX_DIMS] = {0};
  for (size_t i = 0; i < dim_count; i++) {
    size_t other = random_below(seed, i + 1);
    layout[i] = layout[other];
    layout[other] = (int)i;
  }
  cot_shape *shape;
  cot_literal *literal;
  assert_ok(cot_shape_create_array(dtype, dims, dim_count, &(cot_shape_options){.layout = layout}, &shape));
  assert_ok(cot_literal_wrap(shape, data, &literal));
  cot_shape_release(shape);
  return literal;
}

static const char *element_at(const cot_literal *literal, const size_t *index) {
  const cot_shape *shape = cot_literal_shape(literal);
  const int *layout = cot_shape_layout(shape);
  size_t offset = 0;
  for (size_t i = cot_shape_dim_count(shape); i-- > 0;)
    offset = offset * cot_shape_dims(shape)[layout[i]] + index[layout[i]];
  return (const char *)cot_literal_data(literal) + offset * cot_dtype_size(cot_shape_dtype(shape));
}

static void check_random_transpose(cot_dtype dtype, const size_t *dims, size_t dim_count, size_t count,
                                   uint64_t *seed) {
  size_t element_bytes = cot_dtype_size(dtype);
  // One byte in, so that nothing is aligned, and with no room behind, so that a sanitizer sees any overrun.
  char *from = malloc(1 + count * element_bytes);
  char *to = calloc(1, 1 + count * element_bytes);
  for (size_t at = 0; at <= count * element_bytes; at++) from[at] = (char)random_next(seed);
  cot_literal *src = wrap_in_random_layout(dtype, dims, dim_count, from + 1, seed);
  cot_literal *dst = wrap_in_random_layout(dtype, dims, dim_count, to + 1, seed);
  assert_ok(cot_literal_copy(src, dst));
  size_t index[COT_SHAPE_MAX_DIMS] = {0};
  for (size_t element = 0; element < count; element++) {
    if (memcmp(element_at(src, index), element_at(dst, index), element_bytes) != 0)
      fail_msg("element %zu differs", element);
    for (size_t dim = 0; dim < dim_count && ++index[dim] == dims[dim]; dim++) index[dim] = 0;
  }
  cot_literal_destroy(src);
  cot_literal_destroy(dst);
  free(from);
  free(to);
}

static void any_layout_keeps_every_element(void **state) {
  (void)state;
  static const cot_dtype dtypes[] = {COT_U8, COT_BF16, COT_F32, COT_F64, COT_C128};
  static const size_t longest[] = {1, 300, 200, 40, 14, 8, 5};  // by the number of dimensions
  uint64_t seed = 3;
  for (size_t round = 0; round < 700; round++) {
    size_t dim_count = round % LENGTH_OF(longest);
    size_t dims[LENGTH_OF(longest)];
    size_t count = 1;
    for (size_t dim = 0; dim < dim_count; dim++) {
      dims[dim] =
          random_below(&seed, 6) ? 1 + random_below(&seed, longest[dim_count]) : random_below(&seed, 4);
      count *= dims[dim];
    }
    check_random_transpose(dtypes[round % LENGTH_OF(dtypes)], dims, dim_count, count, &seed);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(a_dynamic_shape_is_read_without_blocking, test_devices_reset),
      cmocka_unit_test_teardown(sizes_over_the_bounds_are_errors, test_devices_reset),
      cmocka_unit_test_teardown(shapes_must_fit, test_devices_reset),
      cmocka_unit_test_teardown(copies_change_the_layout_both_ways, test_devices_reset),
      cmocka_unit_test_teardown(a_broken_device_fails_the_literal, test_devices_reset),
      cmocka_unit_test(tuples_are_copied_array_by_array),
      cmocka_unit_test(any_layout_keeps_every_element),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

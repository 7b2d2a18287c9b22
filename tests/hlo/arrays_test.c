// Arrays as text and as .npy files.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hlo/array_files.h"
#include "hlo/element.h"
#include "hlo/modules.h"

static cot_literal *zeros(const char *form) {
  cot_shape *shape;
  cot_literal *literal;
  assert_ok(cot_shape_parse(form, &shape));
  assert_ok(cot_literal_create(shape, &literal));
  cot_shape_release(shape);
  return literal;
}

static cot_status read_text(const char *lines, cot_literal *const *literals, int count) {
  source_file source;
  cot_status status = source_copy(lines, strlen(lines), "in", &source);
  if (status == COT_OK) status = array_text_read(&source, literals, count);
  source_free(&source);
  return status;
}

static text as_text(int device, const cot_literal *literal) {
  text lines = {0};
  FILE *file = fmemopen(lines.chars, sizeof lines.chars, "w");
  assert_ok(cot_hlo_write_arrays(file, device, literal));
  fclose(file);
  return lines;
}

static void text_is_logical_and_may_be_loose(void **state) {
  (void)state;
  cot_literal *literals[] = {NULL, zeros("(s16[2,3]{0,1}, (token[], c64[]), f32[0], pred[2])")};
  assert_ok(read_text(
      "\xef\xbb\xbf# inputs\r\n1 3 pred[2] True 0\r\n\r\n 1\t0 s16[2, 3]  1 2.0 +3 4 5 -6e0 # rows\r"
      "0 0 f32[] 9\n1 2 f32[0]\n1 1 c64[] 0x1p-1,-Infinity",
      literals, 2));
  assert_memory_equal(cot_literal_data(cot_literal_element(literals[1], 0)), ((int16_t[]){1, 4, 2, 5, 3, -6}),
                      12);
  assert_string_equal(as_text(1, literals[1]).chars,
                      "1 0 s16[2,3] 1 2 3 4 5 -6\n1 1 c64[] 0.5,-inf\n1 2 f32[0]\n1 3 pred[2] 1 0\n");
  cot_literal_destroy(literals[1]);
}

static void faults_in_text_are_pointed_at(void **state) {
  (void)state;
  static const char *const faults[][3] = {
      {"f32[2]", "", "in:1:1: the file ends without array 0 of device 0"},
      {"f32[2]", "0,0,f32[2],1,2", "in:1:1: expected the device"},
      {"f32[2]", "1 0 f32[2] 1 2", "in:1:1: the device is 1, but must be under 1"},
      {"f32[2]", "0 1 f32[2] 1 2", "in:1:3: the array's index is 1"},
      {"f32[2]", "0 0 f64[2] 1 2", "in:1:5: this array must be f32[2]"},
      {"f32[2]", "0 0 f32[2] 1\n2", "in:1:13: the line ends after 1 of the array's 2 values"},
      {"f32[2]", "0 0 f32[2] 1 2 3", "in:1:16: the line has more"},
      {"f32[2]", "0 0 f32[2] 1 2\n0 0 f32[2] 1 2", "in:2:1: array 0 of device 0 is given twice"},
      {"f32[2]", "0 0 f32[2] 1,5 2", "in:1:12: '1,5' is not a value of type f32"},
      {"f32[]", "0 0 f32[] 1e39", "out of the range of f32"},
      {"f64[]", "0 0 f64[] 1e999", "out of the range of f64"},
      {"f8e4m3fn[]", "0 0 f8e4m3fn[] inf", "out of the range"},
      {"f8e4m3fn[]", "0 0 f8e4m3fn[] 465", "out of the range"},
      {"u8[]", "0 0 u8[] -1", "out of the range"},
      {"u64[]", "0 0 u64[] 18446744073709551616", "out of the range"},
      {"s64[]", "0 0 s64[] 9007199254740993.0", "not a value"},
      {"pred[]", "0 0 pred[] 2", "out of the range"},
      {"c64[]", "0 0 c64[] 1", "as re,im"},
      {"c64[]", "0 0 c64[] 1, 2", "'' is not a value"},
  };
  for (size_t i = 0; i < LENGTH_OF(faults); i++) {
    cot_literal *literal = zeros(faults[i][0]);
    assert_status(read_text(faults[i][1], &literal, 1), COT_INVALID_ARGUMENT, faults[i][2]);
    cot_literal_destroy(literal);
  }
}

static uint64_t bits_of(cot_dtype dtype, const char *word) {
  uint64_t bits = 0;
  assert_ok(element_parse(dtype, (span){word, strlen(word)}, &bits));
  return bits;
}

static void every_value_reads_back(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (cot_dtype dtype = COT_S8; dtype_valid(dtype); dtype++) {
    size_t size = dtype_table[dtype].size;
    for (uint64_t i = 0; element_part_type(dtype) == dtype && i < (size == 2   ? 65536
                                                                   : size == 1 ? 256
                                                                               : 5000);
         i++) {
      uint64_t bits = size <= 2 ? i : random_next(&seed) >> (64 - 8 * size);
      char word[ELEMENT_TEXT_CAPACITY];
      element_format(dtype, &bits, word);
      if (strcmp(word, "nan") != 0) assert_int_equal(bits_of(dtype, word), bits);
    }
  }
}

static void floats_round_to_nearest_even(void **state) {
  (void)state;
  assert_int_equal(bits_of(COT_F16, "2049"), 0x6800);
  assert_int_equal(bits_of(COT_F16, "2051"), 0x6802);
  assert_int_equal(bits_of(COT_F16, "2049.0000001"), 0x6801);  // which a detour through f32 would lose
  assert_int_equal(bits_of(COT_F16, "65519"), 0x7bff);
  assert_int_equal(bits_of(COT_F16, "-0x1p-25"), 0x8000);
  assert_int_equal(bits_of(COT_F8E4M3FN, "464"), 0x7e);
  assert_int_equal(bits_of(COT_F8E4M3FNUZ, "-0"), 0);
  assert_int_equal(bits_of(COT_F8E5M2FNUZ, "nan"), 0x80);
  char word[ELEMENT_TEXT_CAPACITY];
  element_format(COT_F32, &(float){0.1F}, word);
  assert_string_equal(word, "0.10000000149011612");  // the value itself, for a reader of doubles
}

// A literal for the entry's parameters, or for its result.
static cot_literal *literal_for(const hlo_computation *entry, bool result) {
  cot_shape *parameters[64], *tuple;
  assert_in_range(entry->parameter_count, 0, LENGTH_OF(parameters));
  for (size_t i = 0; i < entry->parameter_count; i++)
    parameters[i] = (cot_shape *)entry->parameters[i]->shape;
  assert_ok(cot_shape_create_tuple(parameters, entry->parameter_count, &tuple));
  cot_literal *literal;
  assert_ok(cot_literal_create(result ? entry->root->shape : tuple, &literal));
  cot_shape_release(tuple);
  return literal;
}

static void the_cases_files_fit_their_modules(void **state) {
  (void)state;
  glob_t cases = files_matching("conformance/cases/*.hlo", CASE_COUNT);
  for (size_t i = 0; i < 2 * cases.gl_pathc; i++) {
    const char *path = cases.gl_pathv[i / 2];
    cot_hlo *module;
    assert_ok(cot_hlo_read(path, &module));
    cot_literal *literals[8];
    int count = device_grid_size(module->grid);
    assert_in_range(count, 1, LENGTH_OF(literals));
    for (int device = 0; device < count; device++) literals[device] = literal_for(module->entry, i % 2);
    text arrays = {0};
    text_append(&arrays, "%.*s%s", (int)(strlen(path) - strlen("hlo")), path, i % 2 ? "out" : "in");
    assert_ok(cot_hlo_read_arrays(arrays.chars, literals, count));
    for (int device = 0; device < count; device++) cot_literal_destroy(literals[device]);
    cot_hlo_destroy(module);
  }
  globfree(&cases);
}

static void assert_same_files(const char *a, const char *b) {
  char bytes[2][512] = {0};
  size_t lengths[2];
  for (size_t i = 0; i < 2; i++) {
    FILE *file = fopen(i ? a : b, "rb");
    lengths[i] = fread(bytes[i], 1, sizeof bytes[i], file);
    fclose(file);
  }
  assert_int_equal(lengths[0], lengths[1]);
  assert_memory_equal(bytes[0], bytes[1], sizeof bytes[0]);
}

static void numpys_files_give_their_values(void **state) {
  (void)state;
  glob_t files = files_matching("npy/*", 27);  // values.txt has a line for each of the others
  char line[512], copy[64];
  int descriptor = memfd_create("copy", 0);
  snprintf(copy, sizeof copy, "/proc/self/fd/%d", descriptor);
  size_t checked = 0;
  const char *folder_end = strrchr(files.gl_pathv[0], '/');
  int folder_length = (int)(folder_end - files.gl_pathv[0]);
  text path = {0};
  text_append(&path, "%.*s/values.txt", folder_length, files.gl_pathv[0]);
  FILE *values = fopen(path.chars, "r");
  for (char name[32], form[64]; fgets(line, sizeof line, values); checked++) {
    assert_int_equal(sscanf(line, "%31s %63s", name, form), 2);
    path = (text){0};
    text_append(&path, "%.*s/%s.npy", folder_length, files.gl_pathv[0], name);
    text shape = {0};
    text_append(&shape, "%s%s", form, strstr(form, "[2,3]") && checked % 2 ? "{0,1}" : "");
    cot_literal *array = zeros(shape.chars), *wanted = zeros(shape.chars);
    size_t bytes = cot_literal_shape(array)->bytes;
    text lines = {0};
    text_append(&lines, "0 0%s", line + strlen(name));
    assert_ok(read_text(lines.chars, &wanted, 1));
    assert_ok(cot_hlo_read_npy(path.chars, array));
    assert_memory_equal(cot_literal_data(array), cot_literal_data(wanted), bytes);
    assert_ok(cot_hlo_write_npy(copy, array));
    cot_dtype dtype = cot_shape_dtype(cot_literal_shape(array));
    if (strcmp(name, cot_dtype_name(dtype)) == 0 && dtype < COT_F8E4M3FN) assert_same_files(copy, path.chars);
    memset(cot_literal_data(array), 0, bytes);
    assert_ok(cot_hlo_read_npy(copy, array));
    assert_memory_equal(cot_literal_data(array), cot_literal_data(wanted), bytes);
    cot_literal_destroy(array);
    cot_literal_destroy(wanted);
  }
  assert_int_equal(checked, files.gl_pathc - 1);
  fclose(values);
  close(descriptor);
  globfree(&files);
}

static cot_status read_npy_of(const char *start, const char *header, const char *data) {
  char bytes[256];
  memcpy(bytes, start, 8);
  int length = snprintf(bytes + 8, sizeof bytes - 8, "%c%c%s%s", (int)strlen(header), 0, header, data);
  FILE *file = fmemopen(bytes, 8 + (size_t)length, "rb");
  cot_literal *array = zeros("u8[2]");
  cot_status status = npy_read(file, array);
  cot_literal_destroy(array);
  fclose(file);
  return status;
}

static void faults_in_npy_files_are_named(void **state) {
  (void)state;
  const char *start = "\x93NUMPY\1", *header = "{\"shape\":(2,),'fortran_order':False,'descr':'u1'}";
  const cot_status bad = COT_INVALID_ARGUMENT;
  assert_ok(read_npy_of(start, header, "ab"));
  assert_status(read_npy_of(start, header, "a"), bad, "ends after 1 of the 2 bytes of its array");
  assert_status(read_npy_of(start, header, "abc"), bad, "goes on behind");
  assert_status(read_npy_of("PK\3\4    ", header, "ab"), bad, "zip archive");
  assert_status(read_npy_of("\x93NUMPY\4", header, "ab"), COT_UNSUPPORTED, "version is 4.0");
  assert_status(read_npy_of("\x93NUMPY\2", header, "ab"), bad, "over the limit of 65535");
  assert_status(read_npy_of(start, "{'descr':'u1','shape':(2,)}", "ab"), bad, "is missing");
  assert_status(read_npy_of(start, "{'descr':[('a','u1')]}", "ab"), bad, "structured arrays");
  assert_status(read_npy_of(start, "{'descr':'|O','fortran_order':False,'shape':(2,)}", ""), bad,
                "needs '|u1'");
  assert_status(read_npy_of(start, "{'descr':'u1','fortran_order':False,'shape':(1,2)}", "ab"), bad,
                "the shape (1, 2)");
}

static void a_full_disk_is_reported(void **state) {
  (void)state;
  cot_literal *array = zeros("f32[9999]");
  assert_status(cot_hlo_write_npy("/dev/full", array), COT_OUT_OF_MEMORY, "cannot write /dev/full");
  FILE *full = fopen("/dev/full", "w");
  assert_status(cot_hlo_write_arrays(full, 0, array), COT_OUT_OF_MEMORY, "cannot write the arrays");
  fclose(full);
  cot_literal_destroy(array);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(text_is_logical_and_may_be_loose),
      cmocka_unit_test(faults_in_text_are_pointed_at),
      cmocka_unit_test(every_value_reads_back),
      cmocka_unit_test(floats_round_to_nearest_even),
      cmocka_unit_test(the_cases_files_fit_their_modules),
      cmocka_unit_test(numpys_files_give_their_values),
      cmocka_unit_test(faults_in_npy_files_are_named),
      cmocka_unit_test(a_full_disk_is_reported),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Reads any bytes as arrays, in text or as a .npy file. What is read as text must survive being written.
#include <stdlib.h>

#include "base/dtype.h"
#include "hlo/array_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static cot_status read_text(const char *chars, size_t length, cot_literal *array) {
  source_file source;
  cot_status status = source_copy(chars, length, "in", &source);
  if (status == COT_OK) status = array_text_read(&source, (cot_literal *[]){array, NULL, NULL, NULL}, 4);
  source_free(&source);
  return status;
}

static void check_round_trip(cot_literal *array) {
  text written[2] = {0};
  for (size_t i = 0; i < 2; i++) {
    FILE *file = fmemopen(written[i].chars, sizeof written[i].chars, "w");
    if (cot_hlo_write_arrays(file, 0, array) != COT_OK) abort();
    fclose(file);
    if (read_text(written[i].chars, strlen(written[i].chars), array) != COT_OK) abort();
  }
  if (strcmp(written[0].chars, written[1].chars) != 0) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  for (cot_dtype dtype = 0; size && dtype_valid(dtype); dtype++) {
    cot_shape *shape;
    cot_literal *array;
    cot_shape_options options = {.struct_size = sizeof options, .layout = (int[]){0, 1}};
    if (cot_shape_create_array(dtype, (size_t[]){2, 3}, 2, &options, &shape) != COT_OK) abort();
    if (cot_literal_create(shape, &array) != COT_OK) abort();
    FILE *file = fmemopen((void *)data, size, "rb");
    if (npy_read(file, array) == COT_OK || read_text((const char *)data, size, array) == COT_OK)
      check_round_trip(array);
    fclose(file);
    cot_literal_destroy(array);
    cot_shape_release(shape);
  }
  return 0;
}

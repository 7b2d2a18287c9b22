// Arrays as lines of text: DEVICE INDEX DTYPE[DIMS] VALUES...
#include <errno.h>

#include "base/shape_scan.h"
#include "hlo/arena.h"
#include "hlo/array_files.h"
#include "hlo/element.h"

// An array that the file must hold.
typedef struct {
  const cot_literal *array;
  bool filled;
} array_entry;

typedef struct {
  array_entry *slots;
  size_t count;
  bool skipped;
} device_slots;

typedef struct {
  const source_file *source;
  const char *at, *line_end;
  device_slots *devices;
  int device_count;
} reader;

#define INVALID(r, where, ...) FAIL_AT((r)->source, where, COT_INVALID_ARGUMENT, __VA_ARGS__)

static cot_status collect_arrays(arena *memory, const cot_literal *literal, device_slots *out) {
  const cot_shape *shape = cot_literal_shape(literal);
  TRY(array_files_check_static(shape));
  for (size_t i = 0; i < shape->tuple_size; i++)
    TRY(collect_arrays(memory, cot_literal_element(literal, i), out));
  if (shape->kind != COT_SHAPE_ARRAY) return COT_OK;
  return arena_append(memory, &out->slots, &out->count, &(array_entry){.array = literal},
                      sizeof(array_entry));
}

// Empty at the end of the line.
static span next_word(reader *r) {
  r->at += strspn(r->at, " \t");
  span word = {r->at, strcspn(r->at, " \t\r\n#")};
  r->at += word.length;
  return word;
}

static cot_status read_position(reader *r, const char *what, size_t count, uint32_t *out) {
  span word = next_word(r);
  if (element_parse(COT_U32, word, out) != COT_OK) {
    return INVALID(
        r, word.chars,
        "expected the %s, not '%.*s': a line is DEVICE INDEX DTYPE[DIMS] VALUES, with spaces between", what,
        SPAN_SHOWN(word));
  }
  if (*out < count) return COT_OK;
  return INVALID(r, word.chars, "the %s is %u, but must be under %zu", what, *out, count);
}

static cot_status refuse_shape(const reader *r, const char *start, const char *fault, cot_status status) {
  span word = {start, strcspn(start, " \t\r\n#")};
  for (size_t i = 0; i < word.length; i++) {
    if ((unsigned char)word.chars[i] > '~')
      return INVALID(r, start, "expected a shape, not '%.*s'", SPAN_SHOWN(word));
  }
  text hint = element_type_hint((span){start, min_size(word.length, strcspn(start, "["))});
  return FAIL_AT(r->source, fault, status, "%s%s", cot_last_error(), hint.chars);
}

static cot_status check_shape(reader *r, const cot_shape *wanted) {
  const char *at = r->at + strspn(r->at, " \t");
  shape_source rest = {.at = at, .end = r->line_end};
  cot_shape *shape;
  cot_status status = shape_scan(&rest, &shape);
  if (status != COT_OK) return refuse_shape(r, at, rest.at, status);
  r->at = rest.at;
  if (!cot_shape_compatible(shape, wanted)) {
    status =
        INVALID(r, at, "this array must be %s, not %s", shape_name(wanted).chars, shape_name(shape).chars);
  }
  cot_shape_release(shape);
  return status;
}

static cot_status parse_value(cot_dtype dtype, span word, char *out) {
  cot_dtype part = element_part_type(dtype);
  if (part == dtype) return element_parse(dtype, word, out);
  const char *comma = memchr(word.chars, ',', word.length);
  if (!comma)
    return FAIL(COT_INVALID_ARGUMENT, "expected a complex number as re,im, not '%.*s'", SPAN_SHOWN(word));
  span real = {word.chars, (size_t)(comma - word.chars)},
       imaginary = {comma + 1, word.length - real.length - 1};
  TRY(element_parse(part, real, out));
  return element_parse(part, imaginary, out + dtype_table[part].size);
}

static cot_status read_values(reader *r, const cot_literal *array) {
  const cot_shape *shape = cot_literal_shape(array);
  char *data = cot_literal_data(array);
  element_cursor cursor;
  element_cursor_start(shape, &cursor);
  for (size_t count = 0;; count++, element_cursor_advance(&cursor)) {
    span word = next_word(r);
    if (count == shape->element_count) {
      return word.length ? INVALID(r, word.chars, "the line has more than the array's %zu values", count)
                         : COT_OK;
    }
    if (!word.length) {
      return INVALID(r, word.chars, "the line ends after %zu of the array's %zu values", count,
                     shape->element_count);
    }
    TRY(source_locate(r->source, word.chars, parse_value(shape->dtype, word, data + cursor.offset)));
  }
}

static cot_status read_line(reader *r) {
  const char *start = r->at + strspn(r->at, " \t");
  if (start == r->line_end) return COT_OK;
  uint32_t device, index;
  TRY(read_position(r, "device", (size_t)r->device_count, &device));
  if (r->devices[device].skipped) return COT_OK;
  TRY(read_position(r, "array's index", r->devices[device].count, &index));
  array_entry *target = &r->devices[device].slots[index];
  if (target->filled) return INVALID(r, start, "array %u of device %u is given twice", index, device);
  target->filled = true;
  TRY(check_shape(r, cot_literal_shape(target->array)));
  return read_values(r, target->array);
}

static cot_status read_all(reader *r, arena *memory, cot_literal *const *literals) {
  TRY(arena_allocate(memory, (size_t)r->device_count, sizeof *r->devices, &r->devices));
  for (int device = 0; device < r->device_count; device++) {
    r->devices[device].skipped = !literals[device];
    if (literals[device]) TRY(collect_arrays(memory, literals[device], &r->devices[device]));
  }
  while (*r->at) {
    r->line_end = r->at + strcspn(r->at, "\r\n#");
    TRY(read_line(r));
    r->at = r->line_end + strcspn(r->line_end, "\r\n");
    r->at += strspn(r->at, "\r\n");
  }
  for (int device = 0; device < r->device_count; device++) {
    for (size_t index = 0; index < r->devices[device].count; index++) {
      const array_entry *wanted = &r->devices[device].slots[index];
      if (wanted->filled) continue;
      return INVALID(r, r->at, "the file ends without array %zu of device %d, which is %s", index, device,
                     shape_name(cot_literal_shape(wanted->array)).chars);
    }
  }
  return COT_OK;
}

cot_status array_text_read(const source_file *source, cot_literal *const *literals, int device_count) {
  arena memory = {0};
  reader r = {.source = source, .at = source->chars, .device_count = device_count};
  cot_status status = read_all(&r, &memory, literals);
  arena_free(&memory);
  return status;
}

cot_status cot_hlo_read_arrays(const char *path, cot_literal *const *literals, int device_count) {
  if (!path || !literals) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", path ? "literals" : "path");
  if (device_count < 1) return FAIL(COT_INVALID_ARGUMENT, "device_count is %d", device_count);
  source_file source;
  cot_status status = source_read(path, &source);
  if (status == COT_OK) status = array_text_read(&source, literals, device_count);
  source_free(&source);
  return status;
}

static void write_array(FILE *file, const cot_literal *array) {
  const cot_shape *shape = cot_literal_shape(array);
  fprintf(file, "%s[", dtype_table[shape->dtype].name);
  for (size_t dim = 0; dim < shape->dim_count; dim++) fprintf(file, dim ? ",%zu" : "%zu", shape->dims[dim]);
  fputc(']', file);
  const char *data = cot_literal_data(array);
  cot_dtype part = element_part_type(shape->dtype);
  element_cursor cursor;
  element_cursor_start(shape, &cursor);
  for (size_t i = 0; i < shape->element_count && !ferror(file); i++, element_cursor_advance(&cursor)) {
    for (size_t offset = 0; offset < dtype_table[shape->dtype].size; offset += dtype_table[part].size) {
      char value[ELEMENT_TEXT_CAPACITY];
      element_format(part, data + cursor.offset + offset, value);
      fputc(offset ? ',' : ' ', file);
      fputs(value, file);
    }
  }
  fputc('\n', file);
}

static void write_nested(FILE *file, int device, const cot_literal *literal, size_t *index) {
  const cot_shape *shape = cot_literal_shape(literal);
  for (size_t i = 0; i < shape->tuple_size; i++)
    write_nested(file, device, cot_literal_element(literal, i), index);
  if (shape->kind != COT_SHAPE_ARRAY) return;
  fprintf(file, "%d %zu ", device, (*index)++);
  write_array(file, literal);
}

cot_status cot_hlo_write_arrays(FILE *file, int device, const cot_literal *literal) {
  if (!file || !literal) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", file ? "literal" : "file");
  if (device < 0) return FAIL(COT_INVALID_ARGUMENT, "device is %d", device);
  TRY(array_files_check_static(cot_literal_shape(literal)));
  size_t index = 0;
  flockfile(file);
  write_nested(file, device, literal, &index);
  funlockfile(file);
  return ferror(file) ? FAIL_ERRNO(errno, "write the arrays of device %d", device) : COT_OK;
}

#include "base/shape.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/options.h"
#include "base/reference.h"

// Copies `fields`, and leaves `list_bytes` behind them.
static cot_status allocate(const cot_shape *fields, size_t list_bytes, cot_shape **out) {
  cot_shape *shape = malloc(sizeof *shape + list_bytes);
  if (!shape) return FAIL_ERRNO(ENOMEM, "allocate a shape");
  *shape = *fields;
  atomic_init(&shape->references, 1);
  *out = shape;
  return COT_OK;
}

static cot_status check_layout(const int *layout, size_t dim_count) {
  bool seen[COT_SHAPE_MAX_DIMS] = {false};
  for (size_t i = 0; i < dim_count; i++) {
    int dim = layout[i];
    if (dim < 0 || (size_t)dim >= dim_count) {
      return FAIL(COT_INVALID_ARGUMENT, "the layout names dimension %d, but the array has %zu", dim,
                  dim_count);
    }
    if (seen[dim]) return FAIL(COT_INVALID_ARGUMENT, "the layout names dimension %d twice", dim);
    seen[dim] = true;
  }
  return COT_OK;
}

static cot_status measure_array(cot_shape *array, const size_t *dims) {
  size_t element_bytes = dtype_table[array->dtype].size;
  size_t metadata_bytes = array->dynamic_dims ? array->dim_count * sizeof(int32_t) : 0;
  // Empty dimensions count as 1 here, so that the strides of an empty array cannot overflow either.
  size_t span = element_bytes;
  array->element_count = 1;
  for (size_t dim = 0; dim < array->dim_count; dim++) {
    if (array->dynamic_dims && dims[dim] > INT32_MAX) {
      return FAIL(COT_INVALID_ARGUMENT, "dimension %zu of a dynamic array is %zu, over the limit of %d", dim,
                  dims[dim], INT32_MAX);
    }
    if (__builtin_mul_overflow(span, max_size(dims[dim], 1), &span) || span > PTRDIFF_MAX - metadata_bytes) {
      return FAIL(COT_INVALID_ARGUMENT, "the array is too large: the limit is %td bytes", PTRDIFF_MAX);
    }
    array->element_count *= dims[dim];
  }
  array->bytes = array->element_count * element_bytes;
  array->buffer_bytes = array->bytes + metadata_bytes;
  return COT_OK;
}

cot_status cot_shape_create_array(cot_dtype dtype, const size_t *dims, size_t dim_count,
                                  const cot_shape_options *options, cot_shape **out) {
  TRY(CLEAR_OUTPUT(out));
  cot_shape_options chosen;
  TRY(options_read(options, "cot_shape_options", SIZE_THROUGH(cot_shape_options, dynamic), &chosen,
                   sizeof chosen));
  if (!dtype_valid(dtype)) return FAIL(COT_INVALID_ARGUMENT, "dtype %d is not a cot_dtype", (int)dtype);
  if (dim_count > COT_SHAPE_MAX_DIMS) {
    return FAIL(COT_INVALID_ARGUMENT, "%zu dimensions are over the limit of %d", dim_count,
                COT_SHAPE_MAX_DIMS);
  }
  if (dim_count && !dims) return FAIL(COT_INVALID_ARGUMENT, "dims is NULL");
  if (chosen.layout) TRY(check_layout(chosen.layout, dim_count));

  cot_shape fields = {.kind = COT_SHAPE_ARRAY, .dtype = dtype, .dim_count = dim_count, .leaf_count = 1};
  for (size_t dim = 0; chosen.dynamic && dim < dim_count; dim++) {
    fields.dynamic_dims |= (uint32_t)chosen.dynamic[dim] << dim;
  }
  TRY(measure_array(&fields, dims));
  TRY(allocate(&fields, dim_count * (sizeof(size_t) + sizeof(int)), out));
  cot_shape *array = *out;
  array->dims = (size_t *)(array + 1);
  array->layout = (int *)(array->dims + dim_count);
  for (size_t i = 0; i < dim_count; i++) {
    array->dims[i] = dims[i];
    array->layout[i] = chosen.layout ? chosen.layout[i] : (int)(dim_count - 1 - i);
  }
  return COT_OK;
}

static cot_status measure_element(cot_shape *tuple, const cot_shape *element) {
  tuple->depth = max_size(tuple->depth, element->depth + 1);
  tuple->part_count += 1 + element->part_count;
  tuple->leaf_count += element->leaf_count;
  tuple->bytes += element->bytes;
  tuple->buffer_bytes += element->buffer_bytes;
  if (tuple->depth > COT_SHAPE_MAX_DEPTH) {
    return FAIL(COT_INVALID_ARGUMENT, "tuples nest deeper than the limit of %d", COT_SHAPE_MAX_DEPTH);
  }
  if (tuple->part_count > COT_SHAPE_MAX_PARTS) {
    return FAIL(COT_INVALID_ARGUMENT, "the tuple holds more shapes than the limit of %d",
                COT_SHAPE_MAX_PARTS);
  }
  if (tuple->buffer_bytes > PTRDIFF_MAX) {
    return FAIL(COT_INVALID_ARGUMENT, "the tuple is too large: the limit is %td bytes", PTRDIFF_MAX);
  }
  return COT_OK;
}

cot_status cot_shape_create_tuple(cot_shape *const *elements, size_t count, cot_shape **out) {
  TRY(CLEAR_OUTPUT(out));
  if (count && !elements) return FAIL(COT_INVALID_ARGUMENT, "elements is NULL");
  cot_shape fields = {.kind = COT_SHAPE_TUPLE, .tuple_size = count, .depth = 1};
  for (size_t i = 0; i < count; i++) {
    if (!elements[i]) return FAIL(COT_INVALID_ARGUMENT, "elements[%zu] is NULL", i);
    TRY(measure_element(&fields, elements[i]));
  }
  TRY(allocate(&fields, count * sizeof(cot_shape *), out));
  cot_shape *tuple = *out;
  tuple->elements = (cot_shape **)(tuple + 1);
  for (size_t i = 0; i < count; i++) tuple->elements[i] = cot_shape_retain(elements[i]);
  return COT_OK;
}

cot_status cot_shape_create_token(cot_shape **out) {
  TRY(CLEAR_OUTPUT(out));
  return allocate(&(cot_shape){.kind = COT_SHAPE_TOKEN, .leaf_count = 1}, 0, out);
}

cot_shape *cot_shape_retain(const cot_shape *shape) {
  cot_shape *counted = (cot_shape *)shape;
  if (counted) reference_add(&counted->references);
  return counted;
}

void cot_shape_release(cot_shape *shape) {
  if (!shape || !reference_drop(&shape->references)) return;
  for (size_t i = 0; i < shape->tuple_size; i++) cot_shape_release(shape->elements[i]);
  free(shape);
}

static bool same(const cot_shape *a, const cot_shape *b, bool with_layouts) {
  if (a == b) return true;
  if (a->kind != b->kind || a->dtype != b->dtype || a->dim_count != b->dim_count ||
      a->dynamic_dims != b->dynamic_dims || a->tuple_size != b->tuple_size) {
    return false;
  }
  for (size_t i = 0; i < a->dim_count; i++) {
    if (a->dims[i] != b->dims[i] || (with_layouts && a->layout[i] != b->layout[i])) return false;
  }
  for (size_t i = 0; i < a->tuple_size; i++) {
    if (!same(a->elements[i], b->elements[i], with_layouts)) return false;
  }
  return true;
}

bool cot_shape_equal(const cot_shape *a, const cot_shape *b) { return a && b && same(a, b, true); }

bool cot_shape_compatible(const cot_shape *a, const cot_shape *b) { return a && b && same(a, b, false); }

cot_shape_kind cot_shape_get_kind(const cot_shape *shape) { return shape ? shape->kind : COT_SHAPE_TOKEN; }

size_t cot_shape_bytes(const cot_shape *shape) { return shape ? shape->bytes : 0; }

size_t cot_shape_buffer_bytes(const cot_shape *shape) { return shape ? shape->buffer_bytes : 0; }

bool cot_shape_is_dynamic(const cot_shape *shape) { return shape && shape->buffer_bytes != shape->bytes; }

cot_dtype cot_shape_dtype(const cot_shape *shape) { return shape ? shape->dtype : COT_PRED; }

size_t cot_shape_element_count(const cot_shape *shape) { return shape ? shape->element_count : 0; }

size_t cot_shape_dim_count(const cot_shape *shape) { return shape ? shape->dim_count : 0; }

const size_t *cot_shape_dims(const cot_shape *shape) { return shape ? shape->dims : NULL; }

const int *cot_shape_layout(const cot_shape *shape) { return shape ? shape->layout : NULL; }

bool cot_shape_dim_is_dynamic(const cot_shape *shape, size_t dim) {
  return dim < cot_shape_dim_count(shape) && (shape->dynamic_dims >> dim & 1);
}

size_t cot_shape_tuple_size(const cot_shape *shape) { return shape ? shape->tuple_size : 0; }

cot_shape *cot_shape_tuple_element(const cot_shape *shape, size_t index) {
  return index < cot_shape_tuple_size(shape) ? shape->elements[index] : NULL;
}

typedef struct {
  char *chars;
  size_t capacity;
  size_t length;  // of the whole text, which may be more than fits
} writer;

static void put(writer *out, const char *words) {
  size_t used = min_size(out->length, out->capacity);
  size_t room = out->capacity - used;
  if (room) snprintf(out->chars + used, room, "%s", words);
  out->length += strlen(words);
}

static void put_entry(writer *out, size_t index, const char *prefix, size_t number) {
  char entry[32];
  snprintf(entry, sizeof entry, "%s%s%zu", index ? "," : "", prefix, number);
  put(out, entry);
}

static void put_shape(writer *out, const cot_shape *shape) {
  if (shape->kind == COT_SHAPE_TUPLE) {
    put(out, "(");
    for (size_t i = 0; i < shape->tuple_size; i++) {
      if (i) put(out, ", ");
      put_shape(out, shape->elements[i]);
    }
    put(out, ")");
    return;
  }
  put(out, shape->kind == COT_SHAPE_TOKEN ? "token" : dtype_table[shape->dtype].name);
  put(out, "[");
  for (size_t i = 0; i < shape->dim_count; i++) {
    put_entry(out, i, cot_shape_dim_is_dynamic(shape, i) ? "<=" : "", shape->dims[i]);
  }
  put(out, shape->dim_count ? "]{" : "]");
  for (size_t i = 0; i < shape->dim_count; i++) put_entry(out, i, "", (size_t)shape->layout[i]);
  if (shape->dim_count) put(out, "}");
}

size_t cot_shape_format(const cot_shape *shape, char *out, size_t capacity) {
  if (out && capacity) out[0] = '\0';
  writer whole = {.chars = out, .capacity = out ? capacity : 0};
  if (shape) put_shape(&whole, shape);
  return whole.length;
}

text shape_name(const cot_shape *shape) {
  char form[TEXT_CAPACITY / 4];
  size_t length = cot_shape_format(shape, form, sizeof form);
  text name = {0};
  text_append(&name, "%s%s", form, length < sizeof form ? "" : "...");
  return name;
}

cot_status shape_check_array(const cot_shape *shape, const char *name) {
  if (!shape) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", name);
  if (shape->kind == COT_SHAPE_ARRAY) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "%s is %s, not a single array", name, shape_name(shape).chars);
}

static bool admits_size(const cot_shape *bounded, size_t dim, size_t size) {
  return cot_shape_dim_is_dynamic(bounded, dim) ? size <= bounded->dims[dim] : size == bounded->dims[dim];
}

bool shape_admits(const cot_shape *bounded, const cot_shape *actual) {
  if (actual->dynamic_dims || actual->dtype != bounded->dtype || actual->dim_count != bounded->dim_count)
    return false;
  for (size_t i = 0; i < actual->dim_count; i++) {
    if (actual->layout[i] != bounded->layout[i] || !admits_size(bounded, i, actual->dims[i])) return false;
  }
  return true;
}

cot_status shape_from_metadata(const cot_shape *bounded, const void *metadata, cot_shape **out) {
  *out = bounded->dynamic_dims ? NULL : cot_shape_retain(bounded);
  if (*out) return COT_OK;
  size_t dims[COT_SHAPE_MAX_DIMS] = {0};
  for (size_t dim = 0; dim < bounded->dim_count; dim++) {
    int32_t size;
    memcpy(&size, (const char *)metadata + dim * sizeof size, sizeof size);
    dims[dim] = (size_t)size;
    if (admits_size(bounded, dim, dims[dim])) continue;
    return FAIL(COT_INVALID_ARGUMENT, "the metadata of %s gives dimension %zu the size %d, %s %zu",
                shape_name(bounded).chars, dim, size,
                cot_shape_dim_is_dynamic(bounded, dim) ? "outside its bounds of 0 to" : "but it is fixed at",
                bounded->dims[dim]);
  }
  cot_shape_options options = {.struct_size = sizeof options, .layout = bounded->layout};
  return cot_shape_create_array(bounded->dtype, dims, bounded->dim_count, &options, out);
}

void shape_write_metadata(const cot_shape *bounded, const cot_shape *actual, void *metadata) {
  for (size_t dim = 0; bounded->dynamic_dims && dim < bounded->dim_count; dim++) {
    int32_t size = (int32_t)actual->dims[dim];
    memcpy((char *)metadata + dim * sizeof size, &size, sizeof size);
  }
}

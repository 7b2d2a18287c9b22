#include <coterie/literal.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "device/copy_job.h"
#include "kernels/transpose.h"

struct cot_literal {
  cot_shape *shape;
  cot_buffer *view;  // an array's data, which copies under way keep alive
  cot_literal *elements[];
};

static cot_status create_empty(const cot_shape *shape, cot_literal **out) {
  TRY(CLEAR_OUTPUT(out));
  if (!shape) return FAIL(COT_INVALID_ARGUMENT, "shape is NULL");
  *out = calloc(1, sizeof **out + shape->tuple_size * sizeof(cot_literal *));
  if (!*out) return FAIL_ERRNO(ENOMEM, "allocate a literal");
  (*out)->shape = cot_shape_retain(shape);
  return COT_OK;
}

static cot_status keep_unless_failed(cot_status status, cot_literal **out) {
  if (status != COT_OK) {
    cot_literal_destroy(*out);
    *out = NULL;
  }
  return status;
}

// Gives `data` to `deleter` in the end, even after a failure.
static cot_status attach(cot_literal *array, void *data, cot_buffer_deleter *deleter) {
  cot_buffer *memory;
  cot_status status = cot_buffer_wrap(data, array->shape->buffer_bytes, deleter, data, NULL, &memory);
  if (status != COT_OK && deleter) deleter(data);
  if (status == COT_OK) status = cot_buffer_view(memory, array->shape, &array->view);
  cot_buffer_release(memory);
  return status;
}

static cot_status fill_with_zeros(cot_literal *literal) {
  const cot_shape *shape = literal->shape;
  for (size_t i = 0; i < shape->tuple_size; i++)
    TRY(cot_literal_create(shape->elements[i], &literal->elements[i]));
  if (shape->kind != COT_SHAPE_ARRAY) return COT_OK;
  char *data = calloc(1, max_size(shape->buffer_bytes, 1));
  if (!data) return FAIL_ERRNO(ENOMEM, "allocate a literal of %zu bytes", shape->buffer_bytes);
  shape_write_metadata(shape, shape, data + shape->bytes);
  return attach(literal, data, free);
}

cot_status cot_literal_create(const cot_shape *shape, cot_literal **out) {
  TRY(create_empty(shape, out));
  return keep_unless_failed(fill_with_zeros(*out), out);
}

cot_status cot_literal_wrap(const cot_shape *shape, void *data, cot_literal **out) {
  TRY(create_empty(shape, out));
  return keep_unless_failed(attach(*out, data, NULL), out);
}

void cot_literal_destroy(cot_literal *literal) {
  if (!literal) return;
  for (size_t i = 0; i < literal->shape->tuple_size; i++) cot_literal_destroy(literal->elements[i]);
  cot_buffer_release(literal->view);
  cot_shape_release(literal->shape);
  free(literal);
}

cot_shape *cot_literal_shape(const cot_literal *literal) { return literal ? literal->shape : NULL; }

void *cot_literal_data(const cot_literal *literal) {
  return literal ? cot_buffer_host_pointer(literal->view) : NULL;
}

cot_literal *cot_literal_element(const cot_literal *literal, size_t index) {
  return literal && index < literal->shape->tuple_size ? literal->elements[index] : NULL;
}

static cot_status check_array(const cot_literal *literal, const char *name) {
  TRY(shape_check_array(cot_literal_shape(literal), name));
  return buffer_check(literal->view, name);
}

static cot_status check_compatible(const cot_shape *src, const cot_shape *dst) {
  if (cot_shape_compatible(src, dst)) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "src is %s and dst is %s, but they may differ only in layout",
              shape_name(src).chars, shape_name(dst).chars);
}

static char *metadata_of(const cot_buffer *view) {
  return view->shape->dynamic_dims ? view->address + view->shape->bytes : NULL;
}

cot_status cot_literal_actual_shape(const cot_literal *literal, cot_shape **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(check_array(literal, "literal"));
  return shape_from_metadata(literal->shape, metadata_of(literal->view), out);
}

// Between two views in host memory.
static cot_status relayout(const cot_buffer *src, const cot_buffer *dst) {
  cot_shape *actual;
  TRY(shape_from_metadata(src->shape, metadata_of(src), &actual));
  transpose(dst->address, dst->shape->layout, src->address, src->shape->layout, actual->dims,
            actual->dim_count, dtype_table[actual->dtype].size);
  shape_write_metadata(dst->shape, actual, metadata_of(dst));
  cot_shape_release(actual);
  return COT_OK;
}

static cot_status copy_arrays(const cot_literal *src, cot_literal *dst) {
  for (size_t i = 0; i < src->shape->tuple_size; i++) TRY(copy_arrays(src->elements[i], dst->elements[i]));
  if (!src->view) return COT_OK;
  TRY(buffer_check_apart(src->view, dst->view));
  return relayout(src->view, dst->view);
}

cot_status cot_literal_copy(const cot_literal *src, cot_literal *dst) {
  if (!src || !dst) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", src ? "dst" : "src");
  TRY(check_compatible(src->shape, dst->shape));
  return copy_arrays(src, dst);
}

static cot_status relayout_work(const copy_job *self, cot_stream *stream) {
  (void)stream;
  return relayout(self->src, self->dst);
}

// At least one of the views is in host memory.
static cot_status start_relayout(cot_buffer *src, cot_buffer *dst, cot_event *after, cot_event **defined,
                                 cot_event **used) {
  TRY(check_compatible(src->shape, dst->shape));
  // A dynamic array takes the long way even in one layout, to have its sizes checked.
  if (cot_shape_equal(src->shape, dst->shape) && !src->shape->dynamic_dims) {
    return cot_buffer_copy(src, dst, after, NULL, defined, used);
  }
  TRY(buffer_check_apart(src, dst));
  copy_job on_host = {.work = relayout_work, .src = src, .dst = dst};
  if (!buffer_on_host(src)) {
    return copy_job_start_staged(copy_job_of_bytes(src, NULL), on_host, src, after, defined, used);
  }
  if (!buffer_on_host(dst)) {
    return copy_job_start_staged(on_host, copy_job_of_bytes(NULL, dst), dst, after, defined, used);
  }
  return copy_job_start(&on_host, after, defined, used);
}

cot_status cot_buffer_to_literal(cot_buffer *src, cot_literal *dst, cot_event *after, cot_event **defined,
                                 cot_event **used) {
  TRY(copy_job_check_events(after, defined, used));
  TRY(buffer_check_view(src, "src"));
  TRY(check_array(dst, "dst"));
  return start_relayout(src, dst->view, after, defined, used);
}

cot_status cot_buffer_from_literal(const cot_literal *src, cot_buffer *dst, cot_event *after,
                                   cot_event **defined, cot_event **used) {
  TRY(copy_job_check_events(after, defined, used));
  TRY(check_array(src, "src"));
  TRY(buffer_check_view(dst, "dst"));
  return start_relayout(src->view, dst, after, defined, used);
}

// Making buffers, slices and views, and asking about them.
#include "device/buffer.h"

#include <errno.h>
#include <stdlib.h>

#include "base/event.h"
#include "base/extent.h"
#include "base/options.h"
#include "base/process.h"
#include "base/reference.h"
#include "base/shape.h"

// Copies `fields`, and takes references to the handles among them.
static cot_status create_handle(const cot_buffer *fields, cot_buffer **out) {
  cot_buffer *buffer = *out = malloc(sizeof *buffer);
  if (!buffer) return FAIL_ERRNO(ENOMEM, "allocate a buffer's handle");
  *buffer = *fields;
  atomic_init(&buffer->references, 1);
  buffer->generation = process_generation;
  cot_event_retain(buffer->ready);
  cot_shape_retain(buffer->shape);
  cot_buffer_retain(buffer->owner);
  return COT_OK;
}

static cot_status read_options(size_t bytes, const cot_buffer_options *options, cot_buffer *fields) {
  cot_buffer_options chosen;
  TRY(options_read(options, "cot_buffer_options", SIZE_THROUGH(cot_buffer_options, ready), &chosen,
                   sizeof chosen));
  if (chosen.space != COT_SPACE_DEVICE && chosen.space != COT_SPACE_PINNED) {
    return FAIL(COT_INVALID_ARGUMENT, "space %d is not a cot_memory_space", (int)chosen.space);
  }
  if (chosen.ready) TRY(event_check(chosen.ready, "ready"));
  if (bytes > PTRDIFF_MAX) {
    return FAIL(COT_INVALID_ARGUMENT, "%zu bytes are over a buffer's limit of %td", bytes, PTRDIFF_MAX);
  }
  *fields = (cot_buffer){
      .device = device_or_host(chosen.device), .space = chosen.space, .bytes = bytes, .ready = chosen.ready};
  return COT_OK;
}

static cot_status allocate(cot_buffer *fields, cot_buffer **out) {
  cot_device *device = fields->device;
  void *address;
  TRY(device->ops->allocate(device, fields->space, max_size(fields->bytes, 1), &address));
  fields->address = address;
  fields->allocated = true;
  cot_status status = create_handle(fields, out);
  if (status != COT_OK) device->ops->free(device, fields->space, address);
  return status;
}

cot_status cot_buffer_create(size_t bytes, const cot_buffer_options *options, cot_buffer **out) {
  TRY(CLEAR_OUTPUT(out));
  cot_buffer fields;
  TRY(read_options(bytes, options, &fields));
  return allocate(&fields, out);
}

cot_status buffer_create_staging(const cot_buffer *like, cot_buffer **out) {
  *out = NULL;
  cot_buffer fields = {
      .device = like->device, .space = COT_SPACE_PINNED, .bytes = like->bytes, .shape = like->shape};
  return allocate(&fields, out);
}

cot_status cot_buffer_wrap(void *address, size_t bytes, cot_buffer_deleter *deleter, void *context,
                           const cot_buffer_options *options, cot_buffer **out) {
  TRY(CLEAR_OUTPUT(out));
  cot_buffer fields;
  TRY(read_options(bytes, options, &fields));
  if (bytes && !address) return FAIL(COT_INVALID_ARGUMENT, "the address of %zu bytes is NULL", bytes);
  fields.address = address;
  fields.deleter = deleter;
  fields.deleter_context = context;
  return create_handle(&fields, out);
}

static cot_status share(cot_buffer *whole, size_t offset, size_t bytes, const cot_shape *shape,
                        cot_buffer **out) {
  cot_buffer fields = {.device = whole->device,
                       .space = whole->space,
                       .address = offset ? whole->address + offset : whole->address,
                       .bytes = bytes,
                       .ready = whole->ready,
                       .shape = (cot_shape *)shape,
                       .owner = whole->owner ? whole->owner : whole};
  return create_handle(&fields, out);
}

cot_status cot_buffer_slice(cot_buffer *buffer, size_t offset, size_t bytes, cot_buffer **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(buffer_check(buffer, "buffer"));
  if (offset > buffer->bytes || bytes > buffer->bytes - offset) {
    return FAIL(COT_INVALID_ARGUMENT, "%zu bytes at offset %zu do not fit in a buffer of %zu bytes", bytes,
                offset, buffer->bytes);
  }
  return share(buffer, offset, bytes, NULL, out);
}

cot_status cot_buffer_view(cot_buffer *buffer, const cot_shape *shape, cot_buffer **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(buffer_check(buffer, "buffer"));
  TRY(shape_check_array(shape, "shape"));
  if (shape->buffer_bytes > buffer->bytes) {
    return FAIL(COT_INVALID_ARGUMENT, "%s needs %zu bytes%s, but the buffer has %zu", shape_name(shape).chars,
                shape->buffer_bytes, shape->dynamic_dims ? " with its metadata" : "", buffer->bytes);
  }
  return share(buffer, 0, shape->buffer_bytes, shape, out);
}

cot_status cot_buffer_remove_metadata(cot_buffer *view, const cot_shape *actual, cot_buffer **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(buffer_check_view(view, "view"));
  TRY(shape_check_array(actual, "actual"));
  if (!shape_admits(view->shape, actual)) {
    return FAIL(COT_INVALID_ARGUMENT, "%s is not a static shape within the bounds of %s",
                shape_name(actual).chars, shape_name(view->shape).chars);
  }
  return share(view, 0, actual->bytes, actual, out);
}

cot_buffer *cot_buffer_retain(cot_buffer *buffer) {
  if (buffer) reference_add(&buffer->references);
  return buffer;
}

void cot_buffer_release(cot_buffer *buffer) {
  // A device's memory, and whatever a deleter gives back, are the parent's to free.
  if (!buffer || buffer->generation != process_generation || !reference_drop(&buffer->references)) return;
  if (buffer->allocated) buffer->device->ops->free(buffer->device, buffer->space, buffer->address);
  if (buffer->deleter) buffer->deleter(buffer->deleter_context);
  cot_buffer_release(buffer->owner);
  cot_shape_release(buffer->shape);
  cot_event_release(buffer->ready);
  free(buffer);
}

size_t cot_buffer_bytes(const cot_buffer *buffer) { return buffer ? buffer->bytes : 0; }

cot_device *cot_buffer_device(const cot_buffer *buffer) { return buffer ? buffer->device : NULL; }

cot_memory_space cot_buffer_space(const cot_buffer *buffer) {
  return buffer ? buffer->space : COT_SPACE_DEVICE;
}

void *cot_buffer_device_pointer(const cot_buffer *buffer) { return buffer ? buffer->address : NULL; }

void *cot_buffer_host_pointer(const cot_buffer *buffer) {
  return buffer && buffer_on_host(buffer) ? buffer->address : NULL;
}

cot_shape *cot_buffer_shape(const cot_buffer *buffer) { return buffer ? buffer->shape : NULL; }

cot_status cot_buffer_ready_event(cot_buffer *buffer, cot_event **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(buffer_check(buffer, "buffer"));
  *out = cot_event_retain(buffer->ready);
  return *out ? COT_OK : event_create_ready(out);
}

cot_status buffer_check(const cot_buffer *buffer, const char *name) {
  if (!buffer) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", name);
  return process_check_owner(buffer->generation, "buffer");
}

cot_status buffer_check_view(const cot_buffer *buffer, const char *name) {
  TRY(buffer_check(buffer, name));
  return buffer->shape ? COT_OK : FAIL(COT_INVALID_ARGUMENT, "%s has no shape; see cot_buffer_view", name);
}

cot_status buffer_check_apart(const cot_buffer *src, const cot_buffer *dst) {
  bool comparable = src->device->ops == dst->device->ops || (buffer_on_host(src) && buffer_on_host(dst));
  extent from = {(uintptr_t)src->address, src->bytes}, to = {(uintptr_t)dst->address, dst->bytes};
  if (!comparable || !extents_overlap(from, to)) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "the source and the destination overlap");
}

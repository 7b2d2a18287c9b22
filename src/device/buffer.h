// What a buffer holds.
#pragma once

#include <coterie/buffer.h>
#include <stdatomic.h>

#include "device/device.h"

struct cot_buffer {
  atomic_size_t references;
  unsigned generation;
  cot_device *device;
  cot_memory_space space;
  char *address;
  size_t bytes;
  cot_event *ready;  // NULL if it always was
  cot_shape *shape;  // NULL unless it is a view

  // At most one of these says who frees the memory.
  cot_buffer *owner;  // never itself a slice, so that slices of slices form no chain
  bool allocated;
  cot_buffer_deleter *deleter;
  void *deleter_context;
};

static inline bool buffer_on_host(const cot_buffer *buffer) {
  return buffer->space == COT_SPACE_PINNED || buffer->device->ops->host_addressable;
}

// COT_OK if `buffer`, the argument called `name`, is not NULL and belongs to this process; and has a shape.
cot_status buffer_check(const cot_buffer *buffer, const char *name);
cot_status buffer_check_view(const cot_buffer *buffer, const char *name);

// COT_OK unless the two share a byte.
cot_status buffer_check_apart(const cot_buffer *src, const cot_buffer *dst);

// Host memory of the size and shape of `like`, which its device copies to and from at full speed.
cot_status buffer_create_staging(const cot_buffer *like, cot_buffer **out);

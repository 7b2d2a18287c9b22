// Buffers: counted references to bytes in a device's memory space, and copies that run beside the caller.
// These rules hold here and for the copies in literal.h.
//
// Any thread may make any call, and none waits for an event. Arguments are borrowed for the call. The caller
// releases each output, which is NULL after a failure.
//
// A copy starts once its buffers' allocations are ready and the event `after`, unless that is NULL, is done;
// if one of those fails, so does the copy. Nothing else orders copies. A copy keeps its buffers alive, but
// memory passed by address must last until its event is done. Source and destination may not overlap.
#ifndef COTERIE_BUFFER_H
#define COTERIE_BUFFER_H

#include <coterie/device.h>

// Set `struct_size` to sizeof(cot_buffer_options). Zero is the default in every field, and NULL is all
// defaults. The buffer takes its own reference to `ready`.
typedef struct {
  size_t struct_size;
  cot_device *device;      // default: the host
  cot_memory_space space;  // default: COT_SPACE_DEVICE
  cot_event *ready;        // the memory may be used once this is ready; default: at once
} cot_buffer_options;

// Allocates `bytes`, uninitialised and aligned to at least 64.
COT_API cot_status cot_buffer_create(size_t bytes, const cot_buffer_options *options, cot_buffer **out);

// Runs once, on any thread, and should not block.
typedef void cot_buffer_deleter(void *context);

// A buffer over the caller's memory. `deleter`, unless NULL, is called when no handle or copy needs the
// memory any more; if this call fails, it never is.
COT_API cot_status cot_buffer_wrap(void *address, size_t bytes, cot_buffer_deleter *deleter, void *context,
                                   const cot_buffer_options *options, cot_buffer **out);

// Part of `buffer`, without a shape. Like the views below, it shares the memory and keeps it alive.
COT_API cot_status cot_buffer_slice(cot_buffer *buffer, size_t offset, size_t bytes, cot_buffer **out);

// Adds a reference and returns `buffer`; drops one. NULL is ignored.
COT_API cot_buffer *cot_buffer_retain(cot_buffer *buffer);
COT_API void cot_buffer_release(cot_buffer *buffer);

// For NULL these return zero. What they return is borrowed from `buffer`.
COT_API size_t cot_buffer_bytes(const cot_buffer *buffer);
COT_API cot_device *cot_buffer_device(const cot_buffer *buffer);
COT_API cot_memory_space cot_buffer_space(const cot_buffer *buffer);
COT_API void *cot_buffer_device_pointer(const cot_buffer *buffer);
COT_API void *cot_buffer_host_pointer(const cot_buffer *buffer);  // NULL if the host cannot address it
COT_API cot_shape *cot_buffer_shape(const cot_buffer *buffer);    // NULL unless it is a view

// The event that says when the allocation may be used. It says nothing of the contents.
COT_API cot_status cot_buffer_ready_event(cot_buffer *buffer, cot_event **out);

// Copy `bytes` between host memory and the buffer at `offset`. A range past its end is refused.
COT_API cot_status cot_buffer_write(cot_buffer *buffer, size_t offset, const void *src, size_t bytes,
                                    cot_event *after, cot_event **out);
COT_API cot_status cot_buffer_read(cot_buffer *buffer, size_t offset, void *dst, size_t bytes,
                                   cot_event *after, cot_event **out);

// Copies all the bytes of `src` to `dst`, which has the same size, on any two devices. `*defined` is the
// copy's outcome. `*used` is done, whatever its status, once `src` may be overwritten; `used` may be NULL.
// `allocation`, unless NULL, is set from `after`, or else at once: if its event is the `ready` of `dst`, the
// owner of that memory learns when the copy needs it.
COT_API cot_status cot_buffer_copy(cot_buffer *src, cot_buffer *dst, cot_event *after,
                                   cot_promise *allocation, cot_event **defined, cot_event **used);

// The first cot_shape_buffer_bytes of `buffer`, seen as the array `shape`. A dynamic array's elements are
// packed at the start, as if its actual sizes were static, and its metadata is at cot_shape_bytes.
COT_API cot_status cot_buffer_view(cot_buffer *buffer, const cot_shape *shape, cot_buffer **out);

// Reads a view's metadata, as a copy would. Before `*out` is ready, `*actual` gets the static shape with the
// actual sizes, which the caller releases. Sizes over the bounds fail the event and leave `*actual` NULL.
COT_API cot_status cot_buffer_read_shape(cot_buffer *view, cot_event *after, cot_shape **actual,
                                         cot_event **out);

// A view of just the elements, without padding or metadata. `actual` is as cot_buffer_read_shape gives it.
COT_API cot_status cot_buffer_remove_metadata(cot_buffer *view, const cot_shape *actual, cot_buffer **out);

#endif

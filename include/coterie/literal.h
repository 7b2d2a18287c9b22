// Literals: arrays in host memory, or tuples of them, and copies that change their layout on the way.
//
// An array has the same bytes as a view of its shape would, metadata included. Any thread may make any call,
// but callers order the uses of the data.
// Arguments are borrowed for the call, and outputs are NULL after a failure.
#ifndef COTERIE_LITERAL_H
#define COTERIE_LITERAL_H

#include <coterie/status.h>

// A literal of zeros, with dynamic dimensions at their bounds. The caller destroys it. Never blocks.
COT_API cot_status cot_literal_create(const cot_shape *shape, cot_literal **out);

// An array over the cot_shape_buffer_bytes at `data`, which must outlast the literal and its copies. The
// caller destroys it. Never blocks.
COT_API cot_status cot_literal_wrap(const cot_shape *shape, void *data, cot_literal **out);

// Copies under way keep the data that they need. NULL is ignored. Never blocks.
COT_API void cot_literal_destroy(cot_literal *literal);

// These never block. What they return is borrowed from `literal`, and is NULL where there is no such thing.
COT_API cot_shape *cot_literal_shape(const cot_literal *literal);
COT_API void *cot_literal_data(const cot_literal *literal);
COT_API cot_literal *cot_literal_element(const cot_literal *literal, size_t index);

// The static shape that an array's metadata describes, which the caller releases. Never blocks.
COT_API cot_status cot_literal_actual_shape(const cot_literal *literal, cot_shape **out);

// In the next three the two shapes may differ in their layouts and in nothing else. Actual sizes travel with
// the elements, and are an error if they are over the bounds.

// Copies on this thread, and returns when it is done.
COT_API cot_status cot_literal_copy(const cot_literal *src, cot_literal *dst);

// Copies between an array and a view, under the rules in buffer.h. The events are those of cot_buffer_copy.
COT_API cot_status cot_buffer_to_literal(cot_buffer *src, cot_literal *dst, cot_event *after,
                                         cot_event **defined, cot_event **used);
COT_API cot_status cot_buffer_from_literal(const cot_literal *src, cot_buffer *dst, cot_event *after,
                                           cot_event **defined, cot_event **used);

#endif

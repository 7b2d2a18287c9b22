// What a shape holds, for the layers that read it often.
#pragma once

#include <coterie/shape.h>
#include <stdatomic.h>

#include "base/status.h"

// One allocation, with the lists behind it. Fields that do not apply to the kind are zero.
struct cot_shape {
  atomic_size_t references;
  cot_shape_kind kind;
  size_t bytes;
  size_t buffer_bytes;

  cot_dtype dtype;
  uint32_t dynamic_dims;  // bit d is set if dims[d] is a bound
  size_t element_count;
  size_t dim_count;
  size_t *dims;
  int *layout;  // minor to major

  size_t tuple_size;
  cot_shape **elements;
  size_t depth;       // 1 for a tuple without tuples
  size_t part_count;  // the shapes within, at all depths
  size_t leaf_count;  // the arrays and tokens among those; 1 for an array or a token
};

// COT_OK if `shape`, that of the argument called `name`, is an array.
cot_status shape_check_array(const cot_shape *shape, const char *name);

// Whether `actual` is a static array that the array `bounded` can hold, in the same dtype and layout.
bool shape_admits(const cot_shape *bounded, const cot_shape *actual);

// Metadata needs no alignment, and a static array has none: neither of these then touches it.

// The static array that the metadata of `bounded` describes. Sizes that it does not admit are refused.
cot_status shape_from_metadata(const cot_shape *bounded, const void *metadata, cot_shape **out);
void shape_write_metadata(const cot_shape *bounded, const cot_shape *actual, void *metadata);

// The text form, cut short enough for a message that names two shapes: shape_name(shape).chars.
text shape_name(const cot_shape *shape);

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

// Fills `strides[d]` with the elements between neighbours along dimension d of an array.
void shape_strides(const cot_shape *array, size_t *strides);

// The static array that a dynamic one's metadata describes, in the same layout. `metadata` needs no
// alignment. Sizes that are negative, over their bounds, or not those of a static dimension are refused.
cot_status shape_from_metadata(const cot_shape *bounded, const void *metadata, cot_shape **out);

// Appends the text form to a message.
void shape_append(text *out, const cot_shape *shape);

// Text in which a shape comes next. It needs no NUL.
typedef struct {
  const char *at;
  const char *end;
  bool ignore_tiling;  // read "{1,0:T(8,128)}" as "{1,0}", for those who want only the logical sizes
} shape_source;

// Reads one shape, skipping white space and comments, and leaves `at` just behind it, or else at the fault.
cot_status shape_scan(shape_source *source, cot_shape **out);

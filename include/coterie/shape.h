// Shapes, as in XLA: arrays with a layout, tuples of shapes, and tokens.
//
// A shape never changes and counts its references, so any thread may call anything here, and nothing blocks.
// Arguments are borrowed for the call. The caller releases each `*out`, which is NULL after a failure.
#ifndef COTERIE_SHAPE_H
#define COTERIE_SHAPE_H

#include <coterie/dtype.h>

#define COT_SHAPE_MAX_DIMS 32
#define COT_SHAPE_MAX_DEPTH 64       // tuples within tuples
#define COT_SHAPE_MAX_PARTS 1048576  // shapes within one tuple, at all depths

typedef enum {
  COT_SHAPE_ARRAY = 0,
  COT_SHAPE_TUPLE = 1,
  COT_SHAPE_TOKEN = 2,
} cot_shape_kind;

// Set `struct_size` to sizeof(cot_shape_options). Zero is the default in every field, and NULL is all
// defaults. Each list has an entry for every dimension.
typedef struct {
  size_t struct_size;
  const int *layout;    // the dimensions, from the one that varies fastest in memory; default: row-major
  const bool *dynamic;  // true where the size is only a bound; default: none
} cot_shape_options;

// An array of at most PTRDIFF_MAX bytes. If any dimension is dynamic, every size must fit an int32_t.
COT_API cot_status cot_shape_create_array(cot_dtype dtype, const size_t *dims, size_t dim_count,
                                          const cot_shape_options *options, cot_shape **out);
// A tuple, which takes its own references to `elements`.
COT_API cot_status cot_shape_create_tuple(cot_shape *const *elements, size_t count, cot_shape **out);
COT_API cot_status cot_shape_create_token(cot_shape **out);

// Reads XLA's text form, such as "(f32[2,<=8]{0,1}, token[])". Tiled layouts, unbounded dimensions and
// element types that are no cot_dtype are COT_UNSUPPORTED.
COT_API cot_status cot_shape_parse(const char *source, cot_shape **out);

// Writes the text form as snprintf would: cut to `capacity`, and returns the whole length without the NUL.
COT_API size_t cot_shape_format(const cot_shape *shape, char *out, size_t capacity);

// Adds a reference and returns `shape`; drops one. NULL is ignored.
COT_API cot_shape *cot_shape_retain(const cot_shape *shape);
COT_API void cot_shape_release(cot_shape *shape);

// Whether the two are the same in everything; and in everything but their layouts. False if either is NULL.
COT_API bool cot_shape_equal(const cot_shape *a, const cot_shape *b);
COT_API bool cot_shape_compatible(const cot_shape *a, const cot_shape *b);

// The rest read NULL as a token. What they return is borrowed from `shape`.

COT_API cot_shape_kind cot_shape_get_kind(const cot_shape *shape);

// The bytes of the elements, with dynamic dimensions at their bounds. A tuple gives the sum of its arrays.
COT_API size_t cot_shape_bytes(const cot_shape *shape);
// The bytes of a buffer for the shape. For a dynamic array, cot_shape_bytes is followed at once by the
// metadata: the actual size of each dimension, static ones too, as an int32_t.
COT_API size_t cot_shape_buffer_bytes(const cot_shape *shape);
// Whether any dimension is dynamic, at any depth.
COT_API bool cot_shape_is_dynamic(const cot_shape *shape);

// Of an array. Other kinds have no dimensions and no elements, and give COT_PRED.
COT_API cot_dtype cot_shape_dtype(const cot_shape *shape);
COT_API size_t cot_shape_element_count(const cot_shape *shape);
COT_API size_t cot_shape_dim_count(const cot_shape *shape);
COT_API const size_t *cot_shape_dims(const cot_shape *shape);
COT_API const int *cot_shape_layout(const cot_shape *shape);
COT_API bool cot_shape_dim_is_dynamic(const cot_shape *shape, size_t dim);

// Of a tuple. Other kinds have size 0, and an index out of range gives NULL.
COT_API size_t cot_shape_tuple_size(const cot_shape *shape);
COT_API cot_shape *cot_shape_tuple_element(const cot_shape *shape, size_t index);

#endif

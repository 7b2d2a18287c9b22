// Copying a dense array into another layout, a cache-sized tile at a time.
#pragma once

#include <stddef.h>

// Layouts list the `dim_count` dimensions (at most COT_SHAPE_MAX_DIMS) from minor to major. The arrays may
// not overlap, and need no alignment.
void transpose(void *dst, const int *dst_layout, const void *src, const int *src_layout, const size_t *dims,
               size_t dim_count, size_t element_bytes);

#include "kernels/transpose.h"

#include <coterie/shape.h>
#include <string.h>

#include "base/compiler.h"

enum { VECTOR_BYTES = 16, TILE_BYTES = 16384 };

// Every 64-bit processor has these, and the work is bound by memory, so one version serves all.
typedef unsigned char vector __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
  size_t size;
  size_t src_stride;  // in bytes
  size_t dst_stride;
} axis;

// The two axes that are contiguous: `across` in the source, and `down` in the destination.
typedef struct {
  axis across;
  axis down;
} plane;

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vector){__VA_ARGS__})
#endif

// Alternates the elements of two vectors, the low halves into out[0] and the high halves into out[1].
ALWAYS_INLINE void interleave(vector a, vector b, size_t bytes, vector *out) {
  if (bytes == 1) {
    out[0] = SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[1] = SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  } else if (bytes == 2) {
    out[0] = SHUFFLE(a, b, 0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23);
    out[1] = SHUFFLE(a, b, 8, 9, 24, 25, 10, 11, 26, 27, 12, 13, 28, 29, 14, 15, 30, 31);
  } else if (bytes == 4) {
    out[0] = SHUFFLE(a, b, 0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23);
    out[1] = SHUFFLE(a, b, 8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29, 30, 31);
  } else {
    out[0] = SHUFFLE(a, b, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23);
    out[1] = SHUFFLE(a, b, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31);
  }
}

// Transposes a square that is one vector wide, by as many perfect shuffles as its width has bits.
ALWAYS_INLINE void transpose_square(char *dst, size_t dst_stride, const char *src, size_t src_stride,
                                    size_t bytes) {
  size_t width = VECTOR_BYTES / bytes;
  vector rows[VECTOR_BYTES];
  vector mixed[VECTOR_BYTES];
#pragma GCC unroll 16
  for (size_t i = 0; i < width; i++) memcpy(&rows[i], src + i * src_stride, VECTOR_BYTES);
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctzl(width); round++) {
#pragma GCC unroll 16
    for (size_t i = 0; i < width / 2; i++) interleave(rows[i], rows[i + width / 2], bytes, &mixed[2 * i]);
#pragma GCC unroll 16
    for (size_t i = 0; i < width; i++) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < width; i++) memcpy(dst + i * dst_stride, &rows[i], VECTOR_BYTES);
}

// The inner loop takes the longer axis, so that thin arrays do not drown in loop overhead.
ALWAYS_INLINE void move_singly(char *dst, const char *src, plane part, size_t bytes) {
  axis inner = part.down.size >= part.across.size ? part.down : part.across;
  axis outer = part.down.size >= part.across.size ? part.across : part.down;
  for (size_t i = 0; i < outer.size; i++, dst += outer.dst_stride, src += outer.src_stride) {
    for (size_t j = 0; j < inner.size; j++)
      memcpy(dst + j * inner.dst_stride, src + j * inner.src_stride, bytes);
  }
}

// Goes through a buffer so that both arrays are touched in whole rows. Rows that lie a power of two apart
// share cache sets, and would evict each other before their next squares were written.
ALWAYS_INLINE void move_squares(char *dst, const char *src, plane part, size_t edge, size_t bytes) {
  _Alignas(CACHE_LINE) char tile[TILE_BYTES];
  size_t width = VECTOR_BYTES / bytes;
  size_t row_bytes = edge * bytes;
  for (size_t down = 0; down < part.down.size; down += width) {
    for (size_t across = 0; across < part.across.size; across += width) {
      transpose_square(tile + across * row_bytes + down * bytes, row_bytes,
                       src + down * part.down.src_stride + across * bytes, part.down.src_stride, bytes);
    }
  }
  for (size_t across = 0; across < part.across.size; across++) {
    for (size_t at = 0; at < part.down.size * bytes; at += VECTOR_BYTES) {
      memcpy(dst + across * part.across.dst_stride + at, tile + across * row_bytes + at, VECTOR_BYTES);
    }
  }
}

// The next tile's length along an axis: whole squares while there are any, and then the rest.
static size_t tile_length(size_t left, size_t edge, size_t width) {
  return left < width ? left : min_size(edge, left / width * width);
}

// `bytes` is a constant that divides a vector exactly if `by_squares`.
ALWAYS_INLINE void move_tiles(char *dst, const char *src, plane whole, size_t bytes, bool by_squares) {
  size_t edge = bytes == 1 ? 128 : bytes <= 4 ? 64 : 32;
  size_t width = by_squares ? VECTOR_BYTES / bytes : 1;
  plane part = whole;
  for (size_t across = 0; across < whole.across.size; across += part.across.size) {
    part.across.size = tile_length(whole.across.size - across, edge, width);
    for (size_t down = 0; down < whole.down.size; down += part.down.size) {
      part.down.size = tile_length(whole.down.size - down, edge, width);
      char *to = dst + across * whole.across.dst_stride + down * bytes;
      const char *from = src + down * whole.down.src_stride + across * bytes;
      if (by_squares && part.across.size >= width && part.down.size >= width) {
        move_squares(to, from, part, edge, bytes);
      } else {
        move_singly(to, from, part, bytes);
      }
    }
  }
}

static void move_plane(char *dst, const char *src, plane whole, size_t bytes) {
  switch (bytes) {
    case 1:
      move_tiles(dst, src, whole, 1, true);
      break;
    case 2:
      move_tiles(dst, src, whole, 2, true);
      break;
    case 4:
      move_tiles(dst, src, whole, 4, true);
      break;
    case 8:
      move_tiles(dst, src, whole, 8, true);
      break;
    case 16:
      move_tiles(dst, src, whole, 16, true);
      break;
    default:
      move_tiles(dst, src, whole, bytes, false);
  }
}

// Lists the axes in the destination's order, without those of size 1, and with neighbours in both arrays
// merged. Returns their count.
static size_t list_axes(const int *dst_layout, const int *src_layout, const size_t *dims, size_t dim_count,
                        size_t element_bytes, axis *axes) {
  size_t src_strides[COT_SHAPE_MAX_DIMS] = {0};
  for (size_t i = 0, stride = element_bytes; i < dim_count; stride *= dims[src_layout[i++]]) {
    src_strides[src_layout[i]] = stride;
  }
  size_t count = 0;
  for (size_t i = 0, stride = element_bytes; i < dim_count; stride *= dims[dst_layout[i++]]) {
    axis next = {dims[dst_layout[i]], src_strides[dst_layout[i]], stride};
    if (count && axes[count - 1].src_stride * axes[count - 1].size == next.src_stride) {
      axes[count - 1].size *= next.size;
    } else if (next.size != 1) {
      axes[count++] = next;
    }
  }
  return count;
}

// Moves the plane once for every index along `axes`.
static void move_planes(char *dst, const char *src, const plane *whole, const axis *axes, size_t count,
                        size_t bytes) {
  if (count == 0) {
    move_plane(dst, src, *whole, bytes);
    return;
  }
  const axis *outer = &axes[count - 1];
  for (size_t i = 0; i < outer->size; i++) {
    move_planes(dst + i * outer->dst_stride, src + i * outer->src_stride, whole, axes, count - 1, bytes);
  }
}

void transpose(void *dst, const int *dst_layout, const void *src, const int *src_layout, const size_t *dims,
               size_t dim_count, size_t element_bytes) {
  for (size_t i = 0; i < dim_count; i++) {
    if (dims[i] == 0) return;
  }
  axis all[COT_SHAPE_MAX_DIMS];
  size_t count = list_axes(dst_layout, src_layout, dims, dim_count, element_bytes, all);
  // A run that is contiguous in both arrays moves as one element.
  size_t first = count && all[0].src_stride == element_bytes ? 1 : 0;
  size_t bytes = first ? element_bytes * all[0].size : element_bytes;
  if (first == count) {
    memcpy(dst, src, bytes);
    return;
  }
  plane whole = {.down = all[first]};
  size_t outer_count = 0;
  for (size_t i = first + 1; i < count; i++) {
    *(all[i].src_stride == bytes ? &whole.across : &all[outer_count++]) = all[i];
  }
  move_planes(dst, src, &whole, all, outer_count, bytes);
}

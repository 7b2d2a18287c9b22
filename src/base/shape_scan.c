#include "base/shape_scan.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Not <ctype.h>, which follows the program's locale.
static bool is_digit(int c) { return c >= '0' && c <= '9'; }
static bool is_name_char(int c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
static bool is_space(int c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static bool starts_with(const shape_source *source, const char *pair) {
  return source->end - source->at >= 2 && memcmp(source->at, pair, 2) == 0;
}

// Moves to the next character that means something and returns it, or EOF. An unclosed comment stays.
static int peek(shape_source *source) {
  while (source->at < source->end) {
    size_t left = (size_t)(source->end - source->at);
    if (is_space(*source->at)) {
      source->at++;
    } else if (starts_with(source, "//")) {
      const char *newline = memchr(source->at, '\n', left);
      source->at = newline ? newline : source->end;
    } else {
      const char *close = starts_with(source, "/*") ? memmem(source->at + 2, left - 2, "*/", 2) : NULL;
      if (!close) return (unsigned char)*source->at;
      source->at = close + 2;
    }
  }
  return EOF;
}

static bool accept(shape_source *source, int wanted) {
  if (peek(source) != wanted) return false;
  source->at++;
  return true;
}

static cot_status unexpected(shape_source *source, const char *wanted) {
  int found = peek(source);
  if (found == EOF) return FAIL(COT_INVALID_ARGUMENT, "expected %s, but the text ends", wanted);
  if (found > ' ' && found <= '~') return FAIL(COT_INVALID_ARGUMENT, "expected %s, not '%c'", wanted, found);
  return FAIL(COT_INVALID_ARGUMENT, "expected %s, not the byte 0x%02x", wanted, (unsigned)found);
}

static cot_status scan_number(shape_source *source, const char *what, size_t limit, size_t *out) {
  if (!is_digit(peek(source))) return unexpected(source, what);
  const char *at = source->at;
  for (*out = 0; at < source->end && is_digit(*at); at++) {
    size_t digit = (size_t)(*at - '0');
    if (*out > (limit - digit) / 10)
      return FAIL(COT_INVALID_ARGUMENT, "the number is too large for %s", what);
    *out = *out * 10 + digit;
  }
  source->at = at;
  return COT_OK;
}

typedef struct {
  size_t count;
  size_t dims[COT_SHAPE_MAX_DIMS];
  bool dynamic[COT_SHAPE_MAX_DIMS];
  int layout[COT_SHAPE_MAX_DIMS];
} dim_lists;

static cot_status scan_dims(shape_source *source, dim_lists *out) {
  out->count = 0;
  if (!accept(source, '[')) return unexpected(source, "'[' after the element type");
  if (accept(source, ']')) return COT_OK;
  do {
    if (peek(source) == '?') return FAIL(COT_UNSUPPORTED, "a dynamic dimension needs a bound, as in <=8");
    if (out->count == COT_SHAPE_MAX_DIMS) {
      return FAIL(COT_INVALID_ARGUMENT, "more dimensions than the limit of %d", COT_SHAPE_MAX_DIMS);
    }
    out->dynamic[out->count] = starts_with(source, "<=");
    if (out->dynamic[out->count]) source->at += 2;
    TRY(scan_number(source, "a dimension's size", PTRDIFF_MAX, &out->dims[out->count++]));
  } while (accept(source, ','));
  return accept(source, ']') ? COT_OK : unexpected(source, "',' or ']'");
}

// A brace may also open the body of a computation, as in "-> f32[2] { ROOT ...".
static bool layout_follows(shape_source source) {
  bool adjacent = source.at < source.end && *source.at == '{';
  if (!accept(&source, '{')) return false;
  int next = peek(&source);
  return is_digit(next) || next == ':' || next == '-' || (adjacent && (next == '}' || next == EOF));
}

// What follows a layout's colon. A memory space, S(n), does not move any element.
static cot_status scan_layout_attributes(shape_source *source) {
  size_t open_braces = 0;
  for (int next; (next = peek(source)) != EOF && (next != '}' || open_braces); source->at++) {
    if (starts_with(source, "/*")) return unexpected(source, "the comment's end");
    if (!source->ignore_tiling && !is_digit(next) && next != 'S' && next != '(' && next != ')') {
      return FAIL(COT_UNSUPPORTED, "only dense layouts without tiles are supported");
    }
    if (next == '{') open_braces++;
    if (next == '}') open_braces--;
  }
  return COT_OK;
}

static cot_status scan_layout(shape_source *source, dim_lists *lists) {
  accept(source, '{');
  size_t count = 0;
  for (bool more = peek(source) != ':' && peek(source) != '}'; more; more = accept(source, ',')) {
    size_t dim = 0;
    TRY(scan_number(source, "a dimension's number", INT32_MAX, &dim));
    if (count < lists->count) lists->layout[count] = (int)dim;
    count++;
  }
  if (count != lists->count) {
    return FAIL(COT_INVALID_ARGUMENT, "the layout lists %zu dimensions, but the array has %zu", count,
                lists->count);
  }
  if (accept(source, ':')) TRY(scan_layout_attributes(source));
  return accept(source, '}') ? COT_OK : unexpected(source, "'}' to end the layout");
}

static cot_status scan_leaf(shape_source *source, cot_shape **out) {
  if (!is_name_char(peek(source))) return unexpected(source, "a shape");
  const char *start = source->at;
  char name[32] = {0};
  size_t length = 0;
  for (; length < sizeof name - 1 && start + length < source->end && is_name_char(start[length]); length++) {
    name[length] = start[length];
  }
  shape_source rest = {.at = start + length, .end = source->end};
  bool token = strcmp(name, "token") == 0;
  cot_dtype dtype = COT_PRED;
  if (!token && cot_dtype_from_name(name, &dtype) != COT_OK) {
    return peek(&rest) == '[' ? FAIL(COT_UNSUPPORTED, "the element type %s is not supported", name)
                              : FAIL(COT_INVALID_ARGUMENT, "expected a shape, not \"%s\"", name);
  }
  source->at = rest.at;
  dim_lists lists;
  TRY(scan_dims(source, &lists));
  cot_shape_options options = {.struct_size = sizeof options, .dynamic = lists.dynamic};
  if (layout_follows(*source)) {
    TRY(scan_layout(source, &lists));
    options.layout = lists.layout;
  }
  cot_status status = !token        ? cot_shape_create_array(dtype, lists.dims, lists.count, &options, out)
                      : lists.count ? FAIL(COT_INVALID_ARGUMENT, "a token has no dimensions")
                                    : cot_shape_create_token(out);
  if (status != COT_OK) source->at = start;
  return status;
}

typedef struct {
  cot_shape **shapes;
  size_t count;
  size_t capacity;
} shape_list;

static cot_status scan_nested(shape_source *source, size_t depth, size_t *part_count, cot_shape **out);

static cot_status scan_elements(shape_source *source, size_t depth, size_t *part_count, shape_list *list) {
  if (accept(source, ')')) return COT_OK;
  do {
    if (++*part_count > COT_SHAPE_MAX_PARTS) {
      return FAIL(COT_INVALID_ARGUMENT, "the tuple holds more shapes than the limit of %d",
                  COT_SHAPE_MAX_PARTS);
    }
    if (list->count == list->capacity) {
      list->capacity = max_size(8, 2 * list->capacity);
      cot_shape **grown = reallocarray(list->shapes, list->capacity, sizeof(cot_shape *));
      if (!grown) return FAIL_ERRNO(ENOMEM, "allocate a tuple");
      list->shapes = grown;
    }
    TRY(scan_nested(source, depth, part_count, &list->shapes[list->count]));
    list->count++;
  } while (accept(source, ','));
  return accept(source, ')') ? COT_OK : unexpected(source, "',' or ')'");
}

static cot_status scan_nested(shape_source *source, size_t depth, size_t *part_count, cot_shape **out) {
  if (peek(source) != '(') return scan_leaf(source, out);
  if (depth == COT_SHAPE_MAX_DEPTH) {
    return FAIL(COT_INVALID_ARGUMENT, "tuples nest deeper than the limit of %d", COT_SHAPE_MAX_DEPTH);
  }
  source->at++;
  shape_list list = {0};
  cot_status status = scan_elements(source, depth + 1, part_count, &list);
  if (status == COT_OK) status = cot_shape_create_tuple(list.shapes, list.count, out);
  for (size_t i = 0; i < list.count; i++) cot_shape_release(list.shapes[i]);
  free(list.shapes);
  return status;
}

cot_status shape_scan(shape_source *source, cot_shape **out) {
  *out = NULL;
  size_t part_count = 0;
  return scan_nested(source, 0, &part_count, out);
}

cot_status cot_shape_parse(const char *source, cot_shape **out) {
  TRY(CLEAR_OUTPUT(out));
  if (!source) return FAIL(COT_INVALID_ARGUMENT, "source is NULL");
  shape_source rest = {.at = source, .end = source + strlen(source)};
  cot_shape *shape;
  cot_status status = shape_scan(&rest, &shape);
  if (status == COT_OK && peek(&rest) != EOF) status = unexpected(&rest, "the end of the shape");
  if (status == COT_OK) {
    *out = shape;
    return COT_OK;
  }
  cot_shape_release(shape);
  return FAIL(status, "at character %td of the shape: %s", rest.at - source + 1, cot_last_error());
}

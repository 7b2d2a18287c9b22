// The values of constants. They are read on demand, since a listing needs almost none of them.
#include "hlo/element.h"
#include "hlo/lexer.h"
#include "hlo/module.h"

static cot_status read_number(lexer *in, cot_dtype dtype, char *out) {
  span word = {lexer_here(in), 0};
  if (lexer_accept_sign(in, "...")) {
    return FAIL_AT(in->source, word.chars, COT_UNSUPPORTED,
                   "the dump leaves out this constant's values (see --xla_dump_large_constants)");
  }
  TRY(lexer_skip_value(in));
  word.length = (size_t)(in->at - word.chars);
  uint64_t unused;
  return source_locate(in->source, word.chars, element_parse(dtype, word, out ? out : (char *)&unused));
}

static cot_status read_element(lexer *in, cot_dtype dtype, char *out) {
  cot_dtype part = element_part_type(dtype);
  if (part == dtype || strncmp(lexer_here(in), "...", 3) == 0) return read_number(in, part, out);
  TRY(lexer_expect(in, '(', "a complex number, such as (1, 2)"));
  TRY(read_number(in, part, out));
  TRY(lexer_expect(in, ',', "',' and the imaginary part"));
  TRY(read_number(in, part, out ? out + dtype_table[part].size : NULL));
  return lexer_expect(in, ')', "')'");
}

// Recurs once for each dimension.
static cot_status read_rows(lexer *in, element_cursor *cursor, size_t dim, char *data) {
  const cot_shape *array = cursor->array;
  if (dim == array->dim_count) {
    TRY(read_element(in, array->dtype, data ? data + cursor->offset : NULL));
    element_cursor_advance(cursor);
    return COT_OK;
  }
  const char *at = lexer_here(in);
  if (strncmp(at, "...", 3) == 0) return read_number(in, array->dtype, NULL);
  TRY(lexer_expect(in, '{', "'{' to open a dimension's values"));
  bool more;
  for (size_t count = 0;; count++) {
    TRY(lexer_next_item(in, '}', count, &more));
    if (more != (count < array->dims[dim])) {
      return LEXER_FAIL(in, at, "dimension %zu has the size %zu, but these braces hold %s", dim,
                        array->dims[dim], more ? "more" : "fewer");
    }
    if (!more) return COT_OK;
    TRY(read_rows(in, cursor, dim + 1, data));
  }
}

// Recurs as deep as the shape's tuples nest.
static cot_status read_value(lexer *in, const cot_shape *shape, char *data) {
  if (shape->kind == COT_SHAPE_TOKEN) return LEXER_FAIL(in, lexer_here(in), "a token cannot be a constant");
  if (shape->kind == COT_SHAPE_ARRAY) {
    element_cursor cursor;
    element_cursor_start(shape, &cursor);
    return read_rows(in, &cursor, 0, data);
  }
  if (lexer_accept_sign(in, "{...}")) return read_number(&(lexer){in->source, in->at - 4}, COT_PRED, NULL);
  TRY(lexer_expect(in, '(', "'(' to open a tuple's values"));
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (i) TRY(lexer_expect(in, ',', "',' and the tuple's next element"));
    TRY(read_value(in, shape->elements[i], data));
    if (data) data += shape->elements[i]->bytes;
  }
  return lexer_expect(in, ')', "')' to end the tuple's values");
}

cot_status hlo_constant_read(const cot_hlo *module, const hlo_instruction *constant, void *data) {
  lexer in = {&module->source, constant->literal};
  TRY(read_value(&in, constant->shape, data));
  return lexer_expect(&in, ')', "')' after the constant's value");
}

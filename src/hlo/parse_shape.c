// Shapes. base/shape.h reads those that Coterie can hold; of the others only the size is kept.
#include "base/shape_scan.h"
#include "hlo/element.h"
#include "hlo/infer.h"
#include "hlo/parser.h"

bool parse_shape_follows(lexer in) {
  if (lexer_peek(&in) == '(') return true;
  if (*in.at == '%') return false;
  span word = lexer_word(&in);
  return word.length && (lexer_peek(&in) == '[' || (span_is(word, "b") && *in.at == '('));  // b(): a buffer
}

// A brace may also open the body of a computation, as in "-> f32[2] { ROOT ...".
static bool layout_follows(lexer in) {
  if (!lexer_accept(&in, '{')) return false;
  char next = lexer_peek(&in);
  return lexer_is_digit(next) || next == ':' || next == '}' || next == '-';
}

static cot_status skip_shape(lexer *in) {
  if (!parse_shape_follows(*in)) return LEXER_UNEXPECTED(in, "a shape");
  lexer_word(in);
  bool is_array = lexer_peek(in) == '[';
  TRY(lexer_skip_brackets(in));
  return is_array && layout_follows(*in) ? lexer_skip_brackets(in) : COT_OK;
}

// XLA's names give the bits, as in s4 and f8e8m0fnu. Elements take whole bytes unless the layout packs them.
static cot_status measure_element(lexer *in, int64_t *bits) {
  const char *at = lexer_here(in);
  span name;
  TRY(lexer_name(in, "a shape", &name));
  *bits = span_is(name, "pred") ? 8 : 0;
  if (*bits || span_is(name, "token") || span_is(name, "opaque")) return COT_OK;
  const char *digits = name.chars + (name.chars[0] == 'b' && name.chars[1] == 'f' ? 2 : 1);
  for (; lexer_is_digit(*digits) && *bits < 1000; digits++) *bits = 10 * *bits + (*digits - '0');
  bool is_float = digits[0] == 'e' && lexer_is_digit(digits[1]);
  bool is_plain = digits == name.chars + name.length && (*bits & (*bits - 1)) == 0;
  if (!*bits || !strchr("sufbc", name.chars[0]) || !(is_float || is_plain)) {
    return LEXER_FAIL(in, at, "%.*s is not an element type%s", SPAN_SHOWN(name),
                      element_type_hint(name).chars);
  }
  *bits = (int64_t)round_up((size_t)*bits, 8);
  return COT_OK;
}

static cot_status measure_array(lexer *in, size_t *bytes) {
  const char *at = lexer_here(in);
  int64_t bits, count = 1;
  TRY(measure_element(in, &bits));
  TRY(lexer_expect(in, '[', "'[' after the element type"));
  bool overflow = false, more;
  for (size_t dim = 0;; dim++) {
    TRY(lexer_next_item(in, ']', dim, &more));
    if (!more) break;
    int64_t size = 0;  // an unbounded dimension has no size to count
    lexer_accept_sign(in, "<=");
    if (!lexer_accept(in, '?')) TRY(lexer_integer(in, "a dimension's size", 0, INT64_MAX, &size));
    overflow |= __builtin_mul_overflow(count, size, &count);
  }
  if (layout_follows(*in)) {
    const char *layout = in->at;
    TRY(lexer_skip_brackets(in));
    const char *packing = memmem(layout, (size_t)(in->at - layout), "E(", 2);
    if (packing) TRY(lexer_integer(&(lexer){in->source, packing + 2}, "an element's bits", 1, 1024, &bits));
  }
  if (overflow || __builtin_mul_overflow(count, bits, &count)) {
    return LEXER_FAIL(in, at, "the array is too large: the limit is 2^63 bits");
  }
  *bytes = divide_up((size_t)count, 8);
  return COT_OK;
}

static cot_status parse_nested(parser *p, lexer *in, size_t depth, const parsed_shape **out);

static cot_status measure(parser *p, lexer in, size_t depth, parsed_shape *out) {
  const char *at = in.at;
  if (!lexer_accept_sign(&in, "b(") && !lexer_accept(&in, '(')) return measure_array(&in, &out->bytes);
  if (depth == COT_SHAPE_MAX_DEPTH) {
    return LEXER_FAIL(&in, at, "tuples nest deeper than the limit of %d", COT_SHAPE_MAX_DEPTH);
  }
  for (bool more;;) {
    TRY(lexer_next_item(&in, ')', out->element_count, &more));
    if (!more) return COT_OK;
    const parsed_shape *element;
    TRY(parse_nested(p, &in, depth + 1, &element));
    TRY(arena_append(p->memory, &out->elements, &out->element_count, &element, sizeof element));
    if (__builtin_add_overflow(out->bytes, element->bytes, &out->bytes)) {
      return LEXER_FAIL(&in, at, "the tuple is too large: the limit is %zu bytes", SIZE_MAX);
    }
  }
}

// Hands the reference to the module.
static cot_status keep_shape(parser *p, cot_shape *shape) {
  cot_status status =
      arena_append(p->memory, &p->module->shapes, &p->module->shape_count, &shape, sizeof shape);
  if (status != COT_OK) cot_shape_release(shape);
  return status;
}

static cot_status read_shape(parser *p, span written, size_t depth, parsed_shape *out) {
  const char *end = written.chars + written.length;
  shape_source rest = {.at = written.chars, .end = end};
  cot_shape *shape;
  cot_status status = shape_scan(&rest, &shape);
  if (status == COT_UNSUPPORTED) {
    rest = (shape_source){.at = written.chars, .end = end, .ignore_tiling = true};
    status = shape_scan(&rest, &shape);
    p->module->has_tiles |= status == COT_OK;
  }
  if (status == COT_UNSUPPORTED || (status != COT_OK && strncmp(rest.at, "b(", 2) == 0)) {
    return measure(p, (lexer){p->in.source, written.chars}, depth, out);
  }
  TRY(source_locate(p->in.source, rest.at, status));
  *out = (parsed_shape){.shape = shape, .bytes = shape->bytes};
  return keep_shape(p, shape);
}

static cot_status parse_nested(parser *p, lexer *in, size_t depth, const parsed_shape **out) {
  span written = {.chars = lexer_here(in)};
  TRY(skip_shape(in));
  written.length = (size_t)(in->at - written.chars);
  *out = table_find(&p->shapes, written.chars, written.length);
  if (*out) return COT_OK;
  parsed_shape *shape;
  TRY(arena_allocate(p->memory, 1, sizeof *shape, &shape));
  *out = shape;
  TRY(read_shape(p, written, depth, shape));
  return table_add(&p->shapes, written.chars, written.length, shape);
}

cot_status parse_shape(parser *p, const parsed_shape **out) { return parse_nested(p, &p->in, 0, out); }

void parse_set_shape(hlo_instruction *instruction, const parsed_shape *shape) {
  instruction->unshaped = false;
  instruction->written_shape = shape;
  instruction->shape = shape->shape;
  instruction->bytes = shape->bytes;
}

static cot_status create_tuple_shape(parser *p, const hlo_instruction *tuple, cot_shape **out) {
  cot_shape **elements;
  TRY(arena_allocate(p->memory, tuple->operand_count, sizeof(cot_shape *), &elements));
  for (size_t i = 0; i < tuple->operand_count; i++) {
    elements[i] = (cot_shape *)tuple->operands[i]->shape;
    if (!elements[i]) return COT_OK;
  }
  return cot_shape_create_tuple(elements, tuple->operand_count, out);
}

// Leaves `*out` NULL where the shape does not follow.
static cot_status implied_shape(parser *p, const hlo_instruction *instruction, cot_shape **out) {
  const cot_shape *first = instruction->operand_count ? instruction->operands[0]->shape : NULL;
  switch (instruction->opcode) {
    case HLO_TUPLE:
      return create_tuple_shape(p, instruction, out);
    case HLO_REPLICA_ID:
    case HLO_PARTITION_ID:
      return cot_shape_create_array(COT_U32, NULL, 0, NULL, out);
    case HLO_AFTER_ALL:
      return cot_shape_create_token(out);
    case HLO_GET_TUPLE_ELEMENT:
      *out = cot_shape_retain(cot_shape_tuple_element(first, (size_t)instruction->index));
      return COT_OK;
    case HLO_CALL:
    case HLO_CONDITIONAL:
      *out = cot_shape_retain(instruction->callees[0]->root->shape);
      return COT_OK;
    case HLO_COPY:
    case HLO_OPT_BARRIER:
    case HLO_ADD_DEPENDENCY:
    case HLO_WHILE:
      *out = cot_shape_retain(first);
      return COT_OK;
    default:
      // A fault is the verifier's to report.
      if (hlo_opcode_computes(instruction->opcode) || instruction->opcode == HLO_DOT)
        (void)hlo_infer_shape(instruction, out);
      return COT_OK;
  }
}

cot_status parse_infer_shape(parser *p, hlo_instruction *instruction) {
  bool is_element = instruction->opcode == HLO_GET_TUPLE_ELEMENT && instruction->operand_count == 1;
  const parsed_shape *tuple = is_element ? instruction->operands[0]->written_shape : NULL;
  if (tuple && (size_t)instruction->index < tuple->element_count) {
    parse_set_shape(instruction, tuple->elements[instruction->index]);
    return COT_OK;
  }
  cot_shape *shape = NULL;
  if (instruction->phase == HLO_SYNC) {
    TRY(source_locate(p->in.source, instruction->at, implied_shape(p, instruction, &shape)));
  }
  if (!shape && is_element && !instruction->operands[0]->unshaped) {
    return LEXER_FAIL(&p->in, instruction->at, "%.200s has no element %d", instruction->operands[0]->name,
                      (int)instruction->index);
  }
  bool needs_one = instruction->opcode == HLO_PARAMETER || instruction->opcode == HLO_CONSTANT ||
                   (instruction->collective && hlo_launches(instruction));
  if (needs_one)
    return LEXER_FAIL(&p->in, instruction->at, "expected a shape before %.80s", instruction->opcode_name);
  instruction->unshaped = !shape;
  if (!shape) return COT_OK;
  instruction->shape = shape;
  instruction->bytes = shape->bytes;
  return keep_shape(p, shape);
}

// The state of a parse, and the parts of the grammar that have files of their own.
#pragma once

#include "hlo/lexer.h"
#include "hlo/module.h"
#include "hlo/table.h"

enum {
  PARSER_MAX_INLINE_DEPTH = 32,    // instructions and computations written inside others
  PARSER_MAX_GROUP_IDS = 1 << 24,  // in all of a module's distinct lists of groups
};

// A shape as the text gave it.
typedef struct parsed_shape {
  const cot_shape *shape;  // NULL if no cot_shape can express it
  size_t bytes;
  const struct parsed_shape **elements;  // of a tuple whose `shape` is NULL
  size_t element_count;
} parsed_shape;

// The computation that is being read.
typedef struct {
  hlo_computation *computation;
  table instructions;  // by name
} parser_scope;

typedef struct {
  lexer in;
  cot_hlo *module;
  arena *memory;  // the module's
  parser_scope *scope;
  table computations;  // by name
  table shapes;        // by their text, as are the groups: dumps repeat a few of each
  table groups;
  hlo_groups *no_groups;
  size_t group_ids;
  size_t inline_depth;
  const char *counted_to;  // where `lines_before` were counted up to
  size_t lines_before;
} parser;

// Fills a module from its source.
cot_status parse_module(cot_hlo *module);

// A computation's name, or its instructions in braces.
cot_status parse_callee(parser *p, hlo_computation **out);
// The name of an instruction of this computation.
cot_status parse_reference(parser *p, hlo_instruction **out);
bool parse_instruction_follows(lexer in);

bool parse_shape_follows(lexer in);
cot_status parse_shape(parser *p, const parsed_shape **out);
void parse_set_shape(hlo_instruction *instruction, const parsed_shape *shape);
// Gives an instruction that was written without a shape the one that its operands imply.
cot_status parse_infer_shape(parser *p, hlo_instruction *instruction);

// All that follows the operands. Unless `written`, it only checks that the opcode needs no attribute.
cot_status parse_attributes(parser *p, hlo_instruction *instruction, bool written);

// Any of the three spellings.
cot_status parse_groups(parser *p, hlo_groups **out);
cot_status parse_pairs(parser *p, lexer *in, hlo_pairs *out);

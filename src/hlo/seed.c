// Inputs for a module that was given none.
#include <coterie/literal.h>
#include <coterie/lowering.h>
#include <stdlib.h>

#include "base/digest.h"
#include "hlo/element.h"
#include "hlo/module.h"

// Every type holds the numbers from 1 to this exactly.
enum { LARGEST = 8, WIDEST_PART = 8 };

static cot_status encode(cot_dtype dtype, size_t number, void *out) {
  char digits[ELEMENT_TEXT_CAPACITY];
  return element_parse(dtype, (span){digits, (size_t)snprintf(digits, sizeof digits, "%zu", number)}, out);
}

static cot_status seed_array(cot_literal *array, uint64_t seed, int device) {
  const cot_shape *shape = cot_literal_shape(array);
  cot_dtype part = element_part_type(shape->dtype);
  size_t part_size = dtype_table[part].size;
  char numbers[LARGEST][WIDEST_PART];
  for (size_t i = 0; i < LARGEST; i++) TRY(encode(part, part == COT_PRED ? i % 2 : i + 1, numbers[i]));
  if (shape->element_count > 1 || dtype_table[part].family == DTYPE_FLOAT)
    seed = digest_add(seed, (uint64_t)device);
  char *data = cot_literal_data(array);
  element_cursor cursor;
  element_cursor_start(shape, &cursor);
  for (size_t i = 0; i < shape->element_count; i++, element_cursor_advance(&cursor)) {
    for (size_t at = 0; at < dtype_table[shape->dtype].size; at += part_size)
      memcpy(data + cursor.offset + at, numbers[digest_add(seed + at, i) % LARGEST], part_size);
  }
  return COT_OK;
}

static cot_status seed_literal(cot_literal *literal, uint64_t seed, int device) {
  const cot_shape *shape = cot_literal_shape(literal);
  for (size_t i = 0; i < shape->tuple_size; i++)
    TRY(seed_literal(cot_literal_element(literal, i), digest_add(seed, i), device));
  return shape->kind == COT_SHAPE_ARRAY ? seed_array(literal, seed, device) : COT_OK;
}

static cot_status find_rank(const hlo_collective *collective, int device, size_t *out) {
  int *members = calloc((size_t)device_grid_size(collective->grid), sizeof *members);
  if (!members) return FAIL(COT_OUT_OF_MEMORY, "no memory for a group");
  int count =
      replica_groups_members(&collective->groups->list, collective->mode, collective->grid, device, members);
  for (*out = 0; (int)*out < count && members[*out] != device;) ++*out;
  free(members);
  return COT_OK;
}

// Every entry moves the same number of rows, and they land in the order of the senders.
static cot_status seed_tables(const hlo_instruction *ragged, int device, cot_literal *parameters) {
  enum { INPUT, OUTPUT, INPUT_OFFSETS, SEND_SIZES, OUTPUT_OFFSETS, RECV_SIZES };
  hlo_instruction *const *operands = ragged->operands;
  size_t entries = operands[SEND_SIZES]->shape->element_count, rank;
  if (!entries) return COT_OK;
  size_t rows = min_size(operands[INPUT]->shape->dims[0], operands[OUTPUT]->shape->dims[0]) / entries;
  size_t per_rank = entries / (size_t)ragged->collective->group_size;
  TRY(find_rank(ragged->collective, device, &rank));
  for (size_t which = INPUT_OFFSETS; which <= RECV_SIZES; which++) {
    if (operands[which]->opcode != HLO_PARAMETER) continue;
    cot_dtype dtype = operands[which]->shape->dtype;
    char *data = cot_literal_data(cot_literal_element(parameters, (size_t)operands[which]->index));
    for (size_t i = 0; i < entries; i++) {
      size_t blocks = which == INPUT_OFFSETS    ? i
                      : which == OUTPUT_OFFSETS ? rank * per_rank + i % per_rank
                                                : 1;
      TRY(encode(dtype, blocks * rows, data + i * dtype_table[dtype].size));
    }
  }
  return COT_OK;
}

static bool is_ragged(const hlo_instruction *instruction) {
  return instruction->opcode == HLO_RAGGED_ALL_TO_ALL && hlo_launches(instruction);
}

cot_status cot_hlo_seed_parameters(const cot_hlo *module, uint64_t seed, int flattened_id,
                                   cot_literal *parameters) {
  cot_shape *wanted, *result;
  TRY(cot_hlo_verify(module));
  TRY(cot_hlo_signature(module, &wanted, &result));
  bool fits = cot_shape_compatible(wanted, cot_literal_shape(parameters));
  cot_shape_release(wanted);
  cot_shape_release(result);
  if (!fits) return FAIL(COT_INVALID_ARGUMENT, "parameters is not a literal of the module's parameters");
  if (flattened_id < 0 || flattened_id >= device_grid_size(module->grid))
    return FAIL(COT_INVALID_ARGUMENT, "the module has no device %d", flattened_id);
  TRY(seed_literal(parameters, seed, flattened_id));
  for (size_t i = 0; i < module->entry->instruction_count; i++) {
    const hlo_instruction *instruction = module->entry->instructions[i];
    if (is_ragged(instruction)) TRY(seed_tables(instruction, flattened_id, parameters));
  }
  return COT_OK;
}

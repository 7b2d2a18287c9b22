// Collectives, sends and recvs. Thunks see only contiguous bytes, so the dimension that is gathered,
// scattered or split is first made the most major one.
#include "bootstrap/rank_set.h"
#include "hlo/lower.h"

typedef struct {
  int64_t id;
  int number;
  bool sent, received;
} channel_use;

typedef struct {
  const hlo_instruction *instruction;
  size_t index;  // in the module's list
  channel_use *line;
} known_collective;

static cot_status note_channel(lowering *lower, table *channels, known_collective *known) {
  int64_t id = known->instruction->collective->channel_id;
  channel_use *line = table_find(channels, &id, sizeof id);
  if (!line) {
    TRY(arena_allocate(&lower->memory, 1, sizeof *line, &line));
    *line = (channel_use){.id = id, .number = (int)channels->count + 1};
    TRY(table_add(channels, &line->id, sizeof id, line));
  }
  *(known->instruction->opcode == HLO_SEND ? &line->sent : &line->received) = true;
  known->line = line;
  return COT_OK;
}

static cot_status index_all(lowering *lower, table *channels) {
  const cot_hlo *module = lower->module;
  known_collective *next;
  TRY(arena_allocate(&lower->memory, module->inventory_count, sizeof *next, &next));
  for (size_t c = 0; c < module->computation_count; c++) {
    for (size_t i = 0; i < module->computations[c]->instruction_count; i++) {
      const hlo_instruction *instruction = module->computations[c]->instructions[i];
      if (!hlo_communicates(instruction)) continue;
      *next = (known_collective){.instruction = instruction, .index = lower->collectives.count};
      if (hlo_opcode_is_transfer(instruction->opcode)) TRY(note_channel(lower, channels, next));
      TRY(table_add(&lower->collectives, &next->instruction, sizeof(hlo_instruction *), next));
      next++;
    }
  }
  return COT_OK;
}

cot_status lower_index_collectives(lowering *lower) {
  table channels = {0};
  cot_status status = index_all(lower, &channels);
  table_free(&channels);
  return status;
}

static const known_collective *look_up(const lowering *lower, const hlo_instruction *instruction) {
  return table_find(&lower->collectives, &instruction, sizeof(hlo_instruction *));
}

static device_grid program_grid(const lowering *lower) {
  return (device_grid){lower->program->assignment.replica_count, lower->program->assignment.partition_count};
}

// On one device all modes are alike, and this one needs no list of groups.
static cot_group_mode mode_of(const lowering *lower, const hlo_collective *collective) {
  return device_grid_size(program_grid(lower)) == 1 ? COT_CROSS_REPLICA : collective->mode;
}

// XLA checks no list against a count of 1, where there is only one way to group.
static bool lists_groups(const lowering *lower, const hlo_collective *collective) {
  return collective->groups->list.count &&
         group_mode_id_count(mode_of(lower, collective), program_grid(lower)) > 1;
}

size_t lower_group_size(const lowering *lower, const hlo_collective *collective) {
  cot_group_mode mode = mode_of(lower, collective);
  device_grid grid = program_grid(lower);
  int ids = lists_groups(lower, collective) ? collective->groups->largest : group_mode_id_count(mode, grid);
  return (size_t)ids * (size_t)group_mode_devices_per_id(mode, grid);
}

// A later pair overrides an earlier one that shares an end with it.
static cot_status describe_pairs(lowering *lower, const hlo_collective *collective, cot_thunk *spec) {
  bool bounded = collective->validation == HLO_TRANSFER_WITHIN_BOUNDS &&
                 collective->bounds.count == collective->pairs.count;
  spec->validation = bounded                                        ? COT_VALIDATION_BOUNDED
                     : collective->validation == HLO_TRANSFER_NEVER ? COT_VALIDATION_NEVER
                                                                    : COT_VALIDATION_ALWAYS;
  cot_pair *pairs;
  TRY(arena_allocate(&lower->memory, collective->pairs.count, sizeof *pairs, &pairs));
  spec->pairs = pairs;
  rank_set sources = {{0}}, targets = {{0}};
  cot_group_mode mode = mode_of(lower, collective);
  for (size_t i = collective->pairs.count; i--;) {
    cot_pair pair = {.source = (int)collective->pairs.items[i].first,
                     .target = (int)collective->pairs.items[i].second};
    TRY(group_mode_check_id(mode, group_mode_id_count(mode, program_grid(lower)),
                            pair.source > pair.target ? pair.source : pair.target));
    if (bounded)
      pair.first = collective->bounds.items[i].first, pair.last = collective->bounds.items[i].second;
    if (!rank_set_has(&sources, pair.source) && !rank_set_has(&targets, pair.target))
      pairs[spec->pair_count++] = pair;
    rank_set_add(&sources, pair.source);
    rank_set_add(&targets, pair.target);
  }
  return COT_OK;
}

static cot_thunk_kind kind_of(const lowering *lower, hlo_opcode opcode) {
  static const cot_thunk_kind kinds[HLO_OPCODE_COUNT] = {
      [HLO_ALL_REDUCE] = COT_THUNK_ALL_REDUCE,
      [HLO_ALL_GATHER] = COT_THUNK_ALL_GATHER,
      [HLO_REDUCE_SCATTER] = COT_THUNK_REDUCE_SCATTER,
      [HLO_ALL_TO_ALL] = COT_THUNK_ALL_TO_ALL,
      [HLO_RAGGED_ALL_TO_ALL] = COT_THUNK_RAGGED_ALL_TO_ALL,
      [HLO_COLLECTIVE_BROADCAST] = COT_THUNK_BROADCAST,
      [HLO_COLLECTIVE_PERMUTE] = COT_THUNK_PERMUTE,
      [HLO_SEND] = COT_THUNK_SEND,
      [HLO_RECV] = COT_THUNK_RECV,
  };
  // A replay has no tables to read, so it splits the rows evenly.
  return opcode == HLO_RAGGED_ALL_TO_ALL && lower->options.collectives_only ? COT_THUNK_ALL_TO_ALL
                                                                            : kinds[opcode];
}

static cot_status emit_for(lowering *lower, const hlo_instruction *instruction, cot_thunk spec, size_t *out) {
  TRY(lower_emit(lower, spec, out));
  if (lower->options.origin)
    lower->options.origin(lower->options.origin_context, *out, look_up(lower, instruction)->index,
                          spec.kind == COT_THUNK_DONE);
  return COT_OK;
}

cot_status lower_launch(lowering *lower, const hlo_instruction *instruction, cot_thunk spec, bool starts,
                        lowered *out) {
  const hlo_collective *collective = instruction->collective;
  const replica_groups *lists = &collective->groups->list;
  cot_replica_groups groups = {sizeof groups, mode_of(lower, collective),
                               lists_groups(lower, collective) ? lists->count : 0, lists->starts, lists->ids};
  spec.kind = kind_of(lower, instruction->opcode);
  spec.groups = &groups;
  if (thunk_has_pairs(&spec)) TRY(describe_pairs(lower, collective, &spec));
  if (thunk_transfers(&spec)) {
    // Where a channel has only sends, or only recvs, nothing but their order can match them.
    const channel_use *line = look_up(lower, instruction)->line;
    spec.channel = line->sent && line->received ? line->number : 0;
  }
  if (starts) {
    spec.stream = thunk_transfers(&spec)   ? COT_STREAM_P2P0
                  : thunk_has_pairs(&spec) ? COT_STREAM_P2P1
                                           : COT_STREAM_COLLECTIVE;
    out->started = instruction;
  }
  return emit_for(lower, instruction, spec, &out->thunk);
}

cot_status lower_done(lowering *lower, lowered *start) {
  const hlo_instruction *started = start->started;
  size_t number;
  start->started = NULL;
  return started
             ? emit_for(lower, started, (cot_thunk){.kind = COT_THUNK_DONE, .start = start->thunk}, &number)
             : COT_OK;
}

// The sources and destinations of one thunk.
typedef struct {
  cot_slice *sources, *destinations;
  size_t source_count, destination_count;
} operand_slices;

static cot_status place_operand(lowering *lower, const hlo_instruction *instruction, size_t index,
                                cot_slice operand, operand_slices *out) {
  const cot_shape *from = operand.shape, *to = hlo_result_for(instruction, index);
  int major = instruction->collective->dimension, layout[COT_SHAPE_MAX_DIMS];
  out->sources[index] = operand;
  if (major < 0) return slice_allocate(lower, from, &out->destinations[index]);
  for (size_t i = 0, next = 0; i < from->dim_count; i++) {
    if (from->layout[i] != major) layout[next++] = from->layout[i];
  }
  layout[from->dim_count - 1] = major;
  TRY(slice_in_layout(lower, operand, layout, &out->sources[index]));
  TRY(lower_array_shape(lower, to->dtype, to->dims, to->dim_count, layout, &to));
  return slice_allocate(lower, to, &out->destinations[index]);
}

static cot_slice block_of(cot_slice whole, const cot_shape *block, size_t index) {
  return (cot_slice){whole.buffer, index * block->bytes, block};
}

// The tuple form of all-to-all is the array form on its operands laid end to end.
static cot_status pack_operands(lowering *lower, value *const *operands, size_t count, operand_slices *out,
                                value **results) {
  const cot_shape *block = operands[0]->slice.shape, *whole;
  TRY(lower_array_shape(lower, block->dtype, (size_t[]){count, block->element_count}, 2, NULL, &whole));
  TRY(slice_allocate(lower, whole, out->sources));
  TRY(slice_allocate(lower, whole, out->destinations));
  out->source_count = out->destination_count = 1;
  for (size_t i = 0; i < count; i++) {
    TRY(slice_copy(lower, operands[i]->slice, block_of(out->sources[0], block, i)));
    TRY(value_create(lower, block_of(out->destinations[0], block, i), &results[i]));
  }
  return COT_OK;
}

static cot_status place_ragged(lowering *lower, value *const *operands, operand_slices *out) {
  enum { INPUT, OUTPUT, FIRST_TABLE, TABLES = 4 };
  out->source_count = 1 + TABLES;
  out->destination_count = 1;
  for (size_t i = 0; i < TABLES; i++) out->sources[1 + i] = operands[FIRST_TABLE + i]->slice;
  TRY(slice_in_layout(lower, operands[INPUT]->slice, NULL, out->sources));
  TRY(slice_allocate_row_major(lower, operands[OUTPUT]->slice.shape, out->destinations));
  return slice_copy(lower, operands[OUTPUT]->slice, out->destinations[0]);
}

// A send and its recv may differ in layout, so what travels is row-major.
static cot_status place_transfer(lowering *lower, const hlo_instruction *instruction, value *const *operands,
                                 operand_slices *out) {
  out->source_count = instruction->opcode == HLO_SEND;
  out->destination_count = !out->source_count;
  return out->source_count ? slice_in_layout(lower, operands[0]->slice, NULL, out->sources)
                           : slice_allocate_row_major(lower, instruction->result, out->destinations);
}

static cot_status place_all(lowering *lower, const hlo_instruction *instruction, value *const *operands,
                            operand_slices *out, value **results) {
  if (instruction->opcode == HLO_ALL_TO_ALL && instruction->collective->dimension < 0)
    return pack_operands(lower, operands, instruction->operand_count, out, results);
  if (instruction->opcode == HLO_RAGGED_ALL_TO_ALL) {
    TRY(place_ragged(lower, operands, out));
  } else if (hlo_opcode_is_transfer(instruction->opcode)) {
    TRY(place_transfer(lower, instruction, operands, out));
  } else {
    for (size_t i = 0; i < instruction->operand_count; i++)
      TRY(place_operand(lower, instruction, i, operands[i]->slice, out));
  }
  for (size_t i = 0; i < out->destination_count; i++)
    TRY(value_create(lower, out->destinations[i], &results[i]));
  return COT_OK;
}

cot_status lower_collective(lowering *lower, const hlo_instruction *instruction, value *const *operands,
                            bool starts, lowered *out) {
  size_t count = instruction->operand_count;
  operand_slices slices = {.source_count = count, .destination_count = count};
  TRY(arena_allocate(&lower->memory, 2 * count, sizeof(cot_slice), &slices.sources));
  slices.destinations = slices.sources + count;
  value **results = &out->result;
  if (instruction->result->kind == COT_SHAPE_TUPLE) {
    TRY(value_create(lower, (cot_slice){.shape = instruction->result}, &out->result));
    results = out->result->elements;
  }
  TRY(place_all(lower, instruction, operands, &slices, results));
  cot_thunk spec = {.sources = slices.sources,
                    .source_count = slices.source_count,
                    .destinations = slices.destinations,
                    .destination_count = slices.destination_count,
                    .reduction = instruction->collective->reduction};
  return lower_launch(lower, instruction, spec, starts, out);
}

// The list of a module's collectives.
#include "hlo/passes.h"

enum { SHOWN_CHARS = 40 };

static void describe_groups(const hlo_collective *collective, text *out) {
  const replica_groups *groups = &collective->groups->list;
  const char *name = group_mode_id_name(collective->mode);
  bool with_partitions = group_mode_devices_per_id(collective->mode, collective->grid) > 1;
  text_append(out, "%s%s%ss", with_partitions ? "all partitions of " : "", groups->count ? "" : "all ", name);
  size_t limit = out->length + SHOWN_CHARS;
  for (size_t group = 0; group < groups->count; group++) {
    for (size_t i = groups->starts[group]; i < groups->starts[group + 1]; i++) {
      bool first = i == groups->starts[group];
      if (out->length >= limit) {
        text_append(out, "%s (%zu group%s)", first ? " ..." : ",...}", groups->count,
                    groups->count == 1 ? "" : "s");
        return;
      }
      text_append(out, "%s%d", first ? " {" : ",", groups->ids[i]);
    }
    text_append(out, "}");
  }
}

static void describe_pairs(const hlo_collective *collective, text *out) {
  const hlo_pairs *pairs = &collective->pairs;
  if (!pairs->count) text_append(out, "no pairs");
  if (pairs->count) text_append(out, "%ss", group_mode_id_name(collective->mode));
  size_t limit = out->length + SHOWN_CHARS, i = 0;
  for (; i < pairs->count && out->length < limit; i++) {
    text_append(out, " %d>%d", (int)pairs->items[i].first, (int)pairs->items[i].second);
  }
  if (i < pairs->count) text_append(out, " ... (%zu pairs)", pairs->count);
}

static cot_status add_entry(cot_hlo *module, const hlo_instruction *instruction, hlo_executions executions) {
  const hlo_collective *collective = instruction->collective;
  cot_hlo_collective entry = {
      .name = instruction->name,
      .opcode = instruction->opcode_name,
      .line = collective->line,
      .bytes = collective->bytes,
      .group_size =
          hlo_opcode_has_pairs(instruction->opcode) ? module->devices_needed : collective->group_size,
      .min_executions = executions.min,
      .max_executions = executions.max,
  };
  text groups = {0};
  (hlo_opcode_has_pairs(instruction->opcode) ? describe_pairs : describe_groups)(collective, &groups);
  TRY(arena_copy_string(&module->memory, groups.chars, groups.length, &entry.groups));
  return arena_append(&module->memory, &module->inventory, &module->inventory_count, &entry, sizeof entry);
}

cot_status hlo_list_collectives(cot_hlo *module) {
  for (size_t c = 0; c < module->computation_count; c++) {
    const hlo_computation *computation = module->computations[c];
    for (size_t i = 0; i < computation->instruction_count; i++) {
      const hlo_instruction *instruction = computation->instructions[i];
      if (hlo_communicates(instruction)) TRY(add_entry(module, instruction, computation->executions));
    }
  }
  return COT_OK;
}

size_t cot_hlo_collective_count(const cot_hlo *module) { return module ? module->inventory_count : 0; }

const cot_hlo_collective *cot_hlo_collective_at(const cot_hlo *module, size_t index) {
  return index < cot_hlo_collective_count(module) ? &module->inventory[index] : NULL;
}

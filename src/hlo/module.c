#include "hlo/module.h"

static const char *const opcode_names[HLO_OPCODE_COUNT] = {
    [HLO_OTHER] = "",
    [HLO_PARAMETER] = "parameter",
    [HLO_CONSTANT] = "constant",
    [HLO_TUPLE] = "tuple",
    [HLO_GET_TUPLE_ELEMENT] = "get-tuple-element",
    [HLO_COPY] = "copy",
    [HLO_BITCAST] = "bitcast",
    [HLO_RESHAPE] = "reshape",
    [HLO_OPT_BARRIER] = "opt-barrier",
    [HLO_AFTER_ALL] = "after-all",
    [HLO_ADD_DEPENDENCY] = "add-dependency",
    [HLO_REPLICA_ID] = "replica-id",
    [HLO_PARTITION_ID] = "partition-id",
    [HLO_ADD] = "add",
    [HLO_MULTIPLY] = "multiply",
    [HLO_MINIMUM] = "minimum",
    [HLO_MAXIMUM] = "maximum",
    [HLO_AND] = "and",
    [HLO_OR] = "or",
    [HLO_XOR] = "xor",
    [HLO_COMPARE] = "compare",
    [HLO_CALL] = "call",
    [HLO_FUSION] = "fusion",
    [HLO_WHILE] = "while",
    [HLO_CONDITIONAL] = "conditional",
    [HLO_ALL_REDUCE] = "all-reduce",
    [HLO_ALL_GATHER] = "all-gather",
    [HLO_REDUCE_SCATTER] = "reduce-scatter",
    [HLO_ALL_TO_ALL] = "all-to-all",
    [HLO_RAGGED_ALL_TO_ALL] = "ragged-all-to-all",
    [HLO_COLLECTIVE_BROADCAST] = "collective-broadcast",
    [HLO_COLLECTIVE_REDUCE] = "collective-reduce",
    [HLO_COLLECTIVE_PERMUTE] = "collective-permute",
    [HLO_SEND] = "send",
    [HLO_RECV] = "recv",
};

static hlo_phase cut_suffix(span *name) {
  static const char *const suffixes[] = {
      [HLO_START] = "-start", [HLO_UPDATE] = "-update", [HLO_DONE] = "-done"};
  for (hlo_phase phase = HLO_START; phase <= HLO_DONE; phase++) {
    size_t length = strlen(suffixes[phase]);
    if (name->length <= length || memcmp(name->chars + name->length - length, suffixes[phase], length) != 0) {
      continue;
    }
    name->length -= length;
    return phase;
  }
  return HLO_SYNC;
}

const char *hlo_opcode_from_name(span name, hlo_opcode *opcode, hlo_phase *phase) {
  *phase = cut_suffix(&name);
  *opcode = *phase != HLO_SYNC && span_is(name, "async") ? HLO_CALL : HLO_OTHER;
  for (hlo_opcode known = HLO_PARAMETER; known < HLO_OPCODE_COUNT && *opcode == HLO_OTHER; known++) {
    if (opcode_names[known][0] == name.chars[0] && span_is(name, opcode_names[known])) *opcode = known;
  }
  if (*phase == HLO_SYNC) {
    if (hlo_opcode_is_transfer(*opcode)) *phase = HLO_START;
    return *opcode == HLO_OTHER ? NULL : opcode_names[*opcode];
  }
  // XLA lets any opcode take a suffix; Coterie follows those that can hold a collective.
  if (*opcode < HLO_CALL) *opcode = HLO_OTHER;
  return NULL;
}

bool hlo_opcode_reduction(hlo_opcode opcode, cot_reduction *out) {
  static const cot_reduction reductions[] = {
      [HLO_ADD] = COT_SUM, [HLO_MULTIPLY] = COT_PROD, [HLO_MINIMUM] = COT_MIN, [HLO_MAXIMUM] = COT_MAX,
      [HLO_AND] = COT_AND, [HLO_OR] = COT_OR,         [HLO_XOR] = COT_XOR,
  };
  if (opcode < HLO_ADD || opcode > HLO_XOR) return false;
  *out = reductions[opcode];
  return true;
}

const hlo_instruction *hlo_wrapped_collective(const hlo_instruction *call) {
  if (call->opcode != HLO_CALL || !call->callee_count) return NULL;
  const hlo_computation *callee = call->callees[0];
  const hlo_instruction *root = callee->root;
  if (!root->collective || root->phase != HLO_SYNC || root->operand_count != callee->parameter_count ||
      callee->instruction_count != callee->parameter_count + 1) {
    return NULL;
  }
  for (size_t i = 0; i < root->operand_count; i++) {
    if (root->operands[i] != callee->parameters[i]) return NULL;
  }
  return root;
}

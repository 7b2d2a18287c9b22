// The little compute that modules of collectives need, as host thunks.
#include "hlo/element.h"
#include "hlo/lower.h"
#include "kernels/kernels.h"

enum { BRIEF_BYTES = 32 << 10 };

typedef struct {
  size_t count;
  reduce_kernel *kernel;
  cot_dtype dtype;
  hlo_direction direction;
  bool total_order;
} elementwise;

static cot_status combine(void *context, const cot_thunk_call *call) {
  const elementwise *work = context;
  if (work->count) kernels_reduce(work->kernel, call->destinations[0], call->sources, 2, work->count, false);
  return COT_OK;
}

typedef enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 } ordering;

// A number that rises as the value does; for a float, in the total order.
static uint64_t rank_of(cot_dtype dtype, const char *element) {
  const dtype_traits *type = &dtype_table[dtype];
  uint64_t bits = 0, sign = UINT64_C(1) << (8 * type->size - 1);
  memcpy(&bits, element, type->size);
  if (type->family == DTYPE_PRED) return bits != 0;
  if (type->family == DTYPE_UNSIGNED) return bits;
  return type->family == DTYPE_FLOAT && (bits & sign) ? ~bits & (sign - 1) : bits ^ sign;
}

static ordering order_of(cot_dtype dtype, bool total_order, const char *left, const char *right) {
  cot_dtype part = element_part_type(dtype);
  if (part != dtype) {
    size_t half = dtype_table[part].size;
    bool equal = order_of(part, false, left, right) == EQUAL &&
                 order_of(part, false, left + half, right + half) == EQUAL;
    return equal ? EQUAL : UNORDERED;
  }
  if (dtype_table[dtype].family == DTYPE_FLOAT && !total_order) {
    double a = element_float_value(dtype, left), b = element_float_value(dtype, right);
    return a < b ? LESS : a > b ? GREATER : a == b ? EQUAL : UNORDERED;
  }
  uint64_t a = rank_of(dtype, left), b = rank_of(dtype, right);
  return a < b ? LESS : a > b ? GREATER : EQUAL;
}

static cot_status compare(void *context, const cot_thunk_call *call) {
  static const unsigned holds_for[] = {[HLO_EQ] = EQUAL,   [HLO_NE] = LESS | GREATER | UNORDERED,
                                       [HLO_LT] = LESS,    [HLO_LE] = LESS | EQUAL,
                                       [HLO_GT] = GREATER, [HLO_GE] = GREATER | EQUAL};
  const elementwise *work = context;
  const char *left = call->sources[0], *right = call->sources[1];
  unsigned char *answers = call->destinations[0];
  for (size_t i = 0, size = dtype_table[work->dtype].size; i < work->count; i++)
    answers[i] = (holds_for[work->direction] &
                  order_of(work->dtype, work->total_order, left + i * size, right + i * size)) != 0;
  return COT_OK;
}

static cot_status give_replica(void *context, const cot_thunk_call *call) {
  (void)context;
  *(uint32_t *)call->destinations[0] = (uint32_t)call->replica;
  return COT_OK;
}

static cot_status give_partition(void *context, const cot_thunk_call *call) {
  (void)context;
  *(uint32_t *)call->destinations[0] = (uint32_t)call->partition;
  return COT_OK;
}

// The result takes the layout of the first operand.
static cot_status describe_elementwise(lowering *lower, const hlo_instruction *instruction,
                                       const cot_shape **shape, cot_thunk *spec) {
  const cot_shape *operand = *shape;
  TRY(program_attach(lower->program, sizeof(elementwise), &spec->context));
  elementwise *work = spec->context;
  *work = (elementwise){operand->element_count, NULL, operand->dtype, instruction->direction,
                        instruction->total_order};
  cot_reduction reduction;
  if (!hlo_opcode_reduction(instruction->opcode, &reduction)) {
    spec->function = compare;
    return lower_array_shape(lower, COT_PRED, operand->dims, operand->dim_count, operand->layout, shape);
  }
  const kernel_table *kernels;
  TRY(kernels_select(&kernels, NULL));
  work->kernel = kernels->reduce[operand->dtype][reduction];
  spec->function = combine;
  return COT_OK;
}

cot_status lower_compute(lowering *lower, const hlo_instruction *instruction, value *const *operands,
                         value **out) {
  cot_slice sources[2];
  const cot_shape *shape = instruction->shape;
  cot_thunk spec = {.kind = COT_THUNK_HOST,
                    .sources = sources,
                    .source_count = instruction->operand_count,
                    .destination_count = 1,
                    .function = instruction->opcode == HLO_REPLICA_ID ? give_replica : give_partition,
                    .brief = shape->bytes <= BRIEF_BYTES};
  if (instruction->operand_count) {
    sources[0] = operands[0]->slice;
    shape = sources[0].shape;
    TRY(slice_in_layout(lower, operands[1]->slice, shape->layout, &sources[1]));
    TRY(describe_elementwise(lower, instruction, &shape, &spec));
  }
  TRY(value_allocate(lower, shape, COT_BUFFER_TEMPORARY, NULL, out));
  spec.destinations = &(*out)->slice;
  return lower_emit(lower, spec, NULL);
}

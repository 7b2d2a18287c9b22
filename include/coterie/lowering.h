// From an HLO module to a program. docs/hlo.md has the rules.
//
// Nothing here blocks, and any thread may call it. Arguments are borrowed for the call. The caller releases
// each output, which is NULL after a failure, and which may outlive the module.
#ifndef COTERIE_LOWERING_H
#define COTERIE_LOWERING_H

#include <coterie/hlo.h>
#include <coterie/program.h>

#define COT_HLO_MAX_INLINED 4194304  // instructions, when each call is replaced by a copy of its callee

// Says that a thunk does the work of cot_hlo_collective_at(module, collective), or waits for it.
typedef void cot_hlo_origin_callback(void *context, size_t thunk, size_t collective, bool done);

// Set `struct_size` to sizeof(cot_lowering_options). Zero is each field's default; NULL is all defaults.
typedef struct {
  size_t struct_size;
  const int *device_ids;  // as in cot_assignment
  // Leave out all but the collectives, in their order and loops, on buffers of the program's own. It then
  // takes no arguments, and the module need not pass cot_hlo_verify.
  bool collectives_only;
  cot_hlo_origin_callback *origin;  // runs on this thread
  void *origin_context;
} cot_lowering_options;

// Verifies the module and makes a prepared program of it. Its arguments are the arrays of the parameters and
// then those of the result, depth first, each in its own layout. It does not write the parameters.
COT_API cot_status cot_hlo_lower(const cot_hlo *module, const cot_lowering_options *options,
                                 cot_program **out);

// The parameters' shapes as a tuple, and the result's, of a module that has passed cot_hlo_verify.
COT_API cot_status cot_hlo_signature(const cot_hlo *module, cot_shape **parameters, cot_shape **result);

// Fills a literal of that tuple with small whole numbers, which depend only on `seed` and on the device's
// flattened id. Lone integers, which may count trips, are the same on all devices, and parameters that are
// the tables of a ragged all-to-all fit together.
COT_API cot_status cot_hlo_seed_parameters(const cot_hlo *module, uint64_t seed, int flattened_id,
                                           cot_literal *parameters);

#endif

// A module's life.
#include <errno.h>
#include <stdlib.h>

#include "hlo/parser.h"
#include "hlo/passes.h"

static cot_status analyse(cot_hlo *module) {
  TRY(parse_module(module));
  TRY(hlo_resolve_collectives(module));
  hlo_count_executions(module);
  return hlo_list_collectives(module);
}

// With NULL for `source`, reads the file `name`.
static cot_status create(const char *source, size_t length, const char *name, cot_hlo **out) {
  cot_hlo *module = calloc(1, sizeof *module);
  if (!module) return FAIL_ERRNO(ENOMEM, "allocate the module");
  cot_status status =
      source ? source_copy(source, length, name, &module->source) : source_read(name, &module->source);
  if (status == COT_OK) status = analyse(module);
  if (status == COT_OK) {
    *out = module;
  } else {
    cot_hlo_destroy(module);
  }
  return status;
}

cot_status cot_hlo_read(const char *path, cot_hlo **out) {
  TRY(CLEAR_OUTPUT(out));
  if (!path) return FAIL(COT_INVALID_ARGUMENT, "path is NULL");
  return create(NULL, 0, path, out);
}

cot_status cot_hlo_parse(const char *source, size_t length, const char *name, cot_hlo **out) {
  TRY(CLEAR_OUTPUT(out));
  if (!source || !name) return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", source ? "name" : "source");
  return create(source, length, name, out);
}

void cot_hlo_destroy(cot_hlo *module) {
  if (!module) return;
  for (size_t i = 0; i < module->shape_count; i++) cot_shape_release(module->shapes[i]);
  arena_free(&module->memory);
  source_free(&module->source);
  free(module);
}

cot_status cot_hlo_verify(const cot_hlo *module) {
  if (!module) return FAIL(COT_INVALID_ARGUMENT, "module is NULL");
  TRY(hlo_check_shapes(module));
  return hlo_check_runnable(module);
}

const char *cot_hlo_name(const cot_hlo *module) { return module ? module->name : NULL; }

int cot_hlo_replica_count(const cot_hlo *module) { return module ? module->grid.replica_count : 0; }

int cot_hlo_partition_count(const cot_hlo *module) { return module ? module->grid.partition_count : 0; }

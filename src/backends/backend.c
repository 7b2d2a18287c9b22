#include "backends/backend.h"

#include <string.h>

#include "backends/shm/shm.h"

const backend *const backend_list[] = {&shm_backend, NULL};

cot_status backend_find(const char *name, const backend **out) {
  text known = {0};
  for (const backend *const *each = backend_list; *each; each++) {
    *out = *each;
    if (!name || !*name || strcmp(name, (*each)->name) == 0) return COT_OK;
    text_append(&known, " %s", (*each)->name);
  }
  return FAIL(COT_UNSUPPORTED, "there is no backend \"%.64s\"; this library has:%s", name, known.chars);
}

const char *cot_backend_name(size_t index) {
  return index < LENGTH_OF(backend_list) - 1 ? backend_list[index]->name : NULL;
}

cot_status cot_backend_abilities(const char *name, uint64_t *out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = 0;
  const backend *found = NULL;
  TRY(backend_find(name, &found));
  *out = found->abilities;
  return COT_OK;
}

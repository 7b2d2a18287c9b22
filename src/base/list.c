#include "base/list.h"

#include <stdlib.h>
#include <string.h>

cot_status list_grow(void *items, size_t *capacity, size_t item_size) {
  size_t wanted = max_size(2 * *capacity, 4);
  void *old;
  memcpy(&old, items, sizeof old);
  void *grown = reallocarray(old, wanted, item_size);
  if (!grown) return FAIL(COT_OUT_OF_MEMORY, "no memory for a list of %zu items", wanted);
  memcpy(items, &grown, sizeof grown);
  *capacity = wanted;
  return COT_OK;
}

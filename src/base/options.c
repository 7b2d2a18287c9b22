#include "base/options.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

cot_status options_read(const void *given, const char *type_name, size_t first_size, void *out,
                        size_t out_size) {
  memset(out, 0, out_size);
  if (!given) return COT_OK;
  size_t size = *(const size_t *)given;
  if (size % sizeof(size_t) != 0 || size > LARGEST_STRUCT) {
    return FAIL(COT_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(%s)", size, type_name);
  }
  if (size == 0) size = first_size;
  const unsigned char *bytes = given;
  for (size_t at = out_size; at < size; at++) {
    if (bytes[at])
      return FAIL(COT_UNSUPPORTED, "%s sets a field that this version of Coterie lacks", type_name);
  }
  memcpy(out, given, min_size(size, out_size));
  return COT_OK;
}

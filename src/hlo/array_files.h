// What the readers and writers of arrays share, and their entries for data that is in no named file.
#pragma once

#include <coterie/hlo.h>
#include <coterie/literal.h>

#include "base/shape.h"
#include "hlo/source.h"

static inline cot_status array_files_check_static(const cot_shape *shape) {
  if (!cot_shape_is_dynamic(shape)) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "files hold only static arrays, not %s", shape_name(shape).chars);
}

cot_status array_text_read(const source_file *source, cot_literal *const *literals, int device_count);

// `array` is a static array. The message of a failure does not name the file.
cot_status npy_read(FILE *file, cot_literal *array);

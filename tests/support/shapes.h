// Shapes for tests, from their text form.
#pragma once

#include "support/test.h"

static inline cot_shape *parse_shape(const char *form) {
  cot_shape *shape;
  assert_ok(cot_shape_parse(form, &shape));
  return shape;
}

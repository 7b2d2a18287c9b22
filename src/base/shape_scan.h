// Reading shapes in XLA's text form.
#pragma once

#include "base/shape.h"

// Text in which a shape comes next. It needs no NUL.
typedef struct {
  const char *at;
  const char *end;
  bool ignore_tiling;  // read "{1,0:T(8,128)}" as "{1,0}", for those who want only the logical sizes
} shape_source;

// Reads one shape, skipping white space and comments, and leaves `at` just behind it, or else at the fault.
cot_status shape_scan(shape_source *source, cot_shape **out);

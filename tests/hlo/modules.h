// Modules for the tests of this folder: from its files, or from strings.
#pragma once

#include <glob.h>
#include <stdio.h>

#include "hlo/passes.h"
#include "support/test.h"

enum { CASE_COUNT = 202 };

// The files of this folder that match `pattern`, of which there must be `count`. The caller calls globfree.
static inline glob_t files_matching(const char *pattern, size_t count) {
  text path = {0};
  text_append(&path, "%.*s/%s", (int)(strrchr(__FILE__, '/') - __FILE__), __FILE__, pattern);
  glob_t found;
  assert_int_equal(glob(path.chars, 0, NULL, &found), 0);
  assert_int_equal(found.gl_pathc, count);
  return found;
}

static inline cot_hlo *parsed(const char *source) {
  cot_hlo *module;
  assert_ok(cot_hlo_parse(source, strlen(source), "m", &module));
  return module;
}

static inline cot_hlo *verified(const char *source) {
  cot_hlo *module = parsed(source);
  assert_ok(cot_hlo_verify(module));
  return module;
}

static inline cot_status parse_and_verify(const char *source) {
  cot_hlo *module;
  TRY(cot_hlo_parse(source, strlen(source), "m", &module));
  cot_status status = cot_hlo_verify(module);
  cot_hlo_destroy(module);
  return status;
}

// Optional libraries, loaded at run time into a table of functions. They are never unloaded.
#pragma once

#include "base/status.h"

// One entry of a table: a struct whose fields are function pointers named after their symbols.
typedef struct {
  const char *name;
  size_t offset;
  bool optional;  // left NULL if the library lacks it
} library_symbol;

#define LIBRARY_SYMBOL(table, field) \
  { #field, offsetof(table, field), false }
#define LIBRARY_OPTIONAL(table, field) \
  { #field, offsetof(table, field), true }

// For tables made from one list of X(result, name, parameters).
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LIBRARY_FIELD(result, name, parameters) result(*name) parameters;

// Loads `soname` from the dynamic linker's path. Failing that, unless `wheel_folder` (such as
// "nvidia/nccl/lib") is NULL, looks there in the site-packages that holds this library, and then in those of
// VIRTUAL_ENV and CONDA_PREFIX. Fails with COT_UNSUPPORTED and the linker's reason.
cot_status library_open(const char *soname, const char *wheel_folder, void **out);

// The file that was loaded. It lasts as long as the process.
const char *library_path(void *library);

// Fills `table`. Fails with COT_UNSUPPORTED, naming the first required symbol that is missing.
cot_status library_resolve(void *library, const library_symbol *symbols, size_t count, void *table);

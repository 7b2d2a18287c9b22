#include "base/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const char *soname;
  const char *wheel_folder;
  text reason;  // why the last file that was tried did not load
} library_search;

static void *open_file(library_search *wanted, const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library) return library;
  wanted->reason = (text){0};
  text_append(&wanted->reason, "%s", dlerror());
  return NULL;
}

static void *open_in_packages(library_search *wanted, const char *packages) {
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s/%s/%s", packages, wanted->wheel_folder, wanted->soname);
  return length < PATH_MAX && access(path, F_OK) == 0 ? open_file(wanted, path) : NULL;
}

static void *open_beside_us(library_search *wanted) {
  static const char packages[] = "-packages/";  // Debian's are called dist-packages
  Dl_info self;
  const char *found = dladdr(packages, &self) && self.dli_fname ? strstr(self.dli_fname, packages) : NULL;
  if (!found) return NULL;
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s", (int)(found - self.dli_fname + strlen(packages) - 1),
           self.dli_fname);
  return open_in_packages(wanted, folder);
}

static void *open_in_environment(library_search *wanted, const char *variable) {
  const char *prefix = secure_getenv(variable);
  if (!prefix || !*prefix) return NULL;
  text pattern = {0};
  for (const char *at = prefix; *at; at++)
    text_append(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
  text_append(&pattern, "/lib/python3*/site-packages");
  glob_t folders = {0};
  void *library = NULL;
  glob(pattern.chars, 0, NULL, &folders);
  for (size_t i = 0; i < folders.gl_pathc && !library; i++)
    library = open_in_packages(wanted, folders.gl_pathv[i]);
  globfree(&folders);
  return library;
}

cot_status library_open(const char *soname, const char *wheel_folder, void **out) {
  library_search wanted = {.soname = soname, .wheel_folder = wheel_folder};
  *out = open_file(&wanted, soname);
  if (!*out && wheel_folder) *out = open_beside_us(&wanted);
  if (!*out && wheel_folder) *out = open_in_environment(&wanted, "VIRTUAL_ENV");
  if (!*out && wheel_folder) *out = open_in_environment(&wanted, "CONDA_PREFIX");
  return *out ? COT_OK : FAIL(COT_UNSUPPORTED, "%s", wanted.reason.chars);
}

const char *library_path(void *library) {
  struct link_map *map = NULL;
  return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "the library";
}

cot_status library_resolve(void *library, const library_symbol *symbols, size_t count, void *table) {
  for (const library_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
    void *address = dlsym(library, symbol->name);
    if (!address && !symbol->optional)
      return FAIL(COT_UNSUPPORTED, "%s has no %s", library_path(library), symbol->name);
    memcpy((char *)table + symbol->offset, &address, sizeof address);
  }
  return COT_OK;
}

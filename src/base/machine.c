#include "base/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/procfs.h"
#include "base/text.h"

// The number that opens a file, or `otherwise` if there is none, as in "max" or "-1".
static double number_in(const char *folder, const char *name, double otherwise) {
  char content[64];
  if (!procfs_read(content, sizeof content, "%s/%s", folder, name)) return otherwise;
  long long number = strtoll(content, NULL, 10);
  return number > 0 ? (double)number : otherwise;
}

size_t machine_cache_bytes(int level) {
  double typical_kib = level == 2 ? 1024 : 32768;
  const char *file = level == 2 ? "index2/size" : "index3/size";
  return (size_t)number_in("/sys/devices/system/cpu/cpu0/cache", file, typical_kib) * 1024;
}

// The least of `limit_in` over this process's control group for `controller` and that group's ancestors.
static double least_limit(const char *controller, double (*limit_in)(const char *folder)) {
  char groups[4096];
  if (!procfs_read(groups, sizeof groups, "/proc/self/cgroup")) return INFINITY;
  double least = INFINITY;
  // Each line is "number:controllers:path". Version 2 has one line, with no controllers.
  for (char *rest = groups, *line; (line = strsep(&rest, "\n"));) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line) continue;
    bool unified = *controllers == '\0';
    bool relevant = unified;
    for (char *name; !relevant && (name = strsep(&controllers, ","));)
      relevant = strcmp(name, controller) == 0;
    if (!relevant) continue;
    for (char *slash = line + strlen(line); slash; slash = strrchr(line, '/')) {
      *slash = '\0';
      text folder = {0};
      text_append(&folder, "/sys/fs/cgroup/%s%s", unified ? "" : controller, line);
      least = fmin(least, limit_in(folder.chars));
    }
  }
  return least;
}

static double cpu_quota_in(const char *folder) {
  char content[64];
  if (!procfs_read(content, sizeof content, "%s/cpu.max", folder)) {
    return number_in(folder, "cpu.cfs_quota_us", INFINITY) / number_in(folder, "cpu.cfs_period_us", 1);
  }
  char *rest = NULL;
  long long quota = strtoll(content, &rest, 10);
  long long period = strtoll(rest, NULL, 10);
  return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

double machine_cpu_quota(void) { return least_limit("cpu", cpu_quota_in); }

static double memory_limit_in(const char *folder) {
  return fmin(number_in(folder, "memory.max", INFINITY),
              number_in(folder, "memory.limit_in_bytes", INFINITY));
}

size_t machine_memory_limit(void) {
  double limit = least_limit("memory", memory_limit_in);
  return isinf(limit) ? SIZE_MAX : (size_t)limit;
}

size_t machine_memory_available(void) {
  static const char *const labels[] = {"MemAvailable:", "SwapFree:"};
  char content[4096];
  if (!procfs_read(content, sizeof content, "/proc/meminfo")) return SIZE_MAX;
  size_t kib = 0;
  for (size_t i = 0; i < LENGTH_OF(labels); i++) {
    const char *line = strstr(content, labels[i]);
    if (!line) return SIZE_MAX;
    kib += strtoull(line + strlen(labels[i]), NULL, 10);
  }
  return kib * 1024;
}

#include "base/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/procfs.h"
#include "base/text.h"

// The number that opens a file, or `otherwise` if there is none, as in "max" or "-1".
static double number_in(const char *folder, const char *name, double otherwise) {
  char content[64];
  if (!procfs_read(content, sizeof content, "%s/%s", folder, name)) return otherwise;
  long long number = strtoll(content, NULL, 10);
  return number > 0 ? (double)number : otherwise;
}

// Adds the CPUs of a list such as "0-3,8" to `cpus`, and returns the lowest; -1 if there is none.
static int add_cpus(const char *list, cpu_set_t *cpus) {
  int lowest = -1;
  for (char *rest; *list >= '0' && *list <= '9'; list = rest + (*rest == ',')) {
    long first = strtol(list, &rest, 10);
    long last = *rest == '-' ? strtol(rest + 1, &rest, 10) : first;
    if (lowest < 0 && first < CPU_SETSIZE) lowest = (int)first;
    for (long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) CPU_SET(cpu, cpus);
  }
  return lowest;
}

// Adds the caches of `cpu`, and marks the CPUs that share its last level. Returns whether it has a third.
static bool add_caches(const char *cpu_folder, int cpu, cpu_set_t *covered, cache_sizes *found) {
  enum { MOST_CACHES = 5 };
  for (int index = 0; index < MOST_CACHES; index++) {
    text folder = {0};
    text_append(&folder, "%s/cpu%d/cache/index%d", cpu_folder, cpu, index);
    int level = (int)number_in(folder.chars, "level", 0);
    size_t bytes = level > 1 ? (size_t)number_in(folder.chars, "size", 0) * 1024 : 0;
    if (level == 2 && bytes) found->level2_bytes = min_size(found->level2_bytes, bytes);
    char list[1024];
    if (level != 3 || !bytes || !procfs_read(list, sizeof list, "%s/shared_cpu_list", folder.chars)) continue;
    int lowest = add_cpus(list, covered);
    if (!found->all_level3_bytes && lowest >= 0) found->level3_cpu = lowest;
    found->level3_bytes = min_size(found->level3_bytes, bytes);
    found->all_level3_bytes += bytes;
    return true;
  }
  return false;
}

cache_sizes machine_caches(const char *cpu_folder, const cpu_set_t *cpus) {
  enum { TYPICAL_LEVEL2 = 1 << 20, TYPICAL_LEVEL3 = 32 << 20 };
  cache_sizes found = {SIZE_MAX, SIZE_MAX, 0, 0};
  cpu_set_t covered;
  CPU_ZERO(&covered);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, cpus) && !CPU_ISSET(cpu, &covered) && !add_caches(cpu_folder, cpu, &covered, &found))
      break;
  }
  if (found.level2_bytes == SIZE_MAX) found.level2_bytes = TYPICAL_LEVEL2;
  if (!found.all_level3_bytes) found.level3_bytes = found.all_level3_bytes = TYPICAL_LEVEL3;
  return found;
}

typedef struct {
  double value;
  uint64_t group;  // the inode of its folder, which is the same in every namespace
} group_limit;

// The least of `limit_in` over this process's control group for `controller` and that group's ancestors.
static group_limit least_limit(const char *controller, double (*limit_in)(const char *folder)) {
  char groups[4096];
  group_limit least = {INFINITY, 0};
  if (!procfs_read(groups, sizeof groups, "/proc/self/cgroup")) return least;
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
      double value = limit_in(folder.chars);
      struct stat about;
      if (!isinf(value) && value <= least.value && stat(folder.chars, &about) == 0)
        least = (group_limit){value, about.st_ino};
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

cpu_quota machine_shared_cpu_quota(void) {
  group_limit least = least_limit("cpu", cpu_quota_in);
  return (cpu_quota){isinf(least.value) ? SIZE_MAX : (size_t)(least.value * 1000), least.group};
}

double machine_cpu_quota(void) {
  size_t millicpus = machine_shared_cpu_quota().millicpus;
  return millicpus == SIZE_MAX ? INFINITY : (double)millicpus / 1000;
}

// The number after `label` in a file of statistics, or 0.
static size_t statistic(const char *content, const char *label) {
  const char *line = strstr(content, label);
  return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

// Cached files do not count as used, since the kernel drops them when it must.
static double memory_room_in(const char *folder) {
  double limit =
      fmin(number_in(folder, "memory.max", INFINITY), number_in(folder, "memory.limit_in_bytes", INFINITY));
  const double unlimited = 0x1p62;  // version 1 writes a huge number for "none"
  if (limit >= unlimited) return INFINITY;
  char content[4096] = "\n";
  if (!procfs_read(content + 1, sizeof content - 1, "%s/memory.stat", folder)) return limit;
  size_t used = strstr(content, "\ntotal_rss ")
                    ? statistic(content, "\ntotal_rss ") + statistic(content, "\ntotal_shmem ")
                    : statistic(content, "\nanon ") + statistic(content, "\nshmem ");
  return fmax(limit - (double)used, 0);
}

memory_room machine_memory_room(void) {
  group_limit least = least_limit("memory", memory_room_in);
  return (memory_room){isinf(least.value) ? SIZE_MAX : (size_t)least.value, least.group};
}

size_t machine_memory_available(void) {
  char content[4096];
  if (!procfs_read(content, sizeof content, "/proc/meminfo") || !strstr(content, "MemAvailable:"))
    return SIZE_MAX;
  return (statistic(content, "MemAvailable:") + statistic(content, "SwapFree:")) * 1024;
}

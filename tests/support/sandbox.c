#include "support/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/procfs.h"
#include "base/shared_file.h"

enum { NOBODY = 65534 };

void sandbox_refuse(long system_call, int error) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)system_call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {LENGTH_OF(steps), steps};
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  require(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
  require(syscall(system_call, 0, 0, 0, 0, 0, 0) == -1 && errno == error);
}

void sandbox_need_privileges(int namespaces) {
  pid_t child = job_fork();
  if (child == 0) _exit(unshare(namespaces) == 0 && geteuid() != NOBODY && setuid(NOBODY) == 0 ? 0 : 1);
  int status = 0;
  assert_int_equal(waitpid(child, &status, 0), child);
  if (status == 0) return;
  print_message("This test needs root, to make namespaces or to become another user.\n");
  skip();
}

void sandbox_become_nobody(void) {
  require(setuid(NOBODY) == 0);
  // The change of user has cleared both.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static text cgroup;

static bool write_to_cgroup(const char *name, const char *value) {
  int file = open(formatted("%s/%s", cgroup.chars, name), O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  bool written = write(file, value, strlen(value)) > 0;
  close(file);
  return written;
}

void sandbox_make_cgroup(cgroup_limit limit) {
  char groups[4096] = "";
  procfs_read(groups, sizeof groups, "/proc/self/cgroup");
  const char *line = strstr(groups, formatted(":%s:", limit.controller));
  if (!line) line = strstr(groups, formatted(":%s,", limit.controller));
  bool unified = !line;
  if (unified) line = strstr(groups, "0::");
  const char *path = line ? strchr(line, '/') : "/";
  cgroup = (text){0};
  text_append(&cgroup, "/sys/fs/cgroup/%s%.*s/coterie-test-%d", unified ? "" : limit.controller,
              (int)strcspn(path, "\n"), path, getpid());
  if (mkdir(cgroup.chars, 0755) == 0 && (unified ? write_to_cgroup(limit.file_v2, limit.value_v2)
                                                 : write_to_cgroup(limit.file_v1, limit.value_v1)))
    return;
  print_message("This test needs a control group, and %s cannot be made: %s.\n", cgroup.chars,
                strerror(errno));
  sandbox_remove_cgroup(NULL);
  skip();
}

void sandbox_enter_cgroup(void) { require(write_to_cgroup("cgroup.procs", "0")); }

int sandbox_remove_cgroup(void **state) {
  (void)state;
  rmdir(cgroup.chars);
  return 0;
}

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  require(folder);
  int count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

census census_take(void) {
  census now = {.descriptors = count_entries("/proc/self/fd"), .threads = count_entries("/proc/self/task")};
  FILE *maps = fopen("/proc/self/maps", "re");
  require(maps);
  for (char line[4096]; fgets(line, sizeof line, maps); now.mappings++)
    now.shared_mappings += strstr(line, "/memfd:" SHARED_FILE_NAME) != NULL;
  fclose(maps);
  now.heap_bytes = SANITIZED ? __sanitizer_get_current_allocated_bytes() : mallinfo2().uordblks;
  return now;
}

// Returns what has grown, or NULL.
static const char *growth(census before, census now) {
  enum { CACHED_BYTES = SANITIZED ? 0 : 16 << 10 };  // glibc counts some freed blocks as in use
  if (now.descriptors > before.descriptors) return "descriptors";
  if (now.threads > before.threads) return "threads";
  if (now.shared_mappings > before.shared_mappings) return "shared mappings";
  if (!SANITIZED && now.mappings > before.mappings) return "mappings";
  return now.heap_bytes > before.heap_bytes + CACHED_BYTES ? "heap bytes" : NULL;
}

void census_require(census before) {
  // A thread stays listed for a moment after it has been joined, and connections close in the background.
  const char *grown;
  for (int tries = 0; (grown = growth(before, census_take())) && tries < 5000; tries++) sleep_seconds(0.001);
  if (grown) job_fail(__FILE__, __LINE__, "the process holds more %s than it did", grown);
}

void sandbox_show_own_network(void) {
  require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
  require(mount("sysfs", "/sys", "sysfs", 0, NULL) == 0);
}

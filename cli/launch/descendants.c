#include "launch/descendants.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "timing.h"

enum { PATIENCE_SECONDS = 10 };

// 0 if the process is gone, or has no parent that we can see.
static pid_t parent_of(pid_t pid) {
  char text[256];
  snprintf(text, sizeof text, "/proc/%d/stat", pid);
  FILE *file = fopen(text, "re");
  if (!file) return 0;
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  // "pid (name) state parent ...", where the name may hold anything.
  const char *name_end = strrchr(text, ')');
  return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static bool descends_from(pid_t pid, pid_t ancestor) {
  while ((pid = parent_of(pid)) > 0) {
    if (pid == ancestor) return true;
  }
  return false;
}

// The /proc of another pid namespace would have us signal strangers.
static bool proc_is_ours(void) {
  char number[16] = "";
  return readlink("/proc/self", number, sizeof number - 1) > 0 && strtol(number, NULL, 10) == getpid();
}

int descendants_signal(int signal) {
  DIR *processes = proc_is_ours() ? opendir("/proc") : NULL;
  if (!processes) return 0;
  int reached = 0;
  for (struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid > 0 && descends_from(pid, getpid()) && kill(pid, signal) == 0) reached++;
  }
  closedir(processes);
  return reached;
}

void descendants_kill(void) {
  // A process that is stuck in the kernel must not hold us for ever.
  int64_t deadline = timing_now() + PATIENCE_SECONDS * 1000000000LL;
  while (descendants_signal(SIGKILL) && timing_now() < deadline) {
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
  }
}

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

int descendants_signal(int signal) {
  DIR *processes = opendir("/proc");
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
  while (descendants_signal(SIGKILL)) {
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
  }
}

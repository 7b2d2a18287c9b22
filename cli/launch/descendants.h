// This process's descendants, whatever their process group or session.
#pragma once

// Sends `signal` to each, and returns how many it reached.
int descendants_signal(int signal);

// Kills and reaps them all, even while they fork. The caller must be a subreaper.
void descendants_kill(void);

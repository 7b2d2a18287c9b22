// Chores: calls into a device's libraries that may block for as long as they like, so no caller makes them.
#pragma once

#include "base/status.h"

// Runs `work` on a thread of its own, or here if there is none to be had. A process that exits gives its
// chores two seconds, so that the libraries are not torn down under them.
void chore_start(void (*work)(void *context), void *context);

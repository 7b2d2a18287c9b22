// The thread that does, with the GIL, what is to follow an event. The library's own threads never take the
// GIL: they would hold up queued work while Python computes, and be stopped halfway when it exits.
#pragma once

#include "binding.h"

bool courier_init(void);

// These keep references to their arguments until they are through.
// Has `release(subject)` run soon after `event` is done, on the courier or in courier_release_finished.
bool courier_release_after(cot_event *event, void (*release)(PyObject *), PyObject *subject);
// Has the courier call `callback(subject)` when `event`, which `subject` holds, is done. Callbacks run one at
// a time, in that order, except that those which a running one has added go ahead on a further thread.
bool courier_call_after(cot_event *event, PyObject *callback, PyObject *subject);

// Runs the releases that are due, on this thread. May run any Python code.
void courier_release_finished(void);

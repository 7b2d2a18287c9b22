// coterie.Event. It also holds whatever its work uses, until that work is over.
#pragma once

#include "view.h"

typedef struct {
  view held;
  bool receives;
  int sender;  // the library writes it
} operand;

typedef struct {
  PyVarObject ob_base;
  cot_event *handle;
  PyObject *comm;  // or NULL
  bool released;
  size_t operand_count;
  operand operands[];
} Event;

extern PyTypeObject *event_type;

bool event_init(PyObject *module);

// An event with room for operands, whose handle the caller has yet to set.
Event *event_new(size_t most_operands);

// Keeps the event's operands and `comm` alive until it is done. After a failure they are kept for good, since
// the work may be under way.
bool event_hold_until_done(Event *self, PyObject *comm);

// Waits for up to `seconds`, and raises the event's failure.
bool event_await(Event *self, double seconds, bool *done);

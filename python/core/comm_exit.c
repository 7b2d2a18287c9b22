// The end of a `with` block, which waits for the communicator's pending events.
#include "errors.h"
#include "event.h"

// Receives are left out, since one may stand ready for a message that never comes.
static bool finish_pending(Comm *self) {
  for (;;) {
    Event *next = TAILQ_FIRST(&self->pending);
    while (next && next->only_receives) next = TAILQ_NEXT(next, among_pending);
    if (!next || self->outcome->failed) return outcome_check(self->outcome);
    bool done;
    Py_INCREF((PyObject *)next);
    bool waited = event_await_end(next, INFINITY, &done);
    Py_DECREF((PyObject *)next);
    if (!waited) return false;
  }
}

// After an exception, the queued work may be waiting for a peer that will never come.
static PyObject *comm_exit(Comm *self, PyObject *arguments) {
  PyObject *kind, *error, *traceback;
  if (!PyArg_UnpackTuple(arguments, "__exit__", 3, 3, &kind, &error, &traceback)) return NULL;
  bool finished = self->closed || !is_normal_end(error) || finish_pending(self);
  if (!finished || !is_normal_end(error)) self->outcome->known = true;
  PyObject *result = comm_close(self, NULL);
  if (!finished) Py_CLEAR(result);
  return result;
}

PyMethodDef exit_methods[] = {{"__exit__", (PyCFunction)comm_exit, METH_VARARGS, NULL}, {0}};

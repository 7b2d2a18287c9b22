#include "event.h"

#include "arguments.h"
#include "blocking.h"
#include "courier.h"
#include "errors.h"

PyTypeObject *event_type;

Event *event_new(size_t most_operands) {
  Event *self = PyObject_NewVar(Event, event_type, (Py_ssize_t)most_operands);
  if (!self) return NULL;
  self->handle = NULL;
  self->comm = NULL;
  self->released = false;
  self->operand_count = 0;
  return self;
}

static void let_go(PyObject *event) {
  Event *self = (Event *)event;
  if (self->released) return;
  self->released = true;
  for (size_t i = 0; i < self->operand_count; i++) view_release(&self->operands[i].held);
  Py_CLEAR(self->comm);
}

bool event_hold_until_done(Event *self, PyObject *comm) {
  self->comm = Py_NewRef(comm);
  if (self->handle && courier_release_after(self->handle, let_go, (PyObject *)self)) return true;
  Py_INCREF((PyObject *)self);
  return false;
}

static void event_dealloc(Event *self) {
  let_go((PyObject *)self);
  cot_event_release(self->handle);
  free_object(self);
}

// Whoever has seen that work is over may count on its arrays being free, and those of earlier work too.
static void note_done(Event *self) {
  let_go((PyObject *)self);
  courier_release_finished();
}

bool event_await(Event *self, double seconds, bool *done) {
  if (!blocking_await(self->handle, seconds, done)) return false;
  if (!*done) return true;
  note_done(self);
  return check_status(cot_event_wait(self->handle));
}

static PyObject *event_wait(Event *self, FASTCALL_PARAMETERS) {
  static const parameters wanted = {"wait", 0, 1, {"timeout"}};
  PyObject *values[MOST_PARAMETERS];
  double seconds = INFINITY;
  bool done;
  bool waited = arguments_parse(&wanted, FASTCALL_ARGUMENTS, values) &&
                read_optional_seconds(values[0], "timeout", &seconds) && event_await(self, seconds, &done);
  return waited ? PyBool_FromLong(done) : NULL;
}

static PyObject *event_done(Event *self, PyObject *Py_UNUSED(nothing)) {
  if (!cot_event_done(self->handle)) return Py_NewRef(Py_False);
  note_done(self);
  return Py_NewRef(Py_True);
}

static PyObject *event_add_done_callback(Event *self, PyObject *callback) {
  bool added = PyCallable_Check(callback) ? courier_call_after(self->handle, callback, (PyObject *)self)
                                          : REFUSE_TYPE("callback", "callable", callback);
  return added ? Py_NewRef(Py_None) : NULL;
}

static PyObject *event_senders(Event *self, void *Py_UNUSED(closure)) {
  bool known = cot_event_done(self->handle) ? check_status(cot_event_wait(self->handle))
                                            : REFUSE("the senders are not known until the event is done");
  PyObject *list = known ? PyList_New(0) : NULL;
  for (size_t i = 0; list && i < self->operand_count; i++) {
    if (!self->operands[i].receives) continue;
    PyObject *sender = PyLong_FromLong(self->operands[i].sender);
    if (!sender || PyList_Append(list, sender) < 0) Py_CLEAR(list);
    Py_XDECREF(sender);
  }
  PyObject *senders = list ? PyList_AsTuple(list) : NULL;
  Py_XDECREF(list);
  return senders;
}

bool event_init(PyObject *module) {
  static PyMethodDef methods[] = {
      FASTCALL_METHOD("wait", event_wait,
                      "Returns whether the work is over within `timeout` seconds, and raises its failure."),
      {"done", (PyCFunction)event_done, METH_NOARGS, "Whether the work is over, with or without a failure."},
      {"add_done_callback", (PyCFunction)event_add_done_callback, METH_O,
       "Has Coterie's callback thread call `callback(event)` once the work is over."},
      {0}};
  static PyGetSetDef properties[] = {
      {"senders", (getter)event_senders, NULL, "The rank that each receive's data came from.", NULL}, {0}};
  static PyType_Slot slots[] = {{Py_tp_doc, "The end of queued work, or of a transfer."},
                                {Py_tp_dealloc, event_dealloc},
                                {Py_tp_methods, methods},
                                {Py_tp_getset, properties},
                                {0}};
  static PyType_Spec description = {"coterie.Event", sizeof(Event), sizeof(operand),
                                    FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return add_type(module, &description, &event_type);
}

#include "span.h"

#include "arguments.h"
#include "devices.h"
#include "dtypes.h"

PyTypeObject *span_type;

static PyObject *span_make(elements items, PyObject *owner) {
  Span *self = PyObject_New(Span, span_type);
  if (!self) return NULL;
  self->items = items;
  self->owner = Py_NewRef(owner);
  return (PyObject *)self;
}

static PyObject *span_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
  if (PyTuple_Size(arguments) != 4 || keywords)
    return PyErr_Format(PyExc_TypeError, "Span() takes an address, a count, a dtype and an owner");
  elements items = {.data = PyLong_AsVoidPtr(PyTuple_GetItem(arguments, 0))};
  if (!items.data && PyErr_Occurred()) return NULL;
  if (!read_size(PyTuple_GetItem(arguments, 1), "count", &items.count)) return NULL;
  if (!read_dtype(PyTuple_GetItem(arguments, 2), &items.dtype)) return NULL;
  return span_make(items, PyTuple_GetItem(arguments, 3));
}

PyObject *span_of(PyObject *Py_UNUSED(module), PyObject *array) {
  view held;
  if (!view_read(array, &(view_request){.name = "array", .writes = true, .device = HOST}, &held)) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    return Py_NewRef(Py_None);
  }
  // A span has no room for a buffer's export.
  PyObject *span = held.buffer.obj ? Py_NewRef(Py_None) : span_make(held.items, held.owner);
  view_release(&held);
  return span;
}

static void span_dealloc(Span *self) {
  Py_DECREF(self->owner);
  free_object(self);
}

bool span_init(PyObject *module) {
  static PyType_Slot slots[] = {{Py_tp_new, span_new}, {Py_tp_dealloc, span_dealloc}, {0}};
  static PyType_Spec description = {"coterie._core.Span", sizeof(Span), 0, FINAL_TYPE, slots};
  return add_type(module, &description, &span_type);
}

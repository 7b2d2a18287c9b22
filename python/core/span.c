#include "span.h"

#include "arguments.h"
#include "dtypes.h"

PyTypeObject *span_type;

static PyObject *span_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  if (PyTuple_Size(arguments) != 4 || keywords)
    return PyErr_Format(PyExc_TypeError, "Span() takes an address, a count, a dtype and an owner");
  elements items = {.data = PyLong_AsVoidPtr(PyTuple_GetItem(arguments, 0))};
  if (!items.data && PyErr_Occurred()) return NULL;
  if (!read_size(PyTuple_GetItem(arguments, 1), "count", &items.count)) return NULL;
  if (!read_dtype(PyTuple_GetItem(arguments, 2), &items.dtype)) return NULL;
  Span *self = PyObject_New(Span, type);
  if (!self) return NULL;
  self->items = items;
  self->owner = Py_NewRef(PyTuple_GetItem(arguments, 3));
  return (PyObject *)self;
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

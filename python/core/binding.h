// What every file of the extension needs. Unless its comment says otherwise, a function is called with the
// GIL, and one that returns false or NULL has raised an exception.
#pragma once

#include <Python.h>
#include <coterie/coterie.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

// Built with later headers, Py_RETURN_NONE and its kin, and formats with a #, go wrong on 3.11. We use
// neither.

// An entry of a method table, for a function with FASTCALL_PARAMETERS.
#define FASTCALL_PARAMETERS PyObject *const *arguments, Py_ssize_t count, PyObject *keywords
#define FASTCALL_ARGUMENTS arguments, count, keywords
#define FASTCALL_METHOD(name, function, help) \
  { name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, help }

enum { FINAL_TYPE = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE };

// Makes a type, adds it to the module and stores it.
static inline bool add_type(PyObject *module, PyType_Spec *description, PyTypeObject **out) {
  *out = (PyTypeObject *)PyType_FromSpec(description);
  return *out && PyModule_AddType(module, *out) == 0;
}

// The end of every tp_dealloc of a type without garbage collection.
static inline void free_object(void *object) {
  PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
  PyObject_Free(object);
  Py_DECREF(type);
}

static inline PyObject *import_from(const char *module_name, const char *name) {
  PyObject *module = PyImport_ImportModule(module_name);
  PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
  Py_XDECREF(module);
  return found;
}

static inline PyObject *return_self(PyObject *self, PyObject *Py_UNUSED(nothing)) { return Py_NewRef(self); }

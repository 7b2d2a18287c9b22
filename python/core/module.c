// The extension module coterie._core.
#include <Python.h>
#include <coterie/coterie.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "coterie._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  PyObject *module = PyModule_Create(&definition);
  if (module && PyModule_AddStringConstant(module, "version", cot_version()) < 0) Py_CLEAR(module);
  return module;
}

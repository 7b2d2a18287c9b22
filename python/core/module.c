// The extension module coterie._core.
#include "array.h"
#include "blocking.h"
#include "callbacks.h"
#include "comm.h"
#include "errors.h"
#include "event.h"
#include "openmp.h"
#include "span.h"
#include "stream.h"
#include "view_buffer.h"
#include "view_dlpack.h"
#include "view_torch.h"

static PyObject *clique_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  cot_clique_id id;
  if (!check_status(cot_clique_id_create(&id))) return NULL;
  return PyBytes_FromStringAndSize((const char *)id.bytes, sizeof id.bytes);
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  static PyMethodDef functions[] = {
      {"clique_id", clique_id, METH_NOARGS, "A fresh secret that names one group and lets its holders join."},
      {"span_of", (PyCFunction)(void (*)(void))span_of, METH_FASTCALL, NULL},
      {"openmp_pool", openmp_pool, METH_VARARGS, NULL},
      {"staged_span", staged_span, METH_VARARGS, NULL},
      {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "coterie._core", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  bool ready = module && errors_init() && blocking_init() && callbacks_init(module) && view_buffer_init() &&
               view_dlpack_init() && view_torch_init() && span_init(module) && array_init(module) &&
               event_init(module) && stream_init(module) && comm_init(module) &&
               PyModule_AddStringConstant(module, "version", cot_version()) == 0;
  if (!ready) Py_CLEAR(module);
  return module;
}

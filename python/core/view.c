#include "view.h"

#include "array.h"
#include "errors.h"
#include "span.h"
#include "view_buffer.h"
#include "view_dlpack.h"

// How to read the objects of one type. Finding that out takes longer than a small collective.
typedef struct {
  PyTypeObject *type;
  const dl_exchange *exchange;
  bool has_buffer;
  bool has_dtype;
  bool has_dlpack;
  bool immutable;
} protocols;

static protocols known[8];

// JAX's arrays are, but the version of DLPack that they speak cannot say so.
static bool is_immutable(PyObject *type) {
  PyObject *module = PyObject_GetAttrString(type, "__module__");
  const char *name = module ? PyUnicode_AsUTF8AndSize(module, NULL) : NULL;
  bool of_jax = name && strncmp(name, "jaxlib.", strlen("jaxlib.")) == 0;
  PyErr_Clear();
  Py_XDECREF(module);
  return of_jax;
}

static protocols learn_protocols(PyObject *object) {
  static size_t learnt;
  PyObject *type = (PyObject *)Py_TYPE(object);
  protocols found = {.type = (PyTypeObject *)Py_NewRef(type),
                     .exchange = dlpack_exchange_of(type),
                     .has_buffer = PyObject_CheckBuffer(object),
                     .has_dtype = PyObject_HasAttrString(type, "dtype"),
                     .has_dlpack = PyObject_HasAttrString(type, "__dlpack__"),
                     .immutable = is_immutable(type)};
  protocols *place = &known[learnt++ % LENGTH_OF(known)];
  PyObject *forgotten = (PyObject *)place->type;
  *place = found;
  Py_XDECREF(forgotten);
  return found;
}

static protocols protocols_of(PyObject *object) {
  for (size_t i = 0; i < LENGTH_OF(known); i++) {
    if (known[i].type == Py_TYPE(object)) return known[i];
  }
  return learn_protocols(object);
}

static bool view_foreign(PyObject *object, const view_request *request, view *out) {
  protocols offered = protocols_of(object);
  if (offered.immutable && !view_check_layout(request, true, true)) return false;
  if (offered.has_buffer) {
    if (view_buffer(object, offered.has_dtype, request, out)) return true;
    // An array on a GPU may have the buffer protocol, and decline to use it.
    bool declined = PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(errors_class(COT_OK));
    if (!declined || !offered.has_dlpack) return false;
    PyErr_Clear();
  }
  if (offered.has_dlpack) return view_dlpack(object, offered.exchange, request, out);
  return REFUSE_TYPE(request->name, "an array with the buffer protocol or DLPack", object);
}

bool view_read(PyObject *object, const view_request *request, view *out) {
  out->owner = out->buffer.obj = NULL;
  out->awaits_gpu = false;
  const elements *own = NULL;
  if (Py_TYPE(object) == span_type) {
    own = &((Span *)object)->items;
  } else if (Py_TYPE(object) == array_type) {
    if (!view_check_device(request, ((Array *)object)->place.ordinal)) return false;
    own = &((Array *)object)->items;
  }
  if (own) {
    out->items = *own;
    out->owner = Py_NewRef(object);
  } else if (!view_foreign(object, request, out)) {
    view_release(out);
    return false;
  }
  return true;
}

bool view_check_layout(const view_request *request, bool contiguous, bool read_only) {
  if (request->writes && read_only)
    return REFUSE("%s is read-only, but the call writes to it", request->name);
  return contiguous ||
         REFUSE("%s is not C-contiguous; Coterie copies nothing, so pass a contiguous array", request->name);
}

bool view_check_device(const view_request *request, int found) {
  if (found == HOST || found == request->device) return true;
  return REFUSE("%s is on cuda:%d, but the communicator was not made with device='cuda:%d'", request->name,
                found, found);
}

#include "view_dlpack.h"

#include "devices.h"
#include "dtypes.h"
#include "errors.h"

static PyObject *method_name;
static PyObject *no_arguments;
static PyObject *in_place;  // the keywords that ask for version 1, and for no copy

bool view_dlpack_init(void) {
  method_name = PyUnicode_InternFromString("__dlpack__");
  no_arguments = PyTuple_New(0);
  in_place = Py_BuildValue("{N(ii)NO}", PyUnicode_InternFromString("max_version"), DL_MAJOR, DL_MINOR,
                           PyUnicode_InternFromString("copy"), Py_False);
  return method_name && no_arguments && in_place;
}

const dl_exchange *dlpack_exchange_of(PyObject *type) {
  PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
  const dl_exchange *table = capsule ? PyCapsule_GetPointer(capsule, DL_EXCHANGE_CAPSULE) : NULL;
  PyErr_Clear();
  Py_XDECREF(capsule);
  return table && table->version.major == DL_MAJOR && table->dltensor_from_py_object_no_sync ? table : NULL;
}

static bool on_gpu(dl_device where) {
  return where.device_type == DL_CUDA || where.device_type == DL_CUDA_MANAGED;
}

static bool check_device(dl_device where, const view_request *request) {
  if (where.device_type == DL_CPU || where.device_type == DL_CUDA_HOST) return true;
  if (on_gpu(where)) return view_check_device(request, where.device_id);
  return REFUSE("%s is on DLPack's device type %d, which is neither the host nor CUDA", request->name,
                where.device_type);
}

static bool read_tensor(const dl_tensor *tensor, bool read_only, const view_request *request, elements *out) {
  if (!check_device(tensor->device, request)) return false;
  if (!dtype_from_dlpack(tensor->dtype, &out->dtype)) {
    return REFUSE("%s has elements of DLPack's type code %d, with %d bits, for which Coterie has no dtype",
                  request->name, tensor->dtype.code, tensor->dtype.bits * tensor->dtype.lanes);
  }
  bool contiguous = true;
  out->count = 1;
  for (int axis = tensor->ndim; axis-- > 0;) {
    if (tensor->strides && tensor->shape[axis] != 1)
      contiguous &= (size_t)tensor->strides[axis] == out->count;
    out->count *= (size_t)tensor->shape[axis];
  }
  if (out->count && !tensor->data) return REFUSE("%s has no memory of its own", request->name);
  out->data = out->count ? (char *)tensor->data + tensor->byte_offset : NULL;
  return view_check_layout(request, contiguous || out->count == 0, read_only);
}

// PyTorch conjugates and negates lazily, and DLPack cannot say so. What it negates are imaginary parts, which
// are strided unless there is only one.
static bool check_resolved(PyObject *object, const elements *items, const view_request *request) {
  bool complex = items->dtype == COT_C64 || items->dtype == COT_C128;
  bool lone_part = items->count == 1 && ((uintptr_t)items->data & cot_dtype_size(items->dtype));
  if (!complex && !lone_part) return true;
  const char *question = complex ? "is_conj" : "is_neg";
  if (!PyObject_HasAttrString(object, question)) return true;
  PyObject *answer = PyObject_CallMethod(object, question, NULL);
  if (!answer) return false;
  bool lazy = answer == Py_True;
  Py_DECREF(answer);
  return !lazy || REFUSE("%s is a lazy view; call its resolve_%s()", request->name, complex ? "conj" : "neg");
}

static bool ask_device(PyObject *object, dl_device *out) {
  PyObject *answer = PyObject_CallMethod(object, "__dlpack_device__", NULL);
  bool read = answer && PyArg_Parse(answer, "(ii)", &out->device_type, &out->device_id);
  Py_XDECREF(answer);
  return read;
}

// Takes over `keywords`.
static PyObject *call_dlpack(PyObject *object, PyObject *keywords) {
  PyObject *method = keywords ? PyObject_GetAttr(object, method_name) : NULL;
  PyObject *capsule = method ? PyObject_Call(method, no_arguments, keywords) : NULL;
  Py_XDECREF(method);
  Py_XDECREF(keywords);
  return capsule;
}

// `keywords` may be NULL.
static PyObject *with_stream(PyObject *keywords, void *gpu_stream) {
  PyObject *all =
      Py_BuildValue("{sN}", "stream", PyLong_FromVoidPtr(gpu_stream ? gpu_stream : CUDA_LEGACY_STREAM));
  if (all && keywords && PyDict_Update(all, keywords) < 0) Py_CLEAR(all);
  return all;
}

static PyObject *ask_capsule(PyObject *object, bool gpu, void *gpu_stream) {
  PyObject *capsule = call_dlpack(object, gpu ? with_stream(in_place, gpu_stream) : Py_NewRef(in_place));
  // This is how a producer says that it predates version 1.
  if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return capsule;
  PyErr_Clear();
  return call_dlpack(object, gpu ? with_stream(NULL, gpu_stream) : PyDict_New());
}

// The capsule is kept unconsumed, so that its own destructor gives the tensor back.
static bool view_capsule(PyObject *object, const view_request *request, view *out) {
  if (request->device != HOST) {
    dl_device where;
    if (!ask_device(object, &where) || !check_device(where, request)) return false;
    out->awaits_gpu = on_gpu(where);
  }
  PyObject *capsule = out->owner = ask_capsule(object, out->awaits_gpu, request->gpu_stream);
  if (!capsule) return false;
  if (PyCapsule_IsValid(capsule, DL_LEGACY_CAPSULE)) {
    const dl_legacy *legacy = PyCapsule_GetPointer(capsule, DL_LEGACY_CAPSULE);
    return read_tensor(&legacy->dl_tensor, false, request, &out->items);
  }
  if (!PyCapsule_IsValid(capsule, DL_VERSIONED_CAPSULE))
    return REFUSE_TYPE("the result of __dlpack__", "an unused DLPack capsule", capsule);
  const dl_versioned *managed = PyCapsule_GetPointer(capsule, DL_VERSIONED_CAPSULE);
  if (managed->version.major != DL_MAJOR)
    return REFUSE("%s uses version %u of DLPack, not %d", request->name, managed->version.major, DL_MAJOR);
  return read_tensor(&managed->dl_tensor, managed->flags & (DL_READ_ONLY | DL_COPIED), request, &out->items);
}

bool view_dlpack(PyObject *object, const dl_exchange *exchange, const view_request *request, view *out) {
  dl_tensor tensor;
  if (exchange && exchange->dltensor_from_py_object_no_sync(object, &tensor) != 0) return false;
  // Only __dlpack__ orders the call after the kernels that produce the array.
  if (!exchange || (on_gpu(tensor.device) && request->device != HOST)) {
    if (!view_capsule(object, request, out)) return false;
  } else {
    out->owner = Py_NewRef(object);
    if (!read_tensor(&tensor, false, request, &out->items)) return false;
  }
  return check_resolved(object, &out->items, request);
}

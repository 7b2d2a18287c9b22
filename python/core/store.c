#include "store.h"

#include "errors.h"

bool store_check(PyObject *object) {
  return (PyObject_HasAttrString(object, "set") && PyObject_HasAttrString(object, "get")) ||
         REFUSE_TYPE("store", "an object with the methods set and get", object);
}

static cot_status store_set(void *context, const char *key, const void *value, size_t size) {
  python_store *store = context;
  if (!blocking_enter_python(store->call)) return COT_CANCELLED;
  PyObject *result = PyObject_CallMethod(store->object, "set", "sN", key,
                                         PyBytes_FromStringAndSize(value, (Py_ssize_t)size));
  Py_XDECREF(result);
  return blocking_leave_python(store->call, result) ? COT_OK : COT_CANCELLED;
}

static bool copy_value(PyObject *found, void *value, size_t capacity, size_t *size) {
  Py_buffer bytes;
  if (!PyObject_CheckBuffer(found))
    return REFUSE_TYPE("the result of the store's get", "bytes or None", found);
  if (PyObject_GetBuffer(found, &bytes, PyBUF_SIMPLE) < 0) return false;
  *size = (size_t)bytes.len;
  if (capacity) memcpy(value, bytes.buf, *size < capacity ? *size : capacity);
  PyBuffer_Release(&bytes);
  return true;
}

static cot_status store_get(void *context, const char *key, void *value, size_t capacity, size_t *size) {
  python_store *store = context;
  if (!blocking_enter_python(store->call)) return COT_CANCELLED;
  PyObject *found = PyObject_CallMethod(store->object, "get", "s", key);
  bool absent = found == Py_None;
  bool answered = absent || (found && copy_value(found, value, capacity, size));
  Py_XDECREF(found);
  if (!blocking_leave_python(store->call, answered)) return COT_CANCELLED;
  return absent ? COT_NOT_FOUND : COT_OK;
}

bool store_wrap(python_store *store, cot_store **out) {
  cot_store_callbacks callbacks = {sizeof callbacks, store, store_set, store_get, NULL};
  return check_status(cot_store_create(&callbacks, out));
}

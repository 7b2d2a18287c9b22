#include "comm.h"

#include "arguments.h"
#include "blocking.h"
#include "errors.h"

static PyTypeObject *comm_type;

static void destroy_handles(cot_comm *handle, cot_stream *legacy) {
  PyThreadState *thread = PyEval_SaveThread();
  cot_comm_destroy(handle);
  cot_stream_destroy(legacy);
  PyEval_RestoreThread(thread);
}

PyObject *comm_adopt(cot_comm *handle, named_device place) {
  Comm *self = (Comm *)PyType_GenericAlloc(comm_type, 0);
  if (!self) {
    destroy_handles(handle, NULL);
    return NULL;
  }
  self->handle = handle;
  self->rank = cot_comm_rank(handle);
  self->size = cot_comm_size(handle);
  self->backend = cot_comm_backend(handle);
  self->place = place;
  self->turn = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  TAILQ_INIT(&self->pending);
  self->outcome = outcome_new();
  if (!self->outcome || (place.ordinal != HOST &&
                         !check_status(cot_stream_wrap(place.handle, CUDA_LEGACY_STREAM, &self->legacy))))
    Py_CLEAR(self);
  return (PyObject *)self;
}

static void destroy_if_unused(Comm *self) {
  cot_comm *handle = self->handle;
  if (self->users || !handle) return;
  self->handle = NULL;
  destroy_handles(handle, self->legacy);
}

static void comm_dealloc(Comm *self) {
  destroy_if_unused(self);
  outcome_release(self->outcome);
  free_object(self);
}

static bool check_open(const Comm *self) { return !self->closed || REFUSE("the communicator is closed"); }

static bool wait_for_turn(Comm *self) {
  for (;;) {
    // After a fork, the thread that has the turn is gone.
    if (cot_comm_status(self->handle) == COT_INVALID_ARGUMENT) return check_status(COT_INVALID_ARGUMENT);
    struct timespec deadline = blocking_deadline(SIGNAL_CHECK_MILLISECONDS);
    PyThreadState *thread = PyEval_SaveThread();
    int error = pthread_mutex_timedlock(&self->turn, &deadline);
    PyEval_RestoreThread(thread);
    if (!error) return true;
    if (error == EDEADLK) return REFUSE("this thread is already in a collective on the communicator");
    if (PyErr_CheckSignals() < 0) {
      // As if the collective itself had been interrupted: the peers would pair it with this rank's next.
      cot_comm_abort(self->handle);
      return false;
    }
  }
}

bool comm_pin(Comm *self, bool collective) {
  if (!check_open(self) || (collective && !outcome_check_not_finishing(self->outcome))) return false;
  self->users++;
  if (!collective || pthread_mutex_trylock(&self->turn) == 0) return true;
  bool has_turn = wait_for_turn(self);
  if (has_turn && check_open(self)) return true;
  comm_unpin(self, has_turn);
  return false;
}

void comm_unpin(Comm *self, bool collective) {
  if (collective) pthread_mutex_unlock(&self->turn);
  self->users--;
  if (self->closed) destroy_if_unused(self);
}

static PyObject *comm_abort(Comm *self, PyObject *Py_UNUSED(nothing)) {
  self->outcome->known = true;
  cot_comm_abort(self->handle);
  return Py_NewRef(Py_None);
}

PyObject *comm_close(Comm *self, PyObject *Py_UNUSED(ignored)) {
  self->closed = true;
  if (self->users) {
    cot_comm_abort(self->handle);
    cot_cancel_trigger(self->regrouping);
  }
  destroy_if_unused(self);
  return Py_NewRef(Py_None);
}

static PyObject *comm_status(Comm *self, PyObject *Py_UNUSED(nothing)) {
  if (!check_open(self)) return NULL;
  cot_status status = cot_comm_status(self->handle);
  if (status == COT_OK) return Py_NewRef(Py_None);
  self->outcome->known = true;
  return PyObject_CallFunction(errors_class(status), "N", PyUnicode_FromFormat("%s", cot_last_error()));
}

static PyObject *comm_failure(Comm *self, PyObject *Py_UNUSED(nothing)) {
  PyObject *error = comm_status(self, NULL);
  if (!error || error == Py_None) return error;
  cot_failure record = {.struct_size = sizeof record};
  (void)cot_comm_failure(self->handle, &record);
  PyObject *make = import_from("coterie._records", "failure");
  PyObject *failure = make ? PyObject_CallFunction(make, "OiiiK", error, record.cause, record.rank,
                                                   record.other_rank, (unsigned long long)record.call)
                           : NULL;
  Py_XDECREF(make);
  Py_DECREF(error);
  return failure;
}

static PyObject *comm_timeout(Comm *self, void *Py_UNUSED(closure)) {
  return check_open(self) ? PyFloat_FromDouble(cot_comm_timeout(self->handle)) : NULL;
}

static int comm_set_timeout(Comm *self, PyObject *given, void *Py_UNUSED(closure)) {
  double seconds;
  bool set = read_timeout(given ? given : Py_None, &seconds) && check_open(self) &&
             check_status(cot_comm_set_timeout(self->handle, seconds));
  return set ? 0 : -1;
}

static PyObject *comm_set_next_timeout(Comm *self, PyObject *given) {
  double seconds;
  if (!read_timeout(given, &seconds) || !comm_pin(self, true)) return NULL;
  bool set = check_status(cot_comm_set_next_timeout(self->handle, seconds));
  comm_unpin(self, true);
  return set ? Py_NewRef(Py_None) : NULL;
}

static PyObject *comm_parent_rank(Comm *self, PyObject *given) {
  int rank;
  if (!read_int(given, "rank", &rank) || !check_open(self)) return NULL;
  return PyLong_FromLong(cot_comm_parent_rank(self->handle, rank));
}

static PyObject *comm_capsule(Comm *self, PyObject *Py_UNUSED(nothing)) {
  return check_open(self) ? PyCapsule_New(self->handle, "cot_comm", NULL) : NULL;
}

static PyObject *comm_rank(Comm *self, void *Py_UNUSED(closure)) { return PyLong_FromLong(self->rank); }

static PyObject *comm_size(Comm *self, void *Py_UNUSED(closure)) { return PyLong_FromLong(self->size); }

static PyObject *comm_backend(Comm *self, void *Py_UNUSED(closure)) {
  return PyUnicode_FromString(self->backend);
}

static PyObject *comm_device(Comm *self, void *Py_UNUSED(closure)) { return device_name(self->place); }

static PyObject *comm_defers_signals(Comm *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(self->defers_signals);
}

static int comm_set_defers_signals(Comm *self, PyObject *given, void *Py_UNUSED(closure)) {
  int truth = given ? PyObject_IsTrue(given) : 0;
  if (truth >= 0) self->defers_signals = truth;
  return truth < 0 ? -1 : 0;
}

static PyObject *comm_closed(Comm *self, void *Py_UNUSED(closure)) { return PyBool_FromLong(self->closed); }

static PyObject *comm_repr(Comm *self) {
  return PyUnicode_FromFormat("<coterie.Comm rank %d of %d, %s>", self->rank, self->size,
                              self->closed ? "closed" : self->backend);
}

static PyMethodDef own_methods[] = {
    {"parent_rank", (PyCFunction)comm_parent_rank, METH_O,
     "What `rank` is called in the communicator that this one was made from, or NO_RANK."},
    {"status", (PyCFunction)comm_status, METH_NOARGS,
     "The failure that has stuck to the communicator, or None."},
    {"failure", (PyCFunction)comm_failure, METH_NOARGS,
     "The same with its cause and ranks, as a Failure; or None."},
    {"set_next_timeout", (PyCFunction)comm_set_next_timeout, METH_O,
     "Gives the next collective a timeout of its own."},
    {"abort", (PyCFunction)comm_abort, METH_NOARGS,
     "Fails the communicator on every rank, with CancelledError."},
    {"close", (PyCFunction)comm_close, METH_NOARGS, "Leaves the group, and cancels what is still under way."},
    {"capsule", (PyCFunction)comm_capsule, METH_NOARGS,
     "The cot_comm pointer, for C code, in a capsule named \"cot_comm\". It is valid until this is closed."},
    {"__enter__", return_self, METH_NOARGS, NULL},
    {0}};

// Copies the tables end to end, unless `out` is NULL, and returns their length.
static size_t join_methods(PyMethodDef *out) {
  const PyMethodDef *tables[] = {own_methods,           set_up_methods,   collective_methods,
                                 ragged_gather_methods, transfer_methods, one_sided_methods,
                                 object_methods,        exit_methods};
  size_t count = 0;
  for (size_t i = 0; i < LENGTH_OF(tables); i++) {
    for (const PyMethodDef *method = tables[i]; method->ml_name; method++, count++) {
      if (out) out[count] = *method;
    }
  }
  return count;
}

bool comm_init(PyObject *module) {
  static PyGetSetDef properties[] = {
      {.name = "rank", .get = (getter)comm_rank},
      {.name = "size", .get = (getter)comm_size},
      {.name = "backend", .get = (getter)comm_backend},
      {.name = "device", .get = (getter)comm_device},
      {.name = "timeout", .get = (getter)comm_timeout, .set = (setter)comm_set_timeout},
      {.name = "defers_signals", .get = (getter)comm_defers_signals, .set = (setter)comm_set_defers_signals},
      {.name = "closed", .get = (getter)comm_closed},
      {0}};
  PyMethodDef *methods = PyMem_Calloc(join_methods(NULL) + 1, sizeof *methods);  // lasts as long as the type
  if (!methods) return PyErr_NoMemory();
  join_methods(methods);
  PyType_Slot slots[] = {{Py_tp_doc, "One rank's handle on a group. Making one waits for all the ranks."},
                         {Py_tp_new, comm_new},
                         {Py_tp_dealloc, comm_dealloc},
                         {Py_tp_repr, comm_repr},
                         {Py_tp_methods, methods},
                         {Py_tp_getset, properties},
                         {0}};
  return add_type(module, &(PyType_Spec){"coterie.Comm", sizeof(Comm), 0, FINAL_TYPE, slots}, &comm_type);
}

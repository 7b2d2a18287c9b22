#include "courier.h"

#include <pthread.h>
#include <signal.h>

#include "blocking.h"
#include "errors.h"

enum {
  // Waking for each release would cost more than a small collective, and callers usually get there first.
  RELEASE_DELAY_MILLISECONDS = 20,
  EXIT_GRACE_MILLISECONDS = 2000,
};

typedef struct errand {
  struct errand *next;
  PyObject *subject;
  PyObject *callback;  // or else
  void (*release)(PyObject *);
} errand;

typedef struct {
  errand *first;
  errand *last;
} queue;

// Whoever holds the lock does not wait for the GIL.
static struct courier {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  queue callbacks;
  queue releases;
  bool started;
  bool dormant;    // it needs waking even for a release
  bool in_python;  // it has the GIL, or is about to ask for it
  bool stopped;    // the interpreter is exiting
} courier = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

// Runs on any thread, without the GIL.
static void errand_due(void *context, cot_status Py_UNUSED(status), const char *Py_UNUSED(message)) {
  errand *due = context;
  pthread_mutex_lock(&courier.lock);
  queue *line = due->callback ? &courier.callbacks : &courier.releases;
  *(line->first ? &line->last->next : &line->first) = due;
  line->last = due;
  bool wake = due->callback || courier.dormant;
  courier.dormant = false;
  pthread_mutex_unlock(&courier.lock);
  if (wake) pthread_cond_broadcast(&courier.changed);
}

static bool run_next(queue *line) {
  pthread_mutex_lock(&courier.lock);
  errand *next = line->first;
  if (next) line->first = next->next;
  pthread_mutex_unlock(&courier.lock);
  if (!next) return false;
  if (next->callback) {
    PyObject *result = PyObject_CallFunctionObjArgs(next->callback, next->subject, NULL);
    if (!result) PyErr_WriteUnraisable(next->callback);
    Py_XDECREF(result);
    Py_DECREF(next->callback);
  } else {
    next->release(next->subject);
  }
  Py_DECREF(next->subject);
  free(next);
  return true;
}

void courier_release_finished(void) {
  while (run_next(&courier.releases)) continue;
}

// Returns false once the interpreter is exiting.
static bool await_errands(void) {
  pthread_mutex_lock(&courier.lock);
  courier.in_python = false;
  pthread_cond_broadcast(&courier.changed);
  while (!courier.stopped && !courier.callbacks.first) {
    struct timespec later = blocking_deadline(RELEASE_DELAY_MILLISECONDS);
    pthread_cond_timedwait(&courier.changed, &courier.lock, &later);
    if (courier.releases.first || courier.callbacks.first) break;
    courier.dormant = true;
    while (courier.dormant && !courier.stopped) pthread_cond_wait(&courier.changed, &courier.lock);
  }
  bool proceed = courier.in_python = !courier.stopped;
  pthread_mutex_unlock(&courier.lock);
  return proceed;
}

static void *run_courier(void *Py_UNUSED(nothing)) {
  PyThreadState *thread = NULL;
  while (await_errands()) {
    if (thread) {
      PyEval_RestoreThread(thread);
    } else {
      PyGILState_Ensure();
    }
    do courier_release_finished();
    while (run_next(&courier.callbacks));
    thread = PyEval_SaveThread();
  }
  return NULL;
}

static bool start_courier(void) {
  if (courier.started) return true;
  // Signals sent to the process should interrupt the main thread's system calls.
  sigset_t blocked;
  sigset_t callers;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &callers);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run_courier, NULL);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  if (error) {
    PyErr_Format(errors_class(COT_SYSTEM_ERROR), "cannot start the thread for callbacks: %s",
                 strerror(error));
    return false;
  }
  pthread_setname_np(thread, "coterie-python");
  pthread_detach(thread);
  return courier.started = true;
}

static bool send_errand(cot_event *event, errand wanted) {
  if (!start_courier()) return false;
  errand *kept = malloc(sizeof *kept);
  if (!kept) return PyErr_NoMemory();
  *kept = wanted;
  if (!check_status(cot_event_on_done(event, errand_due, kept))) {
    free(kept);
    return false;
  }
  // It may be due already, but nobody can run it while we have the GIL.
  Py_INCREF(wanted.subject);
  Py_XINCREF(wanted.callback);
  return true;
}

bool courier_release_after(cot_event *event, void (*release)(PyObject *), PyObject *subject) {
  return send_errand(event, (errand){.subject = subject, .release = release});
}

bool courier_call_after(cot_event *event, PyObject *callback, PyObject *subject) {
  if (!courier.stopped) return send_errand(event, (errand){.subject = subject, .callback = callback});
  PyErr_SetString(errors_class(COT_CANCELLED), "callbacks no longer run, since the interpreter is exiting");
  return false;
}

// A thread that asks for the GIL after this point is ended wherever it stands.
static PyObject *stop_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  struct timespec deadline = blocking_deadline(EXIT_GRACE_MILLISECONDS);
  PyThreadState *thread = PyEval_SaveThread();
  pthread_mutex_lock(&courier.lock);
  while (courier.in_python || courier.callbacks.first) {
    if (pthread_cond_timedwait(&courier.changed, &courier.lock, &deadline) != 0) break;
  }
  courier.stopped = true;
  pthread_cond_broadcast(&courier.changed);
  pthread_mutex_unlock(&courier.lock);
  PyEval_RestoreThread(thread);
  courier_release_finished();
  return Py_NewRef(Py_None);
}

// The parent's errands are the parent's to run.
static void reset_in_child(void) {
  courier = (struct courier){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
}

bool courier_init(void) {
  static PyMethodDef stop = {"stop_callbacks", stop_at_exit, METH_NOARGS, NULL};
  if (pthread_atfork(NULL, NULL, reset_in_child) != 0) return PyErr_NoMemory();
  PyObject *at_exit = import_from("atexit", "register");
  PyObject *result = at_exit ? PyObject_CallFunction(at_exit, "N", PyCFunction_New(&stop, NULL)) : NULL;
  Py_XDECREF(at_exit);
  Py_XDECREF(result);
  return result;
}

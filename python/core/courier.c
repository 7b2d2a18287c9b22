#include "courier.h"

#include <pthread.h>
#include <signal.h>
#include <sys/queue.h>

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

  // For callbacks, which are numbered from 1 as they start.
  cot_event *event;
  uint64_t author;  // the callback that added it, or 0
  uint64_t number;
  bool owed;  // the exit waits for it
  LIST_ENTRY(errand) among_unfinished, among_running;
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
  LIST_HEAD(, errand) running;  // newest first
  int owed;
  int in_python;  // threads that have the GIL, or are about to ask for it
  bool dormant;   // they need waking even for a release
  bool stopped;   // the interpreter is exiting

  // The GIL guards these.
  LIST_HEAD(, errand) unfinished;
  uint64_t callbacks_started;
  int running_count;
  int threads;
} courier = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static _Thread_local uint64_t current_callback;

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

// Takes out the errand after `before`, or the first if that is NULL.
static errand *take(queue *line, errand *before) {
  errand **link = before ? &before->next : &line->first;
  errand *taken = *link;
  if (taken) *link = taken->next;
  if (taken == line->last) line->last = before;
  return taken;
}

void courier_release_finished(void) {
  for (;;) {
    pthread_mutex_lock(&courier.lock);
    errand *next = take(&courier.releases, NULL);
    pthread_mutex_unlock(&courier.lock);
    if (!next) return;
    next->release(next->subject);
    Py_DECREF(next->subject);
    free(next);
  }
}

// While a callback runs, only those that stem from it may start, since it may be waiting for them. So any
// callback with a later number stems from it.
static bool find_startable(errand **before) {
  uint64_t newest = LIST_EMPTY(&courier.running) ? 0 : LIST_FIRST(&courier.running)->number;
  *before = NULL;
  for (errand *due = courier.callbacks.first; due; *before = due, due = due->next) {
    if (due->author >= newest) return true;
  }
  return false;
}

static bool any_startable(void) { return find_startable(&(errand *){NULL}); }

static errand *begin_callback(void) {
  pthread_mutex_lock(&courier.lock);
  errand *before;
  errand *next = find_startable(&before) ? take(&courier.callbacks, before) : NULL;
  if (next) {
    current_callback = next->number = ++courier.callbacks_started;
    LIST_INSERT_HEAD(&courier.running, next, among_running);
    courier.running_count++;
  }
  pthread_mutex_unlock(&courier.lock);
  return next;
}

static void end_callback(errand *over) {
  pthread_mutex_lock(&courier.lock);
  current_callback = 0;
  LIST_REMOVE(over, among_running);
  LIST_REMOVE(over, among_unfinished);
  courier.running_count--;
  courier.owed -= over->owed;
  pthread_mutex_unlock(&courier.lock);
  Py_DECREF(over->callback);
  Py_DECREF(over->subject);
  free(over);
}

static bool run_next_callback(void) {
  errand *next = begin_callback();
  if (!next) return false;
  PyObject *result = PyObject_CallFunctionObjArgs(next->callback, next->subject, NULL);
  if (!result) PyErr_WriteUnraisable(next->callback);
  Py_XDECREF(result);
  end_callback(next);
  return true;
}

// Returns false once the interpreter is exiting.
static bool await_errands(bool was_in_python) {
  pthread_mutex_lock(&courier.lock);
  courier.in_python -= was_in_python;
  pthread_cond_broadcast(&courier.changed);
  while (!courier.stopped && !any_startable()) {
    struct timespec later = blocking_deadline(RELEASE_DELAY_MILLISECONDS);
    pthread_cond_timedwait(&courier.changed, &courier.lock, &later);
    if (courier.releases.first || any_startable()) break;
    courier.dormant = true;
    while (courier.dormant && !courier.stopped) pthread_cond_wait(&courier.changed, &courier.lock);
  }
  bool proceed = !courier.stopped;
  courier.in_python += proceed;
  pthread_mutex_unlock(&courier.lock);
  return proceed;
}

static void *run_courier(void *Py_UNUSED(nothing)) {
  PyThreadState *thread = NULL;
  while (await_errands(thread != NULL)) {
    if (thread) {
      PyEval_RestoreThread(thread);
    } else {
      PyGILState_Ensure();
    }
    do courier_release_finished();
    while (run_next_callback());
    thread = PyEval_SaveThread();
  }
  return NULL;
}

// What a callback adds needs a thread that is not in a callback.
static bool provide_thread(void) {
  if (courier.threads > (current_callback ? courier.running_count : 0)) return true;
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
  courier.threads++;
  return true;
}

static bool send_errand(cot_event *event, errand wanted) {
  if (!provide_thread()) return false;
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
  if (wanted.callback) LIST_INSERT_HEAD(&courier.unfinished, kept, among_unfinished);
  return true;
}

bool courier_release_after(cot_event *event, void (*release)(PyObject *), PyObject *subject) {
  return send_errand(event, (errand){.subject = subject, .release = release});
}

bool courier_call_after(cot_event *event, PyObject *callback, PyObject *subject) {
  errand wanted = {.subject = subject, .callback = callback, .event = event, .author = current_callback};
  if (!courier.stopped) return send_errand(event, wanted);
  PyErr_SetString(errors_class(COT_CANCELLED), "callbacks no longer run, since the interpreter is exiting");
  return false;
}

// Waiters see that an event is done before errand_due does, so the queue may lack some callbacks that are
// due.
static void mark_owed(void) {
  for (errand *it = LIST_FIRST(&courier.unfinished); it; it = LIST_NEXT(it, among_unfinished)) {
    it->owed = cot_event_done(it->event);
    pthread_mutex_lock(&courier.lock);
    courier.owed += it->owed;
    pthread_mutex_unlock(&courier.lock);
  }
}

// A thread that asks for the GIL after this point is ended wherever it stands.
static PyObject *stop_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  struct timespec deadline = blocking_deadline(EXIT_GRACE_MILLISECONDS);
  mark_owed();
  PyThreadState *thread = PyEval_SaveThread();
  pthread_mutex_lock(&courier.lock);
  while (courier.in_python > 0 || courier.owed > 0 || courier.callbacks.first) {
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
  current_callback = 0;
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

// coterie.Comm: its life, and how threads share it. The GIL guards its fields.
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "devices.h"
#include "outcome.h"

typedef struct {
  PyObject ob_base;
  cot_comm *handle;
  int rank;
  int size;
  const char *backend;
  named_device place;
  bool closed;
  bool defers_signals;
  size_t users;            // calls in progress; if it is closed meanwhile, the last one destroys the handle
  pthread_mutex_t turn;    // held during a collective
  cot_cancel *regrouping;  // the token of a split or shrink in progress
  cot_stream *legacy;      // CUDA's default stream, on a GPU
  work_outcome *outcome;
  TAILQ_HEAD(, Event) pending;    // borrowed, as is the next
  struct Event *last_collective;  // of those, or NULL
} Comm;

bool comm_init(PyObject *module);

// Takes over `handle`, after a failure too.
PyObject *comm_adopt(cot_comm *handle, named_device place);

// The method `close`.
PyObject *comm_close(Comm *self, PyObject *ignored);

// Keeps the handle valid until comm_unpin, unless the communicator is closed. A collective also waits for
// those of other threads.
bool comm_pin(Comm *self, bool collective);
void comm_unpin(Comm *self, bool collective);

// For a pinned communicator whose call has raised, or has dealt with its failure.
static inline void comm_note_known_failure(Comm *self) {
  if (cot_comm_status(self->handle) != COT_OK) self->outcome->known = true;
}

// The methods that other files define. Each table ends with a NULL name.
extern PyMethodDef set_up_methods[], collective_methods[], ragged_gather_methods[], transfer_methods[],
    one_sided_methods[], object_methods[], exit_methods[];
PyObject *comm_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords);

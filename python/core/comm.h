// coterie.Comm: its life, and how threads share it. The GIL guards its fields.
#pragma once

#include <pthread.h>

#include "devices.h"

typedef struct {
  PyObject ob_base;
  cot_comm *handle;
  int rank;
  int size;
  const char *backend;
  device place;
  bool closed;
  size_t users;            // calls in progress; if it is closed meanwhile, the last one destroys the handle
  pthread_mutex_t turn;    // held during a collective
  cot_cancel *regrouping;  // the token of a split or shrink in progress
  cot_stream *legacy;      // CUDA's default stream, on a GPU
} Comm;

bool comm_init(PyObject *module);

// Takes over `handle`, after a failure too.
PyObject *comm_adopt(cot_comm *handle, device place);

// Keeps the handle valid until comm_unpin, unless the communicator is closed. A collective also waits for
// those of other threads.
bool comm_pin(Comm *self, bool collective);
void comm_unpin(Comm *self, bool collective);

// The methods that other files define. Each table ends with a NULL name.
extern PyMethodDef set_up_methods[], collective_methods[], transfer_methods[], one_sided_methods[];
PyObject *comm_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords);

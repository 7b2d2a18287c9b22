#include "call.h"

#include "blocking.h"
#include "courier.h"
#include "errors.h"

bool call_begin(call *self, Comm *comm, call_kind kind, PyObject *stream, size_t most_operands) {
  self->comm = comm;
  self->kind = kind;
  self->stream = NULL;
  self->event = NULL;
  self->operand_count = 0;
  if (stream == Py_None && kind != CALL_STARTED) return true;
  if (stream != Py_None) {
    if (Py_TYPE(stream) != stream_type) return REFUSE_TYPE("stream", "a coterie.Stream", stream);
    if (!stream_pin((Stream *)stream)) return false;
    self->stream = (Stream *)stream;
  }
  courier_release_finished();
  return (self->event = event_new(most_operands));
}

static operand *operands_of(call *self) { return self->event ? self->event->operands : self->own; }

static bool on_callers_gpu_stream(const call *self) { return self->stream && self->stream->wrapped; }

operand *call_read(call *self, PyObject *array, const char *name, bool writes) {
  view_request request = {name, writes, self->comm->place.ordinal,
                          self->stream ? self->stream->native : NULL};
  operand *next = &operands_of(self)[self->operand_count];
  if (!view_read(array, &request, &next->held)) return NULL;
  next->receives = false;
  self->operand_count++;
  if (self->event) self->event->operand_count++;
  return next;
}

// Producers can make only a CUDA stream wait for an array. If the call has none that they could be given,
// they got the default stream, and the call follows that.
static bool follow_producers(call *self) {
  bool awaited = false;
  for (size_t i = 0; i < self->operand_count; i++) awaited |= operands_of(self)[i].held.awaits_gpu;
  if (!awaited || on_callers_gpu_stream(self)) return true;
  cot_event *produced = NULL;
  bool done;
  bool follows =
      check_status(cot_stream_record(self->comm->legacy, &produced)) &&
      (self->stream ? check_status(cot_stream_wait_event(self->stream->handle, produced))
                    : blocking_await(produced, INFINITY, &done) && check_status(cot_event_wait(produced)));
  cot_event_release(produced);
  if (!follows) cot_comm_abort(self->comm->handle);
  return follows;
}

static bool run_pinned(call *self, call_body *body, const void *context) {
  cot_comm *comm = self->comm->handle;
  cot_stream *stream = self->stream ? self->stream->handle : NULL;
  bool on_gpu = self->comm->place.ordinal != HOST;
  if (on_gpu && !follow_producers(self)) return false;

  // To give up the GIL for a call that cannot wait would only risk waiting to get it back.
  bool may_wait = !self->event || on_gpu || on_callers_gpu_stream(self);
  blocking stretch = {.comm = comm};
  if (may_wait) blocking_begin(&stretch);
  cot_status status = body(comm, context, stream);
  bool under_way = status == COT_OK && self->event;
  if (under_way && self->kind != CALL_STARTED) status = cot_stream_record(stream, &self->event->handle);
  bool succeeded = may_wait ? blocking_end(&stretch, status) : check_status(status);
  return (!under_way || event_hold_until_done(self->event, (PyObject *)self->comm)) && succeeded;
}

bool call_run(call *self, call_body *body, const void *context) {
  bool collective = self->kind == CALL_COLLECTIVE;
  if (!comm_pin(self->comm, collective)) return false;
  bool succeeded = run_pinned(self, body, context);
  comm_unpin(self->comm, collective);
  return succeeded;
}

PyObject *call_end(call *self, bool succeeded) {
  if (self->stream) stream_unpin(self->stream);
  if (succeeded && self->kind == CALL_STARTED) return (PyObject *)self->event;
  if (self->event) {
    Py_DECREF((PyObject *)self->event);
  } else {
    for (size_t i = 0; i < self->operand_count; i++) view_release(&self->own[i].held);
  }
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

bool check_dtypes(const elements *src, const elements *dst) {
  return src->dtype == dst->dtype ||
         REFUSE("src is %s, but dst is %s", cot_dtype_name(src->dtype), cot_dtype_name(dst->dtype));
}

bool check_blocks(const char *larger_name, const elements *larger, const char *smaller_name,
                  const elements *smaller, int blocks) {
  size_t needed;
  if (!__builtin_mul_overflow(smaller->count, blocks, &needed) && larger->count == needed) return true;
  if (blocks == 1)
    return REFUSE("%s has %zu elements, but %s has %zu", larger_name, larger->count, smaller_name, needed);
  return REFUSE("%s has %zu elements, but needs %zu: the %zu of %s for each of %d ranks", larger_name,
                larger->count, needed, smaller->count, smaller_name, blocks);
}

void call_count_refusal(Comm *comm, call_body *body, const void *context) {
  PyObject *type;
  PyObject *value;
  PyObject *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  if (comm_pin(comm, true)) {
    (void)body(comm->handle, context, NULL);
    comm_unpin(comm, true);
  } else if (!PyErr_ExceptionMatches(errors_class(COT_INVALID_ARGUMENT))) {
    // A signal handler has raised and the communicator is aborted, which matters more than the refusal.
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return;
  }
  PyErr_Restore(type, value, traceback);
}

// Sends and receives.
#include "arguments.h"
#include "call.h"

// `values` are the array, the peer and the tag.
static bool read_transfer(method_call *self, cot_direction direction, PyObject *const *values,
                          cot_transfer *out) {
  bool receives = direction == COT_RECV;
  *out = (cot_transfer){.struct_size = sizeof *out, .direction = direction, .peer = COT_ANY_RANK};
  if (!(receives ? read_optional_int(values[1], "source", &out->peer)
                 : read_int(values[1], "target", &out->peer)))
    return false;
  if (!read_optional_int(values[2], "tag", &out->tag)) return false;
  call_operand *array = call_read(self, values[0], receives ? "dst" : "src", receives);
  if (!array) return false;
  const elements *items = &array->held.items;
  out->dtype = items->dtype;
  out->count = items->count;
  if (receives) {
    array->receives = true;
    out->dst = items->data;
    out->sender = &array->sender;
    array->received = out->peer == COT_NO_RANK ? 0 : items->count;
  } else {
    out->src = items->data;
  }
  return true;
}

typedef struct {
  cot_transfer *list;
  size_t count;
  cot_event **event;  // NULL to block
  size_t *received;   // of a lone receive that takes fewer elements too; or NULL
} transfer_list;

static cot_status invoke_one(cot_comm *comm, const void *context, cot_stream *stream) {
  const transfer_list *all = context;
  const cot_transfer *it = all->list;
  if (it->direction == COT_SEND)
    return cot_send(comm, it->src, it->count, it->dtype, it->peer, it->tag, stream, all->event);
  if (all->received) {
    return cot_recv_up_to(comm, it->dst, it->count, it->dtype, it->peer, it->tag, it->sender, all->received,
                          stream, all->event);
  }
  return cot_recv(comm, it->dst, it->count, it->dtype, it->peer, it->tag, it->sender, stream, all->event);
}

static PyObject *make_envelope(int sender, cot_dtype dtype, size_t count) {
  PyObject *make = import_from("coterie._records", "envelope");
  PyObject *envelope = make ? PyObject_CallFunction(make, "iin", sender, dtype, (Py_ssize_t)count) : NULL;
  Py_XDECREF(make);
  return envelope;
}

typedef struct {
  parameters wanted;
  cot_direction direction;
  call_kind kind;
  bool up_to;
} transfer_method;

static PyObject *run_one(const transfer_method *method, Comm *comm, FASTCALL_PARAMETERS) {
  PyObject *values[MOST_PARAMETERS];
  if (!arguments_parse(&method->wanted, FASTCALL_ARGUMENTS, values)) return NULL;
  method_call self;
  cot_transfer it;
  transfer_list one = {.list = &it, .count = 1};
  bool read = call_begin(&self, comm, method->kind, values[3], 1) &&
              read_transfer(&self, method->direction, values, &it);
  if (read && self.event) one.event = &self.event->handle;
  if (read && method->up_to) one.received = &call_operands(&self)->received;
  bool succeeded = read && call_run(&self, invoke_one, &one);
  PyObject *result = call_end(&self, succeeded);
  if (!succeeded || method->kind == CALL_STARTED || method->direction == COT_SEND) return result;
  Py_DECREF(result);
  return one.received ? make_envelope(*it.sender, it.dtype, *one.received) : PyLong_FromLong(*it.sender);
}

static const transfer_method SEND = {
    {"send", 2, 3, {"src", "target", "tag"}}, COT_SEND, CALL_TRANSFER, false};
static const transfer_method RECV = {
    {"recv", 1, 3, {"dst", "source", "tag"}}, COT_RECV, CALL_TRANSFER, false};
static const transfer_method RECV_UP_TO = {
    {"recv_up_to", 1, 3, {"dst", "source", "tag"}}, COT_RECV, CALL_TRANSFER, true};
static const transfer_method ISEND = {
    {"isend", 2, 3, {"src", "target", "tag", "stream"}}, COT_SEND, CALL_STARTED, false};
static const transfer_method IRECV = {
    {"irecv", 1, 3, {"dst", "source", "tag", "stream"}}, COT_RECV, CALL_STARTED, false};
static const transfer_method IRECV_UP_TO = {
    {"irecv_up_to", 1, 3, {"dst", "source", "tag", "stream"}}, COT_RECV, CALL_STARTED, true};

DEFINE_METHOD(comm_send, run_one, &SEND)
DEFINE_METHOD(comm_recv, run_one, &RECV)
DEFINE_METHOD(comm_recv_up_to, run_one, &RECV_UP_TO)
DEFINE_METHOD(comm_isend, run_one, &ISEND)
DEFINE_METHOD(comm_irecv, run_one, &IRECV)
DEFINE_METHOD(comm_irecv_up_to, run_one, &IRECV_UP_TO)

typedef struct {
  bool blocks;
  int source, tag;
  cot_envelope *found;
} probe_arguments;

static cot_status invoke_probe(cot_comm *comm, const void *context, cot_stream *Py_UNUSED(stream)) {
  const probe_arguments *it = context;
  return (it->blocks ? cot_probe : cot_try_probe)(comm, it->source, it->tag, it->found);
}

static PyObject *run_probe(bool blocks, Comm *comm, FASTCALL_PARAMETERS) {
  const parameters wanted = {blocks ? "probe" : "try_probe", 0, 2, {"source", "tag"}};
  PyObject *values[MOST_PARAMETERS];
  cot_envelope found = {.struct_size = sizeof found};
  probe_arguments it = {.blocks = blocks, .source = COT_ANY_RANK, .found = &found};
  if (!arguments_parse(&wanted, FASTCALL_ARGUMENTS, values) ||
      !read_optional_int(values[0], "source", &it.source) || !read_optional_int(values[1], "tag", &it.tag))
    return NULL;
  method_call self;
  bool succeeded = call_begin(&self, comm, CALL_TRANSFER, Py_None, 0) && call_run(&self, invoke_probe, &it);
  PyObject *result = call_end(&self, succeeded);
  if (!succeeded || (!blocks && found.sender == COT_NO_RANK)) return result;
  Py_DECREF(result);
  return make_envelope(found.sender, found.dtype, found.count);
}

DEFINE_METHOD(comm_probe, run_probe, true)
DEFINE_METHOD(comm_try_probe, run_probe, false)

static bool read_entry(method_call *self, PyObject *entry, cot_transfer *out) {
  if (!PyTuple_Check(entry) || PyTuple_Size(entry) != 4) {
    PyErr_SetString(PyExc_TypeError,
                    "each transfer must be a tuple of a direction, an array, a peer and a tag");
    return false;
  }
  PyObject *values[] = {PyTuple_GetItem(entry, 1), PyTuple_GetItem(entry, 2), PyTuple_GetItem(entry, 3)};
  int direction;
  return read_enum(PyTuple_GetItem(entry, 0), "a direction", "a coterie.Direction", &direction) &&
         read_transfer(self, direction, values, out);
}

static cot_status invoke_batch(cot_comm *comm, const void *context, cot_stream *stream) {
  const transfer_list *all = context;
  return cot_transfer_batch(comm, all->list, all->count, stream, all->event);
}

static PyObject *comm_transfer_batch(Comm *comm, FASTCALL_PARAMETERS) {
  static const parameters wanted = {"transfer_batch", 1, 1, {"transfers", "stream"}};
  PyObject *values[MOST_PARAMETERS];
  if (!arguments_parse(&wanted, FASTCALL_ARGUMENTS, values)) return NULL;
  PyObject *entries = read_items(values[0], "transfers");
  if (!entries) return NULL;
  transfer_list all = {.count = (size_t)PyTuple_Size(entries)};
  all.list = PyMem_Calloc(all.count, sizeof *all.list);
  if (!all.list) {
    Py_DECREF(entries);
    return PyErr_NoMemory();
  }
  method_call self;
  bool read = call_begin(&self, comm, CALL_STARTED, values[1], all.count);
  for (size_t i = 0; read && i < all.count; i++)
    read = read_entry(&self, PyTuple_GetItem(entries, (Py_ssize_t)i), &all.list[i]);
  if (read) all.event = &self.event->handle;
  bool succeeded = read && call_run(&self, invoke_batch, &all);
  PyMem_Free(all.list);
  Py_DECREF(entries);
  return call_end(&self, succeeded);
}

PyMethodDef transfer_methods[] = {
    FASTCALL_METHOD("send", comm_send, "Sends `src` to `target`, and returns when `src` is free again."),
    FASTCALL_METHOD("recv", comm_recv,
                    "Fills `dst` from `source`, by default any rank, and returns the sender."),
    FASTCALL_METHOD("recv_up_to", comm_recv_up_to,
                    "As recv, of a message that may be shorter than `dst`. Returns its Envelope."),
    FASTCALL_METHOD("irecv_up_to", comm_irecv_up_to, "Starts such a receive, and returns its event."),
    FASTCALL_METHOD("probe", comm_probe,
                    "Waits for a message, and returns its Envelope without receiving it."),
    FASTCALL_METHOD("try_probe", comm_try_probe,
                    "As probe, but returns None at once if there is no message."),
    FASTCALL_METHOD("isend", comm_isend, "Starts a send, and returns its event."),
    FASTCALL_METHOD("irecv", comm_irecv, "Starts a receive, and returns its event."),
    FASTCALL_METHOD(
        "transfer_batch", comm_transfer_batch,
        "Starts each (direction, array, peer, tag), or none of them, and returns their one event."),
    {0}};

// The public sends and receives: each becomes a batch, which is checked and then started now or on a stream.
#include "comm/transfers.h"

#include <math.h>

#include "backends/gpu/messages.h"
#include "base/clock.h"
#include "base/options.h"
#include "comm/check.h"
#include "comm/ordering.h"
#include "device/stream.h"
#include "p2p/p2p.h"

// A batch that lives in its event's storage.
typedef struct {
  cot_comm *comm;  // holds a reference
  transfer_batch batch;
  transfer transfers[];
} event_batch;

ALWAYS_INLINE cot_status check_transfer(const cot_comm *comm, const cot_transfer *given, transfer *out) {
  bool sends = given->direction == COT_SEND;
  if (UNLIKELY(!sends && given->direction != COT_RECV))
    return FAIL(COT_INVALID_ARGUMENT, "direction %d is not a cot_direction", (int)given->direction);
  TRY(check_dtype(given->dtype));
  if (given->peer != COT_NO_RANK && (sends || given->peer != COT_ANY_RANK))
    TRY(check_rank(comm, sends ? "target" : "source", given->peer));
  if (UNLIKELY(given->tag < 0)) return FAIL(COT_INVALID_ARGUMENT, "tag is %d, not 0 or more", given->tag);
  TRY(check_count(given->count, given->dtype, 1, &out->bytes));
  out->buffer = sends ? (char *)given->src : given->dst;
  out->count = given->count;
  out->dtype = given->dtype;
  out->direction = given->direction;
  out->peer = given->peer;
  out->tag = given->tag;
  out->sender = given->sender;
  out->received = NULL;
  out->probes = out->external = false;
  if (UNLIKELY(given->peer == COT_NO_RANK)) return COT_OK;
  return check_buffer(sends ? "src" : "dst", (extent){(uintptr_t)out->buffer, out->bytes}, given->dtype);
}

static void watch(event_batch *held) {
  // On a GPU, the messages that carry the batch look at the flag.
  if (held->comm->gpu) atomic_store(&held->batch.watched, true);
  if (!held->comm->gpu) p2p_watch(held->comm->endpoint->messages, &held->batch);
}

static void lend_thread(cot_event *event, double seconds) {
  event_batch *held = event_storage(event);
  if (held->comm->gpu) watch(held);
  if (!held->comm->gpu) p2p_advance(held->comm->endpoint->messages, &held->batch, seconds);
}

static void note_listener(cot_event *event, bool waits) {
  if (waits) watch(event_storage(event));
}

static void poll_batch(cot_event *event) { lend_thread(event, 0); }

static void release_batch(cot_event *event) { comm_release(((event_batch *)event_storage(event))->comm); }

static const event_driver driver = {
    .poll = poll_batch, .wait = lend_thread, .listen = note_listener, .release = release_batch};

static void start(cot_comm *comm, event_batch *held) {
  if (held->batch.count == 0) {
    event_complete(held->batch.event, COT_OK, "");
  } else {
    // A failure here is the event's, not the call's.
    error_guard guard;
    error_guard_begin(&guard);
    if (comm->gpu) gpu_start(comm->endpoint, &held->batch);
    if (!comm->gpu) p2p_start(comm->endpoint->messages, &held->batch);
    IGNORE(error_guard_end(&guard, COT_OK));
  }
}

// The backend refuses a batch that starts after the communicator has been destroyed, so this need not hold up
// the destroyer, which may be a callback that the start sets off.
static cot_status start_queued(void *arguments, const failure *earlier) {
  event_batch *held = *(event_batch **)arguments;
  cot_status status = ordering_enter(held->comm, earlier, "a send or receive");
  ordering_exit(held->comm);
  if (status == COT_OK) {
    // The event keeps the communicator's structure,
    // which the backend is still using when it completes the event.
    cot_event *event = cot_event_retain(held->batch.event);
    start(held->comm, held);
    cot_event_release(event);
  } else {
    event_complete(held->batch.event, status, cot_last_error());
  }
  return COT_OK;
}

static cot_status read_list(const cot_comm *comm, const cot_transfer *list, transfer_batch *out) {
  const char *at = (const char *)list;
  for (size_t i = 0; i < out->count; i++) {
    enum { FIRST_SIZE = SIZE_THROUGH(cot_transfer, sender) };
    cot_transfer given;
    cot_status status = options_read(at, "cot_transfer", FIRST_SIZE, &given, sizeof given);
    if (status == COT_OK) status = check_transfer(comm, &given, &out->transfers[i]);
    if (status != COT_OK) return FAIL(status, "transfers[%zu]: %s", i, cot_last_error());
    at += given.struct_size ? given.struct_size : FIRST_SIZE;
  }
  return COT_OK;
}

static cot_status create_batch(cot_comm *comm, size_t count, event_batch **out) {
  cot_event *event = NULL;
  TRY(event_create(&driver, sizeof(event_batch) + count * sizeof(transfer), &event));
  event_batch *held = *out = event_storage(event);
  held->comm = comm;
  held->batch = (transfer_batch){.transfers = held->transfers, .count = count, .event = event};
  return COT_OK;
}

static cot_status launch(cot_comm *comm, event_batch *held, cot_stream *stream, cot_event **out) {
  cot_event *event = held->batch.event;
  reference_add(&comm->references);
  cot_status status = stream ? stream_enqueue_beside(stream, start_queued, held) : COT_OK;
  if (status != COT_OK) {
    event_discard(event);
    comm_release(comm);
    return status;
  }
  if (!stream) start(comm, held);
  *out = event;
  return COT_OK;
}

static cot_status check_call(const cot_comm *comm, const cot_stream *stream, cot_event **out) {
  if (out) *out = NULL;
  TRY(comm_check(comm));
  if (UNLIKELY(stream && !out))
    return FAIL(COT_INVALID_ARGUMENT, "out is NULL, but a transfer on a stream needs an event");
  return COT_OK;
}

static COLD void trace_transfer(const transfer *done, int64_t begin) {
  text detail = {0};
  text_append(&detail, "%s[%zu], rank %d, tag %d", cot_dtype_name(done->dtype), done->count, done->peer,
              done->tag);
  trace_span("transfer", done->direction == COT_SEND ? "send" : "recv", detail.chars, begin);
}

ALWAYS_INLINE cot_status submit_one(cot_comm *comm, const cot_transfer *given, size_t *received,
                                    cot_stream *stream, cot_event **out) {
  transfer request;
  TRY(check_call(comm, stream, out));
  TRY(check_transfer(comm, given, &request));
  request.received = received;
  if (out) {
    event_batch *held = NULL;
    TRY(create_batch(comm, 1, &held));
    held->transfers[0] = request;
    return launch(comm, held, stream, out);
  }
  int64_t begin = trace_enabled() ? clock_nanoseconds() : 0;
  cot_status status = UNLIKELY(comm->gpu) ? gpu_transfer(comm->endpoint, &request)
                                          : p2p_transfer(comm->endpoint->messages, &request);
  if (UNLIKELY(begin)) trace_transfer(&request, begin);
  return status;
}

cot_status cot_send(cot_comm *comm, const void *src, size_t count, cot_dtype dtype, int target, int tag,
                    cot_stream *stream, cot_event **out) {
  cot_transfer given = {
      .direction = COT_SEND, .dtype = dtype, .src = src, .count = count, .peer = target, .tag = tag};
  return submit_one(comm, &given, NULL, stream, out);
}

cot_status cot_recv(cot_comm *comm, void *dst, size_t count, cot_dtype dtype, int source, int tag,
                    int *sender, cot_stream *stream, cot_event **out) {
  cot_transfer given = {
      .direction = COT_RECV, .dtype = dtype, .dst = dst, .count = count, .peer = source, .tag = tag};
  given.sender = sender;
  return submit_one(comm, &given, NULL, stream, out);
}

cot_status cot_recv_up_to(cot_comm *comm, void *dst, size_t capacity, cot_dtype dtype, int source, int tag,
                          int *sender, size_t *received, cot_stream *stream, cot_event **out) {
  if (out) *out = NULL;
  if (!received) return FAIL(COT_INVALID_ARGUMENT, "received is NULL");
  cot_transfer given = {
      .direction = COT_RECV, .dtype = dtype, .dst = dst, .count = capacity, .peer = source, .tag = tag};
  given.sender = sender;
  return submit_one(comm, &given, received, stream, out);
}

static cot_status probe(cot_comm *comm, int source, int tag, bool blocks, cot_envelope *out) {
  TRY(comm_check(comm));
  if (!out || out->struct_size < sizeof *out)
    return FAIL(COT_INVALID_ARGUMENT, "out is NULL, or its struct_size is not sizeof(cot_envelope)");
  *out = (cot_envelope){.struct_size = out->struct_size, .sender = COT_NO_RANK, .dtype = COT_U8};
  transfer request;
  TRY(check_transfer(
      comm, &(cot_transfer){.direction = COT_RECV, .dtype = COT_U8, .peer = source, .tag = tag}, &request));
  if (source == COT_NO_RANK) return COT_OK;
  request.probes = true;
  TRY((blocks ? p2p_transfer : p2p_try_probe)((comm->gpu ? comm->endpoint->host : comm->endpoint)->messages,
                                              &request));
  *out = (cot_envelope){out->struct_size, request.peer, request.dtype, request.count};
  return COT_OK;
}

cot_status cot_probe(cot_comm *comm, int source, int tag, cot_envelope *out) {
  return probe(comm, source, tag, true, out);
}

cot_status cot_try_probe(cot_comm *comm, int source, int tag, cot_envelope *out) {
  return probe(comm, source, tag, false, out);
}

static cot_status find_batch(cot_event *event, event_batch **out) {
  TRY(event_check(event, "event"));
  if (event->driver != &driver)
    return FAIL(COT_INVALID_ARGUMENT, "the event is not that of a send or a receive");
  *out = event_storage(event);
  return COT_OK;
}

cot_status cot_transfer_set_timeout(cot_event *event, double seconds) {
  event_batch *held = NULL;
  TRY(find_batch(event, &held));
  if (!(seconds >= 0))
    return FAIL(COT_INVALID_ARGUMENT, "the timeout is %g, not a number of seconds", seconds);
  atomic_store(&held->batch.timeout, seconds);
  return COT_OK;
}

cot_status cot_transfer_watch(cot_event *event) {
  event_batch *held = NULL;
  TRY(find_batch(event, &held));
  watch(held);
  return COT_OK;
}

cot_status cot_transfer_cancel(cot_event *event, bool *cancelled) {
  if (cancelled) *cancelled = false;
  event_batch *held = NULL;
  TRY(find_batch(event, &held));
  if (held->comm->gpu)
    return FAIL(COT_UNSUPPORTED, "the %s backend cannot cancel a receive",
                held->comm->endpoint->backend->name);
  bool withdrawn = p2p_cancel(held->comm->endpoint->messages, &held->batch);
  if (cancelled) *cancelled = withdrawn;
  return COT_OK;
}

cot_status cot_transfer_batch(cot_comm *comm, const cot_transfer *transfers, size_t count, cot_stream *stream,
                              cot_event **out) {
  enum { MOST_TRANSFERS = 1 << 24 };
  TRY(check_call(comm, stream, out));
  if (count && !transfers) return FAIL(COT_INVALID_ARGUMENT, "transfers is NULL");
  if (count > MOST_TRANSFERS)
    return FAIL(COT_INVALID_ARGUMENT, "count is %zu, but a batch has at most %d transfers", count,
                MOST_TRANSFERS);
  event_batch *held = NULL;
  TRY(create_batch(comm, count, &held));
  cot_status status = read_list(comm, transfers, &held->batch);
  if (status != COT_OK) {
    event_discard(held->batch.event);
    return status;
  }
  if (out) return launch(comm, held, stream, out);
  cot_event *event = NULL;
  TRY(launch(comm, held, NULL, &event));
  status = cot_event_wait(event);
  cot_event_release(event);
  return status;
}

cot_status transfers_reserve(cot_comm *comm, cot_event **out) {
  event_batch *held = NULL;
  TRY(create_batch(comm, 1, &held));
  reference_add(&comm->references);
  *out = held->batch.event;
  event_complete(*out, COT_OK, "");
  return COT_OK;
}

// The thread that completed the last transfer may be a few instructions from letting go of the event.
static bell *still_held(void *event) {
  return event_renewable(event) ? NULL : &((cot_event *)event)->completed;
}

static void nap(void *event, int milliseconds) {
  (void)event, (void)milliseconds;
  nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

cot_status transfers_start_reserved(cot_event *event, const cot_transfer *given) {
  event_batch *held = event_storage(event);
  transfer request;
  TRY(check_transfer(held->comm, given, &request));
  static const wait_kind for_release = {.pending = still_held, .sleep = nap, .spins = true};
  if (still_held(event)) IGNORE(wait_until(&for_release, event, (wait_limits){.timeout = INFINITY}));
  event_renew(event);
  held->transfers[0] = request;
  held->batch = (transfer_batch){.transfers = held->transfers, .count = 1, .event = event};
  start(held->comm, held);
  return COT_OK;
}

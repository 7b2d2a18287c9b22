// The double of libcuda's streams, which are threads that start late, and of its events and graphs.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu/doubles/driver.h"

typedef struct work {
  struct work *next;
  void (*kernel)(void *);
  bool always;  // it runs even after the context has failed
  max_align_t arguments[];
} work;

struct CUstream_st {
  CUcontext context;
  pthread_cond_t changed;
  work *first, **last;
  bool destroyed;
  _Atomic(CUgraph) capture;
};

// One record of an event.
typedef struct {
  atomic_int references;
  atomic_bool reached;
} record;

struct CUevent_st {
  CUcontext context;
  record *latest;
};

struct CUgraph_st {
  work *first, **last;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int captures;
static _Thread_local CUstreamCaptureMode capture_mode;
static _Thread_local CUstream thread_stream;

static void *run_stream(void *argument) {
  CUstream stream = argument;
  pthread_mutex_lock(&lock);
  while (stream->first || !stream->destroyed) {
    bool idle = !stream->first;
    if (idle) pthread_cond_wait(&stream->changed, &lock);
    work *next = stream->first;
    if (!next) continue;
    if (!(stream->first = next->next)) stream->last = &stream->first;
    pthread_mutex_unlock(&lock);
    if (idle) usleep(1);  // whoever forgets to wait gets there first
    if (next->always || !atomic_load(&stream->context->error)) next->kernel(next->arguments);
    free(next);
    pthread_mutex_lock(&lock);
  }
  pthread_mutex_unlock(&lock);
  free(stream);
  return NULL;
}

static CUstream make_stream(void) {
  CUstream stream = malloc(sizeof *stream);
  *stream = (struct CUstream_st){
      .context = driver_context(__func__), .changed = PTHREAD_COND_INITIALIZER, .last = &stream->first};
  pthread_t thread;
  RULE(pthread_create(&thread, NULL, run_stream, stream) == 0, "the double needs a thread");
  pthread_detach(thread);
  return stream;
}

static CUstream resolve(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) return thread_stream ? thread_stream : (thread_stream = make_stream());
  if (stream && stream != CU_STREAM_LEGACY) return stream;
  CUcontext context = driver_context(__func__);
  CUstream made = atomic_load(&context->legacy) ? NULL : make_stream();
  if (made && !atomic_compare_exchange_strong(&context->legacy, &(CUstream){NULL}, made))
    cuStreamDestroy(made);
  return atomic_load(&context->legacy);
}

static void push(CUstream stream, void (*kernel)(void *), const void *arguments, size_t bytes, bool always) {
  stream = resolve(stream);
  RULE(stream->context == driver_context(__func__), "the stream's context is current");
  CUgraph graph = atomic_load(&stream->capture);
  RULE(!graph || !always, "a capturing stream is not waited for, and waits for nothing outside its graph");
  work *added = malloc(sizeof *added + bytes);
  *added = (work){.kernel = kernel, .always = always};
  memcpy(added->arguments, arguments, bytes);
  pthread_mutex_lock(&lock);
  RULE(!stream->destroyed, "a stream is used while it lives");
  work ***last = graph ? &graph->last : &stream->last;
  **last = added;
  *last = &added->next;
  if (!graph) pthread_cond_signal(&stream->changed);
  pthread_mutex_unlock(&lock);
}

void double_launch(CUstream stream, void (*kernel)(void *), const void *arguments, size_t bytes) {
  push(stream, kernel, arguments, bytes, false);
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  ENTER();
  RULE(flags == CU_STREAM_NON_BLOCKING, "a library's stream must not wait for the default one");
  if (double_injected("a slow driver")) nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
  *out = make_stream();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  double_gpu(__func__);
  pthread_mutex_lock(&lock);
  stream->destroyed = true;
  pthread_cond_signal(&stream->changed);
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER();
  *context = resolve(stream)->context;
  return CUDA_SUCCESS;
}

static void drop(record *point) {
  if (point && atomic_fetch_sub(&point->references, 1) == 1) free(point);
}

static void reach(void *arguments) {
  record *point = *(record **)arguments;
  atomic_store(&point->reached, true);
  drop(point);
}

static void await(void *arguments) {
  record *point = *(record **)arguments;
  for (int turns = 0; !atomic_load(&point->reached);) double_pause(&turns);
  drop(point);
}

static record *add_record(CUstream stream) {
  record *point = malloc(sizeof *point);
  *point = (record){.references = 2};
  push(stream, reach, &point, sizeof point, true);
  return point;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER();
  RULE(flags == CU_EVENT_DISABLE_TIMING, "the double keeps no time");
  *event = calloc(1, sizeof **event);
  (*event)->context = driver_context("");
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  double_gpu(__func__);
  drop(event->latest);
  free(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  RULE(event->context == resolve(stream)->context, "the event and the stream are of one context");
  drop(event->latest);
  event->latest = add_record(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  driver_forbid_during_capture(__func__);
  bool reached = event->latest && atomic_load(&event->latest->reached);
  int fault = double_injected("a fault in a kernel");
  if (fault) atomic_store(&event->context->error, fault);
  ENTER();
  RULE(event->latest, "an event that was never recorded says nothing");
  return reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER();
  RULE(flags == 0 && event->latest, "a wait sees only a record that has been issued");
  atomic_fetch_add(&event->latest->references, 1);
  push(stream, await, &event->latest, sizeof(record *), true);
  return CUDA_SUCCESS;
}

typedef struct {
  void *dst;
  const void *src;  // NULL to set
  size_t bytes;
  int value;
} copy;

static void copy_kernel(void *arguments) {
  copy *job = arguments;
  char *dst = driver_find(job->dst, job->bytes), *src = driver_find(job->src, job->bytes);
  bool word = job->bytes == 8 && ((uintptr_t)job->dst | (uintptr_t)job->src) % 8 == 0;
  if (job->src && word) {  // moves at once, so that a signal can be polled or set
    atomic_store((_Atomic uint64_t *)(dst ? dst : job->dst),
                 atomic_load((_Atomic uint64_t *)(src ? src : job->src)));
  } else if (job->src) {
    memmove(dst ? dst : job->dst, src ? src : job->src, job->bytes);
  } else if (job->bytes < 8) {  // the host may be polling these
    _Atomic unsigned char *flags = double_memory(job->dst, job->bytes);
    for (size_t i = 0; i < job->bytes; i++) atomic_store(&flags[i], (unsigned char)job->value);
  } else {
    memset(double_memory(job->dst, job->bytes), job->value, job->bytes);
  }
}

// With pageable memory the driver may return only when the copy is over, however long the stream takes.
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
  ENTER();
  RULE(dst && src && (dst + bytes <= src || src + bytes <= dst), "the two ranges exist and lie apart");
  double_add(DOUBLE_COPIED_BYTES, bytes);
  bool pageable = !driver_find((void *)dst, bytes) || !driver_find((void *)src, bytes);
  double_launch(stream, copy_kernel, &(copy){(void *)dst, (void *)src, bytes, 0}, sizeof(copy));
  if (pageable) await(&(record *){add_record(stream)});
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t bytes, CUstream stream) {
  ENTER();
  double_launch(stream, copy_kernel, &(copy){(void *)dst, NULL, bytes, value}, sizeof(copy));
  return CUDA_SUCCESS;
}

typedef struct {
  CUhostFn function;
  void *data;
} host_call;

static void host_kernel(void *arguments) {
  host_call *call = arguments;
  driver_in_host_function = true;
  call->function(call->data);
  driver_in_host_function = false;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  ENTER();
  double_launch(stream, host_kernel, &(host_call){function, data}, sizeof(host_call));
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  driver_forbid_during_capture(__func__);
  await(&(record *){add_record(stream)});
  return CUDA_SUCCESS;
}

void driver_forbid_during_capture(const char *function) {
  if (atomic_load(&captures) && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    double_refuse(function, "this breaks a capture, unless the thread is in the relaxed mode");
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  double_gpu(__func__);
  CUstreamCaptureMode before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER();
  RULE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL, "the double has the strictest mode");
  CUgraph graph = malloc(sizeof *graph);
  *graph = (struct CUgraph_st){NULL, &graph->first};
  atomic_fetch_add(&captures, 1);
  atomic_store(&stream->capture, graph);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER();
  *graph = atomic_exchange(&stream->capture, NULL);
  atomic_fetch_sub(&captures, 1);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  ENTER();
  *status = double_captures(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

bool double_captures(CUstream stream) { return atomic_load(&resolve(stream)->capture); }

static void let_go(void *arguments) { atomic_fetch_sub(*(atomic_int **)arguments, 1); }

void double_hold(CUstream stream, atomic_int *references) {
  atomic_fetch_add(references, 1);
  double_launch(stream, let_go, &references, sizeof references);
}

// A graph is its own executable form, and is destroyed as that.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  *executable = (CUgraphExec)graph;
  return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

static void replay(void *arguments) {
  for (work *each = (*(CUgraph *)arguments)->first; each; each = each->next) {
    if (each->kernel != let_go) each->kernel(each->arguments);
  }
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER();
  double_launch(stream, replay, &executable, sizeof(CUgraphExec));
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  for (work *each = ((CUgraph)executable)->first, *next; each; each = next) {
    next = each->next;
    if (each->kernel == let_go) let_go(each->arguments);
    free(each);
  }
  free(executable);
  return CUDA_SUCCESS;
}

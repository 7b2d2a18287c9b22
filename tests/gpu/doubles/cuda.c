// A strict double of libcuda: 16 GPUs, whose memory faults when the host touches it, and whose streams are
// threads that start late.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/doubles/double.h"

enum { GPUS = 16, PAGE = 4096, DEEPEST_STACK = 16 };
static const size_t address_bytes = (size_t)32 << 30, largest_allocation = (size_t)1 << 30;

struct CUctx_st {
  bool retained;
  atomic_int error;  // sticks, as after a fault in a kernel
  _Atomic(CUstream) legacy;
};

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

typedef struct allocation {
  struct allocation *next;
  char *address, *contents;  // the same for pinned memory
  size_t bytes;
} allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in;
static struct CUctx_st contexts[GPUS];
static allocation *allocations;
static char *addresses;  // never mapped readable, and never used twice
static size_t addresses_used;
static const char *injected_name;
static int injected_code;

static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;
static _Thread_local bool in_host_function;

void double_refuse(const char *function, const char *rule) {
  fprintf(stderr, "%s: broken rule: %s\n", function, rule);
  _exit(DOUBLE_BROKEN_RULE);
}

void double_inject(const char *name, int code) {
  pthread_mutex_lock(&lock);
  injected_name = name;
  injected_code = code;
  pthread_mutex_unlock(&lock);
}

// For programs that are not tests, such as `coterie hlo run`.
__attribute__((constructor)) static void inject_from_environment(void) {
  double_inject(getenv("DOUBLE_INJECT"), 2);
}

int double_injected(const char *name) {
  pthread_mutex_lock(&lock);
  int code = injected_name && strcmp(name, injected_name) == 0 ? injected_code : 0;
  if (code) injected_name = NULL;
  pthread_mutex_unlock(&lock);
  return code;
}

static void check_caller(const char *function) {
  if (!started_in) double_refuse(function, "cuInit comes first");
  if (started_in != getpid()) double_refuse(function, "CUDA does not survive fork");
  if (in_host_function) double_refuse(function, "a host function may not call CUDA");
}

int double_gpu(const char *function) {
  check_caller(function);
  if (!depth) double_refuse(function, "a context must be current");
  return (int)(stack[depth - 1] - contexts);
}

static CUresult enter(const char *function) {
  int error = atomic_load(&contexts[double_gpu(function)].error);
  return (CUresult)(error ? error : double_injected(function));
}

#define ENTER()                        \
  do {                                 \
    CUresult result = enter(__func__); \
    if (result) return result;         \
  } while (0)

void double_pause(int *turns) {
  if (++*turns < 20) {
    sched_yield();
  } else {
    usleep(*turns < 200 ? 20 : 500);
  }
}

shared_name double_share(size_t bytes) {
  int descriptor = memfd_create("double", MFD_CLOEXEC);
  RULE(descriptor >= 0 && ftruncate(descriptor, (off_t)bytes) == 0, "the double needs shared memory");
  return (shared_name){getpid(), descriptor};
}

void *double_open_shared(shared_name name, size_t bytes) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", name.pid, name.descriptor);
  int descriptor = open(path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return NULL;
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  close(descriptor);
  return memory == MAP_FAILED ? NULL : memory;
}

CUresult cuInit(unsigned flags) {
  RULE(flags == 0, "the flags are 0");
  if (!started_in)
    addresses = mmap(NULL, address_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (!started_in) started_in = getpid();
  return (CUresult)double_injected(__func__);
}

CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
          : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
          : error == CUDA_ERROR_NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
                                                : NULL;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) { return check_caller(__func__), *count = GPUS, CUDA_SUCCESS; }

// A handle is not an ordinal.
enum { FIRST_HANDLE = 100 };

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = FIRST_HANDLE + ordinal;
  return ordinal >= 0 && ordinal < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  snprintf(name, (size_t)length, "test double %d", device - FIRST_HANDLE);
  return CUDA_SUCCESS;
}

// The last GPU is of an older generation.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  RULE(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, "the double knows one attribute");
  *value = device == FIRST_HANDLE + GPUS - 1 ? 8 : 9;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  check_caller(__func__);
  RULE(device >= FIRST_HANDLE && device < FIRST_HANDLE + GPUS, "the device is a handle from cuDeviceGet");
  *context = &contexts[device - FIRST_HANDLE];
  (*context)->retained = true;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  check_caller(__func__);
  RULE(context && context->retained && depth < DEEPEST_STACK,
       "the context is retained, and pushes are popped");
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = &contexts[double_gpu(__func__)];
  depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return *context = depth ? stack[depth - 1] : NULL, CUDA_SUCCESS;
}

static void *add_allocation(void *contents, size_t bytes, bool pinned) {
  allocation *made = malloc(sizeof *made);
  pthread_mutex_lock(&lock);
  *made = (allocation){allocations, pinned ? contents : addresses + addresses_used, contents, bytes};
  if (!pinned) addresses_used += (bytes / PAGE + 2) * PAGE;
  RULE(addresses_used <= address_bytes, "the double has only so many addresses");
  allocations = made;
  pthread_mutex_unlock(&lock);
  return made->address;
}

static void *remove_allocation(const void *address, bool pinned) {
  pthread_mutex_lock(&lock);
  allocation **link = &allocations;
  while (*link && (*link)->address != address) link = &(*link)->next;
  allocation *found = *link;
  RULE(found && (found->address == found->contents) == pinned, "memory is freed once, as what it is");
  *link = found->next;
  pthread_mutex_unlock(&lock);
  void *contents = found->contents;
  free(found);
  return contents;
}

void *double_map(void *contents, size_t bytes) { return add_allocation(contents, bytes, false); }

void double_unmap(void *address) { remove_allocation(address, false); }

// NULL for pageable memory.
static char *find(const void *address, size_t bytes) {
  char *contents = NULL;
  pthread_mutex_lock(&lock);
  for (allocation *each = allocations; each && !contents; each = each->next) {
    size_t offset = (uintptr_t)address - (uintptr_t)each->address;
    if (offset >= each->bytes) continue;
    RULE(bytes <= each->bytes - offset, "a range lies within one allocation");
    contents = each->contents + offset;
  }
  pthread_mutex_unlock(&lock);
  RULE(contents || (uintptr_t)address - (uintptr_t)addresses >= address_bytes,
       "device memory is used while it lives");
  return contents;
}

void *double_memory(const void *address, size_t bytes) {
  char *contents = find(address, bytes);
  RULE(contents, "kernels reach only device and pinned memory");
  return contents;
}

static CUresult allocate(void **out, size_t bytes, bool pinned) {
  void *contents;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > largest_allocation || posix_memalign(&contents, 256, bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *out = add_allocation(memset(contents, 0xdb, bytes), bytes, pinned);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  ENTER();
  void *made = NULL;
  CUresult result = allocate(&made, bytes, false);
  *address = (CUdeviceptr)made;
  return result;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  ENTER();
  RULE(flags == CU_MEMHOSTALLOC_PORTABLE, "pinned memory must serve every GPU");
  return allocate(address, bytes, true);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER();
  free(remove_allocation((void *)address, false));
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
  ENTER();
  free(remove_allocation(address, true));
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER();
  RULE(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "the double knows one attribute");
  char *contents = find((void *)address, 1);
  *(unsigned *)data = contents == (char *)address ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  return contents ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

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

// The default stream is known by this name only, since NULL would be a slip.
static CUstream resolve(CUstream stream) {
  if (stream != CU_STREAM_LEGACY) return stream;
  CUcontext context = &contexts[double_gpu(__func__)];
  CUstream made = NULL;
  if (!atomic_load(&context->legacy) && cuStreamCreate(&made, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS &&
      !atomic_compare_exchange_strong(&context->legacy, &(CUstream){NULL}, made))
    cuStreamDestroy(made);
  return atomic_load(&context->legacy);
}

static void push(CUstream stream, void (*kernel)(void *), const void *arguments, size_t bytes, bool always) {
  stream = resolve(stream);
  RULE(stream && stream->context == &contexts[double_gpu(__func__)], "the stream's context is current");
  work *added = malloc(sizeof *added + bytes);
  *added = (work){.kernel = kernel, .always = always};
  memcpy(added->arguments, arguments, bytes);
  pthread_mutex_lock(&lock);
  RULE(!stream->destroyed, "a stream is used while it lives");
  *stream->last = added;
  stream->last = &added->next;
  pthread_cond_signal(&stream->changed);
  pthread_mutex_unlock(&lock);
}

void double_launch(CUstream stream, void (*kernel)(void *), const void *arguments, size_t bytes) {
  push(stream, kernel, arguments, bytes, false);
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  ENTER();
  RULE(flags == CU_STREAM_NON_BLOCKING, "a library's stream must not wait for the default one");
  CUstream stream = *out = malloc(sizeof *stream);
  *stream = (struct CUstream_st){stack[depth - 1], PTHREAD_COND_INITIALIZER, NULL, &stream->first, false};
  pthread_t thread;
  RULE(pthread_create(&thread, NULL, run_stream, stream) == 0, "the double needs a thread");
  pthread_detach(thread);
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
  (*event)->context = stack[depth - 1];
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
  RULE(stream && event->context == resolve(stream)->context, "the event and the stream are of one context");
  drop(event->latest);
  event->latest = add_record(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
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
  char *dst = find(job->dst, job->bytes), *src = find(job->src, job->bytes);
  bool word = job->bytes == 8 && ((uintptr_t)job->dst | (uintptr_t)job->src) % 8 == 0;
  if (job->src && word) {  // moves at once, so that a signal can be polled or set
    atomic_store((_Atomic uint64_t *)(dst ? dst : job->dst),
                 atomic_load((_Atomic uint64_t *)(src ? src : job->src)));
  } else if (job->src) {
    memmove(dst ? dst : job->dst, src ? src : job->src, job->bytes);
  } else {
    memset(double_memory(job->dst, job->bytes), job->value, job->bytes);
  }
}

// With pageable memory the driver may return only when the copy is over, however long the stream takes.
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
  ENTER();
  RULE(dst && src && (dst + bytes <= src || src + bytes <= dst), "the two ranges exist and lie apart");
  bool pageable = !find((void *)dst, bytes) || !find((void *)src, bytes);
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
  in_host_function = true;
  call->function(call->data);
  in_host_function = false;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  ENTER();
  double_launch(stream, host_kernel, &(host_call){function, data}, sizeof(host_call));
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  await(&(record *){add_record(stream)});
  return CUDA_SUCCESS;
}

// A strict double of libcuda: 16 GPUs, whose memory faults when the host touches it. cuda_streams.c has the
// rest.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/doubles/driver.h"

enum { GPUS = 16, PAGE = 4096, DEEPEST_STACK = 16 };
static const size_t address_bytes = (size_t)32 << 30, largest_allocation = (size_t)1 << 30;

typedef struct allocation {
  struct allocation *next;
  char *address, *contents;  // the same for pinned memory
  size_t bytes;
  int gpu;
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
_Thread_local bool driver_in_host_function;
static _Thread_local size_t calls;
static atomic_size_t counters[DOUBLE_COUNTERS];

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

int double_setting(const char *variable, int usual) {
  const char *given = getenv(variable);
  return given ? (int)strtol(given, NULL, 10) : usual;
}

void double_add(double_counter which, size_t amount) { atomic_fetch_add(&counters[which], amount); }

size_t double_count(double_counter which) {
  return which == DOUBLE_DRIVER_CALLS ? calls : atomic_load(&counters[which]);
}

static void check_caller(const char *function) {
  if (!started_in) double_refuse(function, "cuInit comes first");
  if (started_in != getpid()) double_refuse(function, "CUDA does not survive fork");
  calls += strncmp(function, "cu", 2) == 0;
  if (driver_in_host_function) double_refuse(function, "a host function may not call CUDA");
}

int double_gpu(const char *function) {
  check_caller(function);
  if (!depth) double_refuse(function, "a context must be current");
  return (int)(stack[depth - 1] - contexts);
}

CUcontext driver_context(const char *function) { return &contexts[double_gpu(function)]; }

CUresult driver_enter(const char *function) {
  int error = atomic_load(&driver_context(function)->error);
  return (CUresult)(error ? error : double_injected(function));
}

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

CUresult cuDeviceGetCount(int *count) {
  check_caller(__func__);
  *count = double_setting("DOUBLE_GPUS", GPUS);
  return CUDA_SUCCESS;
}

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
  bool multicast = attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED;
  RULE(multicast || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
       "the double knows the attribute");
  *value = multicast ? double_setting("DOUBLE_NVSWITCH", 0) : device == FIRST_HANDLE + GPUS - 1 ? 8 : 9;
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

CUresult cuCtxSetCurrent(CUcontext context) {
  depth -= depth > 0;
  return cuCtxPushCurrent(context);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  check_caller(__func__);
  return *context = depth ? stack[depth - 1] : NULL, CUDA_SUCCESS;
}

static void *add_allocation(void *contents, size_t bytes, bool pinned) {
  allocation *made = malloc(sizeof *made);
  int gpu = double_gpu(__func__);
  pthread_mutex_lock(&lock);
  *made = (allocation){allocations, pinned ? contents : addresses + addresses_used, contents, bytes, gpu};
  if (!pinned) addresses_used += (bytes / PAGE + 2) * PAGE;
  RULE(addresses_used <= address_bytes, "the double has only so many addresses");
  allocations = made;
  pthread_mutex_unlock(&lock);
  return made->address;
}

static void *remove_allocation(const void *address, bool pinned) {
  driver_forbid_during_capture("freeing");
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

// All zeros for pageable memory.
static allocation look_up(const void *address, size_t bytes) {
  allocation found = {0};
  pthread_mutex_lock(&lock);
  for (allocation *each = allocations; each && !found.address; each = each->next) {
    size_t offset = (uintptr_t)address - (uintptr_t)each->address;
    if (offset >= each->bytes) continue;
    RULE(bytes <= each->bytes - offset, "a range lies within one allocation");
    found = *each;
  }
  pthread_mutex_unlock(&lock);
  RULE(found.address || (uintptr_t)address - (uintptr_t)addresses >= address_bytes,
       "device memory is used while it lives");
  return found;
}

char *driver_find(const void *address, size_t bytes) {
  allocation found = look_up(address, bytes);
  return found.address ? found.contents + ((const char *)address - found.address) : NULL;
}

void *double_memory(const void *address, size_t bytes) {
  char *contents = driver_find(address, bytes);
  RULE(contents, "kernels reach only device and pinned memory");
  return contents;
}

void double_require_local(const void *address) {
  allocation found = look_up(address, 1);
  RULE(found.address == found.contents || found.gpu == double_gpu(__func__),
       "a kernel does not reach another GPU's memory");
}

static CUresult allocate(void **out, size_t bytes, bool pinned) {
  void *contents;
  driver_forbid_during_capture("allocating");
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

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
  ENTER();
  *total = DOUBLE_GPU_BYTES;
  *free_bytes = double_injected("a full GPU") ? PAGE : DOUBLE_GPU_BYTES - double_count(DOUBLE_HEAP_BYTES);
  return CUDA_SUCCESS;
}

// Pageable memory is no error here.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address) {
  ENTER();
  allocation found = look_up((void *)address, 1);
  for (unsigned i = 0; i < count; i++) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data[i] = !found.address                    ? 0
                               : found.address == found.contents ? CU_MEMORYTYPE_HOST
                                                                 : CU_MEMORYTYPE_DEVICE;
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data[i] = found.address ? found.gpu : CU_DEVICE_INVALID;
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)data[i] = (CUdeviceptr)found.address;
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data[i] = found.bytes;
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(bool *)data[i] = false;
        break;
      default:
        RULE(false, "the double knows the attribute");
    }
  }
  return CUDA_SUCCESS;
}

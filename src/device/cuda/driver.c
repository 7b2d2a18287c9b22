// Loading the driver, and finding its GPUs.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/process.h"
#include "device/cuda/cuda.h"

cuda_api cuda;

static struct {
  failure outcome;
  void *library;
  unsigned generation;
  int count;
  cuda_device *devices;
  pthread_mutex_t lock;  // held while a device is opened
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

cot_status cuda_check(cu_result result, const char *what) {
  if (LIKELY(result == CU_OK)) return COT_OK;
  const char *name = NULL;
  cuda.cuGetErrorName(result, &name);
  return FAIL(result == CU_OUT_OF_MEMORY ? COT_OUT_OF_MEMORY : COT_SYSTEM_ERROR, "cannot %s: %s (%u)", what,
              name ? name : "an unknown CUDA error", result);
}

static cot_status load(void) {
#define SYMBOL(result, name, parameters) LIBRARY_SYMBOL(cuda_api, name),
  static const library_symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};
  // The driver comes with the kernel's module, never in a wheel.
  TRY(library_open("libcuda.so.1", NULL, &driver.library));
  TRY(library_resolve(driver.library, symbols, LENGTH_OF(symbols), &cuda));
  TRY(cuda_check(cuda.cuInit(0), "start the CUDA driver"));
  TRY(cuda_check(cuda.cuDeviceGetCount(&driver.count), "count the GPUs"));
  if (driver.count == 0) return FAIL(COT_UNSUPPORTED, "the CUDA driver sees no GPU");
  driver.devices = calloc((size_t)driver.count, sizeof *driver.devices);
  return driver.devices ? COT_OK : FAIL_ERRNO(ENOMEM, "allocate the list of GPUs");
}

static void load_once(void) {
  driver.generation = process_generation;
  failure_capture(&driver.outcome, load() == COT_OK ? COT_OK : COT_UNSUPPORTED);
}

static cot_status check_process(void) {
  if (LIKELY(driver.generation == process_generation)) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "CUDA was started in the parent process, and does not survive fork");
}

cot_status cot_device_cuda_count(int *out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  TRY(CLEAR_OUTPUT(out));
  pthread_once(&once, load_once);
  TRY(failure_raise(&driver.outcome));
  TRY(check_process());
  *out = driver.count;
  return COT_OK;
}

static cot_status copy(cot_stream *stream, copy_direction direction, void *dst, const void *src,
                       size_t bytes) {
  (void)direction;
  return cuda_move(cot_stream_device(stream), dst, src, bytes);
}

const device_ops cuda_ops = {
    .allocate = cuda_allocate, .free = cuda_free, .copy = copy, .queues = &cuda_queue_ops, .move = cuda_move};

static cot_status open_device(cuda_device *device, int ordinal) {
  int handle;
  TRY(cuda_check(cuda.cuDeviceGet(&handle, ordinal), "find the GPU"));
  TRY(cuda_check(cuda.cuDeviceGetAttribute(&device->compute_major, CU_COMPUTE_MAJOR, handle),
                 "ask for the GPU's generation"));
  TRY(cuda_check(cuda.cuDevicePrimaryCtxRetain(&device->context, handle),
                 "retain the GPU's primary context"));
  snprintf(device->name, sizeof device->name, "cuda:%d", ordinal);
  pthread_mutex_init(&device->lock, NULL);
  device->base = (cot_device){.ops = &cuda_ops, .name = device->name};
  return COT_OK;
}

cot_status cot_device_cuda(int ordinal, cot_device **out) {
  TRY(CLEAR_OUTPUT(out));
  int count;
  TRY(cot_device_cuda_count(&count));
  if (ordinal < 0 || ordinal >= count)
    return FAIL(COT_NOT_FOUND, "there is no GPU %d; the GPUs are 0 to %d", ordinal, count - 1);
  cuda_device *device = &driver.devices[ordinal];
  pthread_mutex_lock(&driver.lock);
  cot_status status = device->base.ops ? COT_OK : open_device(device, ordinal);
  pthread_mutex_unlock(&driver.lock);
  if (status == COT_OK) *out = &device->base;
  return status;
}

void cuda_describe(cot_fact_callback *callback, void *context) {
  int count;
  if (cot_device_cuda_count(&count) != COT_OK) {
    callback(context, "device cuda", "unavailable", cot_last_error());
    return;
  }
  int version = 0;
  int first = 0;
  char model[256] = "";
  cuda.cuDriverGetVersion(&version);
  if (cuda.cuDeviceGet(&first, 0) == CU_OK) cuda.cuDeviceGetName(model, sizeof model, first);
  text found = {0};
  text_append(&found, "%s, for CUDA %d.%d, sees %d GPU%s; cuda:0 is %s", library_path(driver.library),
              version / 1000, version % 1000 / 10, count, count == 1 ? "" : "s", model);
  callback(context, "device cuda", "available", found.chars);
}

cot_status cuda_enter(cot_device *device) {
  TRY(check_process());
  return cuda_check(cuda.cuCtxPushCurrent_v2(cuda_of(device)->context), "make the GPU's context current");
}

cot_status cuda_leave(cot_status status) {
  cu_context popped;
  cuda.cuCtxPopCurrent_v2(&popped);
  return status;
}

// The host device.
#include <stdlib.h>
#include <string.h>

#include "device/device.h"

static cot_status host_allocate(cot_device *device, cot_memory_space space, size_t bytes, void **out) {
  (void)device, (void)space;
  int error = posix_memalign(out, CACHE_LINE, bytes);
  return error ? FAIL_ERRNO(error, "allocate a buffer of %zu bytes", bytes) : COT_OK;
}

static void host_free(cot_device *device, cot_memory_space space, void *address) {
  (void)device, (void)space;
  free(address);
}

static cot_status host_copy(cot_stream *stream, copy_direction direction, void *dst, const void *src,
                            size_t bytes) {
  (void)stream, (void)direction;
  memcpy(dst, src, bytes);
  return COT_OK;
}

static const device_ops host_ops = {
    .host_addressable = true, .allocate = host_allocate, .free = host_free, .copy = host_copy};

static cot_device host = {.ops = &host_ops, .name = "host"};

cot_device *cot_device_host(void) { return &host; }

const char *cot_device_name(const cot_device *device) { return (device ? device : &host)->name; }

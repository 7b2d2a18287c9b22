// Devices and their memory spaces. Devices live as long as the process, and NULL means the host wherever one
// is asked for. Any thread may call these, and none waits for another process.
#ifndef COTERIE_DEVICE_H
#define COTERIE_DEVICE_H

#include <coterie/status.h>

// Every device has both. On the host, both are ordinary memory.
typedef enum {
  COT_SPACE_DEVICE = 0,  // the device's own memory, which the host may be unable to address
  COT_SPACE_PINNED = 1,  // host memory that the device reaches directly
} cot_memory_space;

// The CPUs and ordinary memory.
COT_API cot_device *cot_device_host(void);

// NVIDIA's GPUs, as CUDA numbers them. The first call loads the driver, and each GPU's first retains its
// primary context. COT_UNSUPPORTED says why there is no GPU to use. A child of a process that has called
// these cannot use any.
COT_API cot_status cot_device_cuda_count(int *out);
COT_API cot_status cot_device_cuda(int ordinal, cot_device **out);

// Such as "host" or "cuda:0". It lasts as long as the device.
COT_API const char *cot_device_name(const cot_device *device);

#endif

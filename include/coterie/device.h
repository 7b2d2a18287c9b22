// Devices and their memory spaces. Devices live as long as the process, and NULL means the host wherever one
// is asked for. Nothing here blocks, and any thread may call it.
#ifndef COTERIE_DEVICE_H
#define COTERIE_DEVICE_H

#include <coterie/status.h>

// Every device has both. On the host, both are ordinary memory.
typedef enum {
  COT_SPACE_DEVICE = 0,  // the device's own memory, which the host may be unable to address
  COT_SPACE_PINNED = 1,  // host memory that the device reaches directly
} cot_memory_space;

COT_API cot_device *cot_device_host(void);

// Such as "host". It lasts as long as the device.
COT_API const char *cot_device_name(const cot_device *device);

#endif

// Devices. They live as long as the process, and NULL means the host wherever one is asked for. Nothing here
// blocks, and any thread may call it.
#ifndef COTERIE_DEVICE_H
#define COTERIE_DEVICE_H

#include <coterie/status.h>

COT_API cot_device *cot_device_host(void);

// Such as "host". It lasts as long as the device.
COT_API const char *cot_device_name(const cot_device *device);

#endif

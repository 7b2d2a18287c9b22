// What a device is made of.
#pragma once

#include <coterie/device.h>

struct cot_device {
  const char *name;
};

static inline cot_device *device_or_host(cot_device *device) { return device ? device : cot_device_host(); }

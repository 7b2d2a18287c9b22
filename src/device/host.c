// The host device.
#include "device/device.h"

static cot_device host = {.name = "host"};

cot_device *cot_device_host(void) { return &host; }

const char *cot_device_name(const cot_device *device) { return (device ? device : &host)->name; }

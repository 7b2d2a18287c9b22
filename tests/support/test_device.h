// Devices whose own memory the host cannot touch: their addresses fault. Their copies are slow at random,
// fail on request, and fail if they are given a wrong direction or another kind's address.
#pragma once

#include <stdatomic.h>

#include "device/device.h"

typedef struct {
  cot_device device;
  uintptr_t address_tag;    // what tells this kind's addresses from the host's
  atomic_int allocations;   // not yet freed
  atomic_int copies[3];     // by copy_direction
  atomic_bool copies_fail;  // with COT_SYSTEM_ERROR, "NAME is broken"
  atomic_bool out_of_memory;
} test_device;

// The two reds are of one kind, and blue is of another.
extern test_device red0, red1, blue;

// A cmocka teardown: clears the counts and the faults, and fails if memory is still allocated.
int test_devices_reset(void **state);

// A buffer of `bytes` on `device`, or on the host if that is NULL.
cot_buffer *test_buffer(test_device *device, cot_memory_space space, size_t bytes);

// Blocking copies of a whole buffer.
void test_buffer_fill(cot_buffer *buffer, const void *contents);
void test_buffer_expect(cot_buffer *buffer, const void *contents);

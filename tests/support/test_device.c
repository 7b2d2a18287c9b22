#include "support/test_device.h"

#include "support/async.h"

enum { TAG_SHIFT = 53 };  // above any address that a process gets, and below the byte that Arm ignores

static uintptr_t tag_in(const test_device *self, cot_memory_space space) {
  return space == COT_SPACE_DEVICE ? self->address_tag << TAG_SHIFT : 0;
}

static cot_status allocate(cot_device *device, cot_memory_space space, size_t bytes, void **out) {
  test_device *self = (test_device *)device;
  if (self->out_of_memory) return FAIL(COT_OUT_OF_MEMORY, "%s is full", device->name);
  TRY(cot_device_host()->ops->allocate(NULL, space, bytes, out));
  *out = (void *)((uintptr_t)*out + tag_in(self, space));  // NOLINT(performance-no-int-to-ptr)
  self->allocations++;
  return COT_OK;
}

static void *untagged(const void *address) {
  return (void *)((uintptr_t)address % ((uintptr_t)1 << TAG_SHIFT));  // NOLINT(performance-no-int-to-ptr)
}

static void give_back(cot_device *device, cot_memory_space space, void *address) {
  cot_device_host()->ops->free(NULL, space, untagged(address));
  ((test_device *)device)->allocations--;
}

static cot_status copy(cot_stream *stream, copy_direction direction, void *dst, const void *src,
                       size_t bytes) {
  test_device *self = (test_device *)cot_stream_device(stream);
  static _Thread_local uint64_t seed;
  random_delay(&seed);
  self->copies[direction]++;
  if (self->copies_fail) return FAIL(COT_SYSTEM_ERROR, "%s is broken", self->device.name);
  if (bytes == 0 ||
      (uintptr_t)src >> TAG_SHIFT != (direction == COPY_HOST_TO_DEVICE ? 0 : self->address_tag) ||
      (uintptr_t)dst >> TAG_SHIFT != (direction == COPY_DEVICE_TO_HOST ? 0 : self->address_tag)) {
    return FAIL(COT_MISMATCH, "%s was asked for a copy that it cannot make", self->device.name);
  }
  memcpy(untagged(dst), untagged(src), bytes);
  return COT_OK;
}

static const device_ops red_ops = {.allocate = allocate, .free = give_back, .copy = copy};
static const device_ops blue_ops = {.allocate = allocate, .free = give_back, .copy = copy};

test_device red0 = {.device = {.ops = &red_ops, .name = "red:0"}, .address_tag = 1};
test_device red1 = {.device = {.ops = &red_ops, .name = "red:1"}, .address_tag = 1};
test_device blue = {.device = {.ops = &blue_ops, .name = "blue"}, .address_tag = 2};

int test_devices_reset(void **state) {
  (void)state;
  test_device *devices[] = {&red0, &red1, &blue};
  bool leaked = false;
  for (size_t i = 0; i < LENGTH_OF(devices); i++) {
    leaked |= atomic_exchange(&devices[i]->allocations, 0) != 0;
    for (size_t direction = 0; direction < LENGTH_OF(devices[i]->copies); direction++)
      devices[i]->copies[direction] = 0;
    devices[i]->copies_fail = false;
    devices[i]->out_of_memory = false;
  }
  return leaked ? -1 : 0;
}

cot_buffer *test_buffer(test_device *device, cot_memory_space space, size_t bytes) {
  cot_buffer_options options = {
      .struct_size = sizeof options, .device = (cot_device *)device, .space = space};
  cot_buffer *buffer;
  assert_ok(cot_buffer_create(bytes, &options, &buffer));
  return buffer;
}

void test_buffer_fill(cot_buffer *buffer, const void *contents) {
  cot_event *written;
  assert_ok(cot_buffer_write(buffer, 0, contents, cot_buffer_bytes(buffer), NULL, &written));
  assert_ready(written);
}

void test_buffer_expect(cot_buffer *buffer, const void *contents) {
  size_t bytes = cot_buffer_bytes(buffer);
  void *found = test_malloc(bytes);
  cot_event *fetched;
  assert_ok(cot_buffer_read(buffer, 0, found, bytes, NULL, &fetched));
  assert_ready(fetched);
  assert_memory_equal(found, contents, bytes);
  test_free(found);
}

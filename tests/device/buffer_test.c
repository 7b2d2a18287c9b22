#include <pthread.h>

#include "support/async.h"
#include "support/test_device.h"

static const struct {
  test_device *device;
  cot_memory_space space;
} places[] = {{NULL, COT_SPACE_DEVICE},  {&red0, COT_SPACE_DEVICE}, {&red0, COT_SPACE_PINNED},
              {&red1, COT_SPACE_DEVICE}, {&blue, COT_SPACE_DEVICE}, {&blue, COT_SPACE_PINNED}};

static cot_buffer *buffer_in(size_t place, size_t bytes) {
  return test_buffer(places[place].device, places[place].space, bytes);
}

static void a_buffer_says_where_it_is(void **state) {
  (void)state;
  for (size_t place = 0; place < LENGTH_OF(places); place++) {
    cot_buffer *buffer = buffer_in(place, 100);
    test_device *device = places[place].device;
    assert_int_equal(cot_buffer_bytes(buffer), 100);
    assert_ptr_equal(cot_buffer_device(buffer), device ? &device->device : cot_device_host());
    assert_int_equal(cot_buffer_space(buffer), places[place].space);
    void *address = cot_buffer_device_pointer(buffer);
    assert_true(address && (uintptr_t)address % 64 == 0);
    bool hidden = device && places[place].space == COT_SPACE_DEVICE;
    assert_ptr_equal(cot_buffer_host_pointer(buffer), hidden ? NULL : address);
    assert_null(cot_buffer_shape(buffer));
    cot_event *ready;
    assert_ok(cot_buffer_ready_event(buffer, &ready));
    assert_ready(ready);
    cot_buffer_release(buffer);
  }
}

static void offsets_are_obeyed_and_checked(void **state) {
  (void)state;
  for (size_t place = 0; place < LENGTH_OF(places); place++) {
    cot_buffer *buffer = buffer_in(place, 8);
    test_buffer_fill(buffer, "abcdefgh");
    cot_buffer *tail;
    assert_ok(cot_buffer_slice(buffer, 2, 6, &tail));
    cot_event *written;
    cot_event *event;
    char found[4] = "";
    assert_ok(cot_buffer_write(tail, 4, "XY", 2, NULL, &written));
    assert_ok(cot_buffer_read(buffer, 5, found, 3, written, &event));
    cot_event_release(written);
    assert_ready(event);
    assert_string_equal(found, "fXY");
    assert_ok(cot_buffer_write(tail, 6, NULL, 0, NULL, &event));
    assert_ready(event);

    assert_status(cot_buffer_write(tail, 1, "123456", 6, NULL, &event), COT_INVALID_ARGUMENT,
                  "6 bytes at offset 1 do not fit in a buffer of 6 bytes");
    assert_null(event);
    assert_status(cot_buffer_read(tail, SIZE_MAX, found, 2, NULL, &event), COT_INVALID_ARGUMENT,
                  "do not fit");
    assert_status(cot_buffer_read(tail, 2, found, SIZE_MAX, NULL, &event), COT_INVALID_ARGUMENT,
                  "do not fit");
    assert_status(cot_buffer_read(tail, 0, NULL, 1, NULL, &event), COT_INVALID_ARGUMENT, "is NULL");
    test_buffer_expect(buffer, "abcdefXY");
    cot_buffer_release(buffer);
    cot_buffer_release(tail);
  }
}

static void bad_calls_are_refused(void **state) {
  (void)state;
  cot_buffer *buffer;
  assert_status(cot_buffer_create(SIZE_MAX, NULL, &buffer), COT_INVALID_ARGUMENT, "limit");
  assert_status(cot_buffer_create(1, &(cot_buffer_options){.space = 7}, &buffer), COT_INVALID_ARGUMENT,
                "space 7");
  blue.out_of_memory = true;
  assert_status(cot_buffer_create(1, &(cot_buffer_options){.device = &blue.device}, &buffer),
                COT_OUT_OF_MEMORY, "blue is full");
  assert_null(buffer);

  buffer = test_buffer(&red0, COT_SPACE_DEVICE, 8);
  cot_buffer *parts[3];
  for (size_t i = 0; i < 3; i++) assert_ok(cot_buffer_slice(buffer, 2 * i, 4, &parts[i]));
  cot_event *event;
  assert_status(cot_buffer_copy(buffer, parts[0], NULL, NULL, &event, NULL), COT_INVALID_ARGUMENT,
                "src has 8 bytes, but dst has 4");
  assert_status(cot_buffer_copy(parts[0], parts[1], NULL, NULL, &event, NULL), COT_INVALID_ARGUMENT,
                "overlap");
  assert_status(cot_buffer_copy(parts[0], NULL, NULL, NULL, &event, NULL), COT_INVALID_ARGUMENT,
                "dst is NULL");
  assert_ok(cot_buffer_copy(parts[0], parts[2], NULL, NULL, &event, NULL));
  assert_ready(event);
  for (size_t i = 0; i < 3; i++) cot_buffer_release(parts[i]);
  cot_buffer_release(buffer);
}

static void count_deletion(void *counter) { ++*(int *)counter; }

static void work_keeps_memory_alive(void **state) {
  (void)state;
  char memory[] = "abcdefgh";
  int deletions = 0;
  cot_buffer *buffer;
  assert_ok(cot_buffer_wrap(memory, 8, count_deletion, &deletions, NULL, &buffer));
  for (int depth = 0; depth < 200000; depth++) {
    cot_buffer *part;
    assert_ok(cot_buffer_slice(buffer, depth == 0, 7, &part));
    cot_buffer_release(buffer);
    buffer = part;
  }
  gate start = gate_create();
  cot_event *written;
  assert_ok(cot_buffer_write(buffer, 1, "XY", 2, start.event, &written));
  cot_buffer_release(buffer);
  assert_int_equal(deletions, 0);
  gate_finish(start, COT_OK);
  assert_ready(written);
  assert_int_equal(deletions, 1);
  assert_string_equal(memory, "abXYefgh");

  assert_ok(cot_buffer_wrap(memory, 8, count_deletion, &deletions, NULL, &buffer));
  cot_buffer_release(cot_buffer_retain(buffer));
  assert_int_equal(deletions, 1);
  cot_buffer_release(buffer);
  assert_int_equal(deletions, 2);
}

static void a_waiting_or_failed_copy_holds_up_no_other(void **state) {
  (void)state;
  gate allocation = gate_create();
  cot_buffer_options options = {
      .struct_size = sizeof options, .device = &red0.device, .ready = allocation.event};
  cot_buffer *late;
  assert_ok(cot_buffer_create(4, &options, &late));
  cot_event *ready;
  cot_event *written;
  assert_ok(cot_buffer_ready_event(late, &ready));
  assert_ok(cot_buffer_write(late, 0, "late", 4, NULL, &written));
  cot_buffer *other = test_buffer(&red0, COT_SPACE_DEVICE, 4);
  test_buffer_fill(other, "1234");
  assert_false(cot_event_done(ready) || cot_event_done(written));
  gate_finish(allocation, COT_OUT_OF_MEMORY);
  assert_outcome(ready, COT_OUT_OF_MEMORY, "the gate broke");
  assert_outcome(written, COT_OUT_OF_MEMORY, "the gate broke");
  assert_ok(cot_buffer_copy(late, other, NULL, NULL, &written, NULL));
  assert_outcome(written, COT_OUT_OF_MEMORY, "the gate broke");
  assert_int_equal(red0.copies[COPY_HOST_TO_DEVICE], 1);
  test_buffer_expect(other, "1234");
  cot_buffer_release(late);
  cot_buffer_release(other);
}

static void wait_at_gate(void *event, cot_status status, const char *message) {
  (void)status, (void)message;
  cot_event_wait_for(event, PATIENCE_SECONDS);
  cot_event_release(event);
}

static void a_waiter_makes_a_host_copy_itself(void **state) {
  (void)state;
  cot_buffer *buffer = test_buffer(NULL, COT_SPACE_DEVICE, 4);
  gate start = gate_create();
  gate obstacle = gate_create();
  cot_event *written;
  assert_ok(cot_buffer_write(buffer, 0, "one", 4, start.event, &written));
  assert_ok(cot_event_on_done(written, wait_at_gate, cot_event_retain(obstacle.event)));
  gate_finish(start, COT_OK);
  assert_ready(written);  // the copies' thread is now held in the callback
  assert_ok(cot_buffer_write(buffer, 0, "two", 4, NULL, &written));
  assert_false(cot_event_wait_for(written, 0.01));
  alarm(PATIENCE_SECONDS / 2);
  assert_ok(cot_event_wait(written));
  alarm(0);
  cot_event_release(written);
  assert_string_equal(cot_buffer_host_pointer(buffer), "two");
  gate_finish(obstacle, COT_OK);
  cot_buffer_release(buffer);
}

static void a_copy_asks_for_its_allocation_when_it_can_start(void **state) {
  (void)state;
  gate source_defined = gate_create();
  gate allocation = gate_create();
  cot_buffer *src = test_buffer(&red0, COT_SPACE_DEVICE, 4);
  cot_buffer *dst;
  assert_ok(
      cot_buffer_create(4, &(cot_buffer_options){.device = &blue.device, .ready = allocation.event}, &dst));
  cot_event *defined;
  assert_ok(cot_buffer_copy(src, dst, source_defined.event, allocation.promise, &defined, NULL));
  cot_promise_destroy(allocation.promise);
  test_buffer_fill(src, "data");
  assert_false(cot_event_done(allocation.event));
  gate_finish(source_defined, COT_OK);
  assert_ready(allocation.event);
  assert_ready(defined);
  test_buffer_expect(dst, "data");
  cot_buffer_release(src);
  cot_buffer_release(dst);
}

typedef struct {
  test_device *from;  // NULL: the host
  test_device *to;
  test_device *broken;
  copy_direction direction;  // of the copy that `broken` is asked for
  cot_status used;
} copy_case;

static const copy_case cases[] = {
    {&red0, &red1, &red0, COPY_DEVICE_TO_DEVICE, COT_SYSTEM_ERROR},  // one kind
    {NULL, &blue, &blue, COPY_HOST_TO_DEVICE, COT_OK},               // the source has a host pointer
    {&blue, NULL, &blue, COPY_DEVICE_TO_HOST, COT_SYSTEM_ERROR},     // the destination has one
    {&red0, &blue, &red0, COPY_DEVICE_TO_HOST, COT_SYSTEM_ERROR},    // neither: the first half
    {&red0, &blue, &blue, COPY_HOST_TO_DEVICE, COT_OK},              // neither: the second half
};

static void start_case(const copy_case *which, cot_event *after, cot_event **defined, cot_event **used) {
  cot_buffer *src = test_buffer(which->from, COT_SPACE_DEVICE, 16);
  cot_buffer *dst = test_buffer(which->to, COT_SPACE_DEVICE, 16);
  assert_ok(cot_buffer_copy(src, dst, after, NULL, defined, used));
  cot_buffer_release(src);
  cot_buffer_release(dst);
}

static void each_case_reports_a_broken_device(void **state) {
  for (const copy_case *which = cases; which < cases + LENGTH_OF(cases); which++) {
    which->broken->copies_fail = true;
    cot_event *defined;
    cot_event *used;
    start_case(which, NULL, &defined, &used);
    assert_outcome(defined, COT_SYSTEM_ERROR, which->broken->device.name);
    assert_outcome(used, which->used, "is broken");
    assert_int_equal(which->broken->copies[which->direction], 1);
    assert_int_equal(test_devices_reset(state), 0);
  }
}

static void a_copy_that_cannot_start_fails_both_events(void **state) {
  (void)state;
  for (const copy_case *which = cases; which < cases + LENGTH_OF(cases); which++) {
    gate start = gate_create();
    cot_event *defined;
    cot_event *used;
    start_case(which, start.event, &defined, &used);
    assert_false(cot_event_done(defined) || cot_event_done(used));
    gate_finish(start, COT_PEER_LOST);
    assert_outcome(defined, COT_PEER_LOST, "the gate broke");
    assert_outcome(used, COT_PEER_LOST, "the gate broke");
    assert_int_equal(which->broken->copies[which->direction], 0);
  }
}

static void staging_frees_the_source_early(void **state) {
  (void)state;
  gate allocation = gate_create();
  cot_buffer *src = test_buffer(&red0, COT_SPACE_DEVICE, 4);
  cot_buffer *dst;
  assert_ok(
      cot_buffer_create(4, &(cot_buffer_options){.device = &blue.device, .ready = allocation.event}, &dst));
  test_buffer_fill(src, "old!");
  cot_event *defined;
  cot_event *used;
  red0.out_of_memory = true;
  assert_status(cot_buffer_copy(src, dst, NULL, NULL, &defined, &used), COT_OUT_OF_MEMORY, "red:0 is full");
  assert_true(!defined && !used);
  red0.out_of_memory = false;
  assert_ok(cot_buffer_copy(src, dst, NULL, NULL, &defined, &used));
  assert_ready(used);
  test_buffer_fill(src, "new!");
  assert_false(cot_event_done(defined));
  gate_finish(allocation, COT_OK);
  assert_ready(defined);
  test_buffer_expect(dst, "old!");
  cot_buffer_release(src);
  cot_buffer_release(dst);
}

enum { COURIERS = 4, HOPS = 500, PARCEL_BYTES = 300 };

typedef struct {
  uint64_t seed;
  unsigned char sent[PARCEL_BYTES];
  unsigned char arrived[PARCEL_BYTES];
  cot_event *end;
} courier;

// Queues a chain of copies through random places, and keeps no handle but the last event.
static void *carry(void *argument) {
  courier *self = argument;
  cot_buffer *here;
  cot_event *there = NULL;
  cot_buffer_wrap(self->sent, PARCEL_BYTES, NULL, NULL, NULL, &here);
  for (size_t hop = 0; hop < HOPS; hop++) {
    size_t place = random_below(&self->seed, LENGTH_OF(places));
    cot_buffer_options options = {.device = (cot_device *)places[place].device, .space = places[place].space};
    cot_buffer *next;
    cot_event *before = there;
    cot_buffer_create(PARCEL_BYTES, &options, &next);
    cot_buffer_copy(here, next, before, NULL, &there, NULL);
    random_delay(&self->seed);
    if (hop % 3 == 0) cot_event_wait(there);  // races with the stream for the work
    cot_event_release(before);
    cot_buffer_release(here);
    here = next;
  }
  cot_buffer_read(here, 0, self->arrived, PARCEL_BYTES, there, &self->end);
  cot_event_release(there);
  cot_buffer_release(here);
  return NULL;
}

static void data_survives_any_route(void **state) {
  (void)state;
  courier couriers[COURIERS];
  pthread_t threads[COURIERS];
  for (size_t i = 0; i < COURIERS; i++) {
    couriers[i] = (courier){.seed = i};
    for (size_t at = 0; at < PARCEL_BYTES; at++)
      couriers[i].sent[at] = (unsigned char)random_next(&couriers[i].seed);
    assert_int_equal(pthread_create(&threads[i], NULL, carry, &couriers[i]), 0);
  }
  for (size_t i = 0; i < COURIERS; i++) {
    pthread_join(threads[i], NULL);
    assert_ready(couriers[i].end);
    assert_memory_equal(couriers[i].arrived, couriers[i].sent, PARCEL_BYTES);
  }
}

static bool only_new_buffers_work(void *inherited) {
  cot_event *event;
  bool as_promised = cot_buffer_write(inherited, 0, "kid", 4, NULL, &event) == COT_INVALID_ARGUMENT &&
                     strstr(cot_last_error(), "fork");
  cot_buffer_release(inherited);
#ifndef __SANITIZE_THREAD__  // TSan cannot follow a thread that starts after a fork
  cot_buffer *fresh;
  as_promised = as_promised && cot_buffer_create(4, NULL, &fresh) == COT_OK &&
                cot_buffer_write(fresh, 0, "kid", 4, NULL, &event) == COT_OK &&
                cot_event_wait(event) == COT_OK && strcmp(cot_buffer_host_pointer(fresh), "kid") == 0;
#endif
  return as_promised;
}

static void a_forked_child_starts_afresh(void **state) {
  (void)state;
  cot_buffer *buffer = test_buffer(NULL, COT_SPACE_DEVICE, 4);
  test_buffer_fill(buffer, "mum");
  // A sanitizer's allocator is not safe across fork, so let the copy's thread finish with it.
  usleep(50000);
  assert_true(holds_in_child(only_new_buffers_work, buffer));
  cot_buffer_release(buffer);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_forked_child_starts_afresh),
      cmocka_unit_test_teardown(a_buffer_says_where_it_is, test_devices_reset),
      cmocka_unit_test_teardown(offsets_are_obeyed_and_checked, test_devices_reset),
      cmocka_unit_test_teardown(bad_calls_are_refused, test_devices_reset),
      cmocka_unit_test_teardown(work_keeps_memory_alive, test_devices_reset),
      cmocka_unit_test_teardown(a_waiting_or_failed_copy_holds_up_no_other, test_devices_reset),
      cmocka_unit_test(a_waiter_makes_a_host_copy_itself),
      cmocka_unit_test_teardown(a_copy_asks_for_its_allocation_when_it_can_start, test_devices_reset),
      cmocka_unit_test_teardown(each_case_reports_a_broken_device, test_devices_reset),
      cmocka_unit_test_teardown(a_copy_that_cannot_start_fails_both_events, test_devices_reset),
      cmocka_unit_test_teardown(staging_frees_the_source_early, test_devices_reset),
      cmocka_unit_test_teardown(data_survives_any_route, test_devices_reset),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

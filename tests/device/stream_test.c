#include "device/stream.h"

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>

#include "support/async.h"

static cot_stream *create_stream(void) {
  cot_stream *stream;
  assert_ok(cot_stream_create(NULL, &stream));
  return stream;
}

static cot_event *record(cot_stream *stream) {
  cot_event *event;
  assert_ok(cot_stream_record(stream, &event));
  return event;
}

static gate hold_up(cot_stream *stream) {
  gate closed = gate_create();
  assert_ok(cot_stream_wait_event(stream, closed.event));
  return closed;
}

static cot_status increment(void *counter) {
  ++*(int *)counter;
  return COT_OK;
}

static size_t count_stream_threads(void) {
  glob_t found;
  assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &found), 0);
  size_t count = 0;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char name[32];
    FILE *file = fopen(found.gl_pathv[i], "r");
    if (!file) continue;  // it has just ended
    count += fgets(name, sizeof name, file) && strcmp(name, "coterie-stream\n") == 0;
    fclose(file);
  }
  globfree(&found);
  return count;
}

// Runs after every test.
static int threads_end(void **state) {
  (void)state;
  for (int tries = 0; tries < 1000 * PATIENCE_SECONDS && count_stream_threads(); tries++) usleep(1000);
  return count_stream_threads() ? -1 : 0;
}

static void work_waits_for_an_event_of_another_stream(void **state) {
  (void)state;
  cot_stream *first = create_stream();
  cot_stream *second = create_stream();
  assert_int_equal(count_stream_threads(), 2);
  assert_ptr_equal(cot_stream_device(first), cot_device_host());
  assert_string_equal(cot_device_name(NULL), "host");
  int calls = 0;
  gate closed = hold_up(first);
  assert_ok(cot_stream_call(first, increment, &calls));
  cot_event *between = record(first);
  assert_ok(cot_stream_wait_event(second, between));
  cot_event_release(between);
  assert_ok(cot_stream_call(second, increment, &calls));
  cot_event *end = record(second);
  assert_false(cot_event_wait_for(end, 0.01));
  assert_int_equal(calls, 0);
  gate_finish(closed, COT_OK);
  assert_ready(end);
  assert_int_equal(calls, 2);
  cot_stream_destroy(first);
  cot_stream_destroy(second);
}

static cot_status fail_with(void *message) {
  return message ? cot_fail(COT_NOT_FOUND, message) : COT_NOT_FOUND;
}

static cot_status recover_from_a_failure(void *context) {
  return fail_with(context) == COT_NOT_FOUND ? COT_OK : COT_MISMATCH;
}

static cot_status keep_earlier(void *arguments, const failure *earlier) {
  if (earlier) **(failure **)arguments = *earlier;
  return FAIL(COT_MISMATCH, "a second failure");
}

static void a_failure_reaches_all_behind_it(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  cot_stream *dependent = create_stream();
  int calls = 0;
  failure told = {0};
  cot_event *before = record(stream);
  assert_ok(cot_stream_call(stream, fail_with, "no such sample"));
  assert_ok(cot_stream_call(stream, increment, &calls));
  assert_ok(stream_enqueue(stream, keep_earlier, &(failure *){&told}, sizeof(failure *)));
  gate ignored = hold_up(stream);
  cot_event *after = record(stream);
  assert_ok(cot_stream_wait_event(dependent, after));
  assert_ready(before);
  assert_outcome(after, COT_NOT_FOUND, "no such sample");
  assert_status(cot_stream_synchronize(stream), COT_NOT_FOUND, "no such sample");
  assert_status(cot_stream_synchronize(dependent), COT_NOT_FOUND, "no such sample");
  assert_status(failure_raise(&told), COT_NOT_FOUND, "no such sample");
  assert_int_equal(calls, 0);
  gate_finish(ignored, COT_OK);
  cot_stream_destroy(stream);
  cot_stream_destroy(dependent);
}

static void a_wordless_failure_gets_a_message_of_its_own(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  assert_ok(cot_stream_call(stream, recover_from_a_failure, "stale"));
  assert_ok(cot_stream_call(stream, fail_with, NULL));
  assert_outcome(record(stream), COT_NOT_FOUND, "a host function returned COT_NOT_FOUND");
  cot_stream_destroy(stream);
}

static cot_status synchronize(void *stream) { return cot_stream_synchronize(stream); }

static void bad_calls_are_refused(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  cot_event *event;
  assert_status(cot_stream_record(NULL, &event), COT_INVALID_ARGUMENT, "stream is NULL");
  assert_null(event);
  assert_status(cot_stream_wait_event(stream, NULL), COT_INVALID_ARGUMENT, "event is NULL");
  assert_status(cot_stream_call(stream, NULL, NULL), COT_INVALID_ARGUMENT, "function is NULL");
  static const char large[STREAM_ARGUMENT_BYTES + 1];
  assert_status(stream_enqueue(stream, keep_earlier, large, sizeof large), COT_INVALID_ARGUMENT, "limit");
  assert_ok(cot_stream_call(stream, synchronize, stream));
  assert_outcome(record(stream), COT_INVALID_ARGUMENT, "cannot wait for it to drain");
  cot_stream_destroy(stream);
}

static cot_status nap(void *context) {
  (void)context;
  usleep(50000);
  return COT_OK;
}

static void destroying_finishes_a_long_backlog(void **state) {
  (void)state;
  enum { BACKLOG = 100000 };
  cot_stream *stream = create_stream();
  int calls = 0;
  gate closed = hold_up(stream);
  for (int i = 0; i < BACKLOG; i++) assert_ok(cot_stream_call(stream, increment, &calls));
  assert_ok(cot_stream_call(stream, nap, NULL));
  cot_event *end = record(stream);
  gate_finish(closed, COT_OK);
  cot_stream_destroy(stream);
  assert_true(cot_event_done(end));
  assert_int_equal(calls, BACKLOG);
  assert_ready(end);
}

static cot_status destroy(void *stream) {
  cot_stream_destroy(stream);
  return COT_OK;
}

static void a_host_function_may_destroy_its_stream(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  gate closed = hold_up(stream);
  assert_ok(cot_stream_call(stream, destroy, stream));
  cot_event *end = record(stream);
  gate_finish(closed, COT_OK);
  assert_ready(end);
  // Here the stream may be gone before the call that queues its destruction has returned.
  for (int i = 0; i < 100; i++) {
    stream = create_stream();
    assert_ok(cot_stream_call(stream, destroy, stream));
  }
}

static void destroy_when_done(void *stream, cot_status status, const char *message) {
  (void)status, (void)message;
  cot_stream_destroy(stream);
}

static void a_callback_may_destroy_a_stream_that_is_held_up(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  gate closed = hold_up(stream);
  cot_event *end = record(stream);
  gate trigger = gate_create();
  assert_ok(cot_event_on_done(trigger.event, destroy_when_done, stream));
  gate_finish(trigger, COT_OK);
  gate_finish(closed, COT_OK);
  assert_ready(end);
}

static cot_status count_sleeps(void *out) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  *(long *)out = usage.ru_nvcsw;
  return COT_OK;
}

static void an_idle_stream_sleeps_without_ticking(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  long before = 0;
  long after = 0;
  assert_ok(cot_stream_call(stream, count_sleeps, &before));
  assert_ready(record(stream));
  usleep(400000);
  assert_ok(cot_stream_call(stream, count_sleeps, &after));
  cot_stream_destroy(stream);
  assert_in_range(after - before, 1, 8);
}

enum { WRITERS = 4, TASKS_EACH = 4000 };

typedef struct {
  cot_stream *stream;
  uint64_t seed;
  size_t tasks_intact;  // that came in order and with their arguments whole
  size_t events_recorded;
  atomic_size_t events_completed;
} writer;

typedef struct {
  writer *from;
  size_t number;
  size_t filler_bytes;
  unsigned char filler[STREAM_ARGUMENT_BYTES - 3 * sizeof(size_t)];
} numbered;

static cot_status check_numbered(void *arguments, const failure *earlier) {
  const numbered *task = arguments;
  bool intact = !earlier && task->number == task->from->tasks_intact;
  for (size_t i = 0; i < task->filler_bytes; i++) intact &= task->filler[i] == (unsigned char)task->number;
  task->from->tasks_intact += intact;
  random_delay(&(uint64_t){task->number});
  return COT_OK;
}

static void count_completion(void *counter, cot_status status, const char *message) {
  (void)message;
  *(atomic_size_t *)counter += status == COT_OK;
}

static void *write_tasks(void *argument) {
  writer *self = argument;
  for (size_t number = 0; number < TASKS_EACH; number++) {
    numbered task = {.from = self, .number = number};
    task.filler_bytes = random_below(&self->seed, sizeof task.filler + 1);
    memset(task.filler, (unsigned char)number, task.filler_bytes);
    stream_enqueue(self->stream, check_numbered, &task, offsetof(numbered, filler) + task.filler_bytes);
    random_delay(&self->seed);
    cot_event *event;
    if (random_below(&self->seed, 8) || cot_stream_record(self->stream, &event) != COT_OK) continue;
    self->events_recorded++;
    cot_event_on_done(event, count_completion, &self->events_completed);
    if (random_below(&self->seed, 4) == 0) cot_event_wait_for(event, PATIENCE_SECONDS);
    cot_event_release(event);
  }
  return NULL;
}

static void threads_queue_side_by_side(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  writer writers[WRITERS];
  pthread_t threads[WRITERS];
  for (size_t i = 0; i < WRITERS; i++) {
    writers[i] = (writer){.stream = stream, .seed = i};
    assert_int_equal(pthread_create(&threads[i], NULL, write_tasks, &writers[i]), 0);
  }
  for (size_t i = 0; i < WRITERS; i++) pthread_join(threads[i], NULL);
  cot_stream_destroy(stream);
  for (size_t i = 0; i < WRITERS; i++) {
    assert_int_equal(writers[i].tasks_intact, TASKS_EACH);
    assert_true(writers[i].events_recorded > 0);
    assert_int_equal(writers[i].events_completed, writers[i].events_recorded);
  }
}

static bool inherited_stream_fails(void *stream) {
  cot_event *event;
  bool refused = cot_stream_record(stream, &event) == COT_INVALID_ARGUMENT &&
                 cot_stream_synchronize(stream) == COT_INVALID_ARGUMENT && strstr(cot_last_error(), "fork");
  cot_stream_destroy(stream);
  return refused;
}

static void a_forked_child_gets_errors(void **state) {
  (void)state;
  cot_stream *stream = create_stream();
  assert_ready(record(stream));
  gate closed = hold_up(stream);
  assert_true(holds_in_child(inherited_stream_fails, stream));
  gate_finish(closed, COT_OK);
  assert_ready(record(stream));
  cot_stream_destroy(stream);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(work_waits_for_an_event_of_another_stream, threads_end),
      cmocka_unit_test_teardown(a_failure_reaches_all_behind_it, threads_end),
      cmocka_unit_test_teardown(a_wordless_failure_gets_a_message_of_its_own, threads_end),
      cmocka_unit_test_teardown(bad_calls_are_refused, threads_end),
      cmocka_unit_test_teardown(destroying_finishes_a_long_backlog, threads_end),
      cmocka_unit_test_teardown(a_host_function_may_destroy_its_stream, threads_end),
      cmocka_unit_test_teardown(a_callback_may_destroy_a_stream_that_is_held_up, threads_end),
      cmocka_unit_test_teardown(an_idle_stream_sleeps_without_ticking, threads_end),
      cmocka_unit_test_teardown(threads_queue_side_by_side, threads_end),
      cmocka_unit_test_teardown(a_forked_child_gets_errors, threads_end),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

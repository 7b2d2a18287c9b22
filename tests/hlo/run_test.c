// Lowered modules give XLA's values, again and again, and allocate nothing after their first run.
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "hlo/element.h"
#include "hlo/modules.h"

static atomic_size_t allocations;

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZER_OWNS_MALLOC
#endif
#endif

#if defined(SANITIZER_OWNS_MALLOC) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes);
void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes) {
  (void)memory, (void)bytes;
  atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
}
#else
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_memalign(size_t alignment, size_t bytes);

static void *counted(void *memory) {
  atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
  return memory;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *memory, size_t bytes) { return counted(__libc_realloc(memory, bytes)); }
int posix_memalign(void **out, size_t alignment, size_t bytes) {
  return (*out = counted(__libc_memalign(alignment, bytes))) ? 0 : ENOMEM;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif

enum { MOST_DEVICES = 8, MOST_ARRAYS = 128, LATER_RUNS = 3 };

typedef struct {
  cot_program *program;
  cot_topology *topology;
  bool one_sided;
  cot_literal *parameters[MOST_DEVICES], *results[MOST_DEVICES], *expected[MOST_DEVICES];
  pthread_barrier_t all_here;
  atomic_int next_device;
  size_t first_allocations, later_allocations;
  failure outcomes[MOST_DEVICES];
} trial;

static size_t wrap_arrays(cot_literal *literal, cot_buffer **out, size_t count) {
  const cot_shape *shape = cot_literal_shape(literal);
  for (size_t i = 0; i < shape->tuple_size; i++)
    count = wrap_arrays(cot_literal_element(literal, i), out, count);
  if (shape->kind != COT_SHAPE_ARRAY || count == MOST_ARRAYS) return count;
  return count +
         (cot_buffer_wrap(cot_literal_data(literal), shape->bytes, NULL, NULL, NULL, &out[count]) == COT_OK);
}

// As numbers, with NaN equal to NaN. Afterwards the results are spoilt, so that the next run must write them.
static bool take_results(cot_literal *results, const cot_literal *expected) {
  const cot_shape *shape = cot_literal_shape(results);
  bool equal = true;
  for (size_t i = 0; i < shape->tuple_size; i++)
    equal &= take_results(cot_literal_element(results, i), cot_literal_element(expected, i));
  if (shape->kind != COT_SHAPE_ARRAY || !shape->bytes) return equal;
  char *got = cot_literal_data(results), *wanted = cot_literal_data(expected);
  cot_dtype part = element_part_type(shape->dtype);
  if (dtype_table[part].family != DTYPE_FLOAT) equal = memcmp(got, wanted, shape->bytes) == 0;
  for (size_t at = 0; dtype_table[part].family == DTYPE_FLOAT && at < shape->bytes;
       at += dtype_table[part].size) {
    double a = element_float_value(part, got + at), b = element_float_value(part, wanted + at);
    equal &= a == b || (isnan(a) && isnan(b));
  }
  memset(got, 0x55, shape->bytes);
  return equal;
}

static cot_status run_once(const trial *test, int device, cot_executor *executor, cot_buffer **arguments,
                           size_t count, bool queued) {
  cot_event *run = NULL;
  TRY(cot_executor_run(executor, arguments, count, NULL, queued ? &run : NULL));
  cot_status status = run ? cot_event_wait(run) : COT_OK;
  cot_event_release(run);
  TRY(status);
  return take_results(test->results[device], test->expected[device])
             ? COT_OK
             : FAIL(COT_MISMATCH, "the results are wrong");
}

static void read_counter(trial *test, size_t *out) {
  if (pthread_barrier_wait(&test->all_here)) *out = atomic_exchange(&allocations, 0);
  pthread_barrier_wait(&test->all_here);
}

static void *run_device(void *context) {
  trial *test = context;
  int device = atomic_fetch_add(&test->next_device, 1);
  cot_buffer *arguments[MOST_ARRAYS];
  size_t count =
      wrap_arrays(test->results[device], arguments, wrap_arrays(test->parameters[device], arguments, 0));
  cot_executor *executor;
  cot_status status = cot_executor_create(test->program, test->topology, device,
                                          &(cot_executor_options){.one_sided = test->one_sided}, &executor);
  if (status == COT_OK) status = run_once(test, device, executor, arguments, count, false);
  read_counter(test, &test->first_allocations);
  for (int run = 0; run < LATER_RUNS && status == COT_OK; run++)
    status = run_once(test, device, executor, arguments, count, run != 1);
  read_counter(test, &test->later_allocations);
  failure_capture(&test->outcomes[device], status);
  cot_executor_destroy(executor);
  while (count) cot_buffer_release(arguments[--count]);
  return NULL;
}

static void read_beside(const char *path, const char *suffix, const cot_shape *shape, cot_literal **out,
                        int devices) {
  text name = {0};
  text_append(&name, "%.*s%s", (int)(strlen(path) - strlen(".hlo")), path, suffix);
  for (int device = 0; device < devices; device++) assert_ok(cot_literal_create(shape, &out[device]));
  assert_ok(cot_hlo_read_arrays(name.chars, out, devices));
}

static void check_case(const char *path, const cot_hlo *module, cot_topology *topology, bool one_sided) {
  trial test = {.topology = topology, .one_sided = one_sided};
  int devices = device_grid_size(module->grid);
  assert_in_range(devices, 1, MOST_DEVICES);
  cot_shape *parameters, *result;
  assert_ok(cot_hlo_lower(module, NULL, &test.program));
  assert_ok(cot_hlo_signature(module, &parameters, &result));
  read_beside(path, ".in", parameters, test.parameters, devices);
  read_beside(path, ".out", result, test.expected, devices);
  for (int device = 0; device < devices; device++)
    assert_ok(cot_literal_create(result, &test.results[device]));

  pthread_t threads[MOST_DEVICES];
  pthread_barrier_init(&test.all_here, NULL, (unsigned)devices);
  for (int i = 0; i < devices; i++) assert_int_equal(pthread_create(&threads[i], NULL, run_device, &test), 0);
  for (int i = 0; i < devices; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&test.all_here);
  for (int device = 0; device < devices; device++) {
    if (test.outcomes[device].status != COT_OK)
      fail_msg("%s, device %d: %s", path, device, test.outcomes[device].message);
    cot_literal_destroy(test.parameters[device]);
    cot_literal_destroy(test.results[device]);
    cot_literal_destroy(test.expected[device]);
  }
  assert_true(test.first_allocations > 0);
  if (test.later_allocations)
    fail_msg("%s allocated %zu times after its first run", path, test.later_allocations);
  cot_shape_release(parameters);
  cot_shape_release(result);
  cot_program_release(test.program);
}

static bool has_pairs(const cot_hlo *module) {
  const cot_hlo_collective *entry;
  for (size_t i = 0; (entry = cot_hlo_collective_at(module, i)); i++) {
    if (strstr(entry->opcode, "permute") || strcmp(entry->opcode, "send") == 0) return true;
  }
  return false;
}

// A few modules at a time share a topology, as the programs of one job do.
static void check_cases(const char *pattern, size_t count) {
  glob_t cases = files_matching(pattern, count);
  cot_topology *topology = NULL;
  for (size_t i = 0; i < count; i++) {
    if (i % 8 == 0) {
      cot_topology_release(topology);
      assert_ok(cot_topology_create(NULL, 1, 0, &(cot_comm_options){.timeout = 30}, &topology));
    }
    cot_hlo *module;
    assert_ok(cot_hlo_read(cases.gl_pathv[i], &module));
    check_case(cases.gl_pathv[i], module, topology, false);
    if (has_pairs(module)) check_case(cases.gl_pathv[i], module, topology, true);
    cot_hlo_destroy(module);
  }
  cot_topology_release(topology);
  globfree(&cases);
}

static void the_conformance_cases_give_xlas_values(void **state) {
  (void)state;
  check_cases("conformance/cases/*.hlo", 202);
}

static void random_modules_give_xlas_values(void **state) {
  (void)state;
  check_cases("random/*.hlo", 24);
}

static void calls_that_multiply_are_refused_before_they_are_inlined(void **state) {
  (void)state;
  char *source;
  size_t length;
  FILE *file = open_memstream(&source, &length);
  fputs(
      "HloModule m\nc0 { x = f32[] parameter(0) y = f32[] collective-permute(x), source_target_pairs={} }\n",
      file);
  for (int i = 0; i < 60; i++)
    fprintf(file, "c%d { x = f32[] parameter(0) y = call(x), to_apply=c%d z = call(y), to_apply=c%d }\n",
            i + 1, i, i);
  fclose(file);
  cot_hlo *module = verified(source);
  cot_program *program;
  for (int replay = 0; replay < 2; replay++) {
    assert_status(cot_hlo_lower(module, &(cot_lowering_options){.collectives_only = replay}, &program),
                  COT_UNSUPPORTED,
                  "m:62:34: with its calls inlined, the module is over the limit of 4194304 instructions");
  }
  cot_hlo_destroy(module);
  free(source);

  module = verified("HloModule m, replica_count=4096\nENTRY e { x = f32[] parameter(0) }");
  assert_status(cot_hlo_lower(module, NULL, &program), COT_UNSUPPORTED,
                "m:1:1: 4096 replicas of 1 partitions are over the limit");
  cot_hlo_destroy(module);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_conformance_cases_give_xlas_values),
      cmocka_unit_test(random_modules_give_xlas_values),
      cmocka_unit_test(calls_that_multiply_are_refused_before_they_are_inlined),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// What a collective costs the host in the steady state, counted on the doubles. The linker sends the
// library's allocations and new threads through here.
#include "gpu/parts/parts.h"

static atomic_size_t allocations, threads;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_malloc(size_t), *__wrap_malloc(size_t);
void *__real_calloc(size_t, size_t), *__wrap_calloc(size_t, size_t);
void *__real_realloc(void *, size_t), *__wrap_realloc(void *, size_t);
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

void *__wrap_malloc(size_t bytes) { return atomic_fetch_add(&allocations, 1), __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) {
  return atomic_fetch_add(&allocations, 1), __real_calloc(count, bytes);
}
void *__wrap_realloc(void *old, size_t bytes) {
  return atomic_fetch_add(&allocations, 1), __real_realloc(old, bytes);
}
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
  return atomic_fetch_add(&threads, 1), __real_pthread_create(thread, attributes, run, argument);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

enum { CALLS = 20 };

static void launch_calls(job_rank *self, own_stream *own, const int *src, int *dst, int count) {
  for (int i = 0; i < count; i++)
    require_ok(cot_all_reduce(self->comm, src, dst, 1, COT_S32, COT_MAX, own->stream));
}

static void require_cost(job_rank *self, own_stream *own, const int *src, int *dst, size_t driver_calls) {
  // As long a backlog as there can be later.
  own_stream_hold(own);
  launch_calls(self, own, src, dst, 10 * CALLS);
  atomic_store(&own->held, false);
  require_ok(cot_stream_synchronize(own->stream));
  size_t calls = counted(DOUBLE_DRIVER_CALLS), others = allocations + threads + counted(DOUBLE_NCCL_THREADS);
  launch_calls(self, own, src, dst, CALLS);
  require(counted(DOUBLE_DRIVER_CALLS) - calls == CALLS * driver_calls);
  require(allocations + threads + counted(DOUBLE_NCCL_THREADS) == others);
  require_ok(cot_stream_synchronize(own->stream));
}

static void the_steady_state(job_rank *self) {
  join_rank(self);
  own_stream own, usual = {.gpu = self->options.device};
  own_stream_open(&own, usual.gpu);
  require_ok(cot_stream_wrap(usual.gpu, NULL, &usual.stream));
  int *src = gpu_memory(own.gpu, 2 * sizeof *src), *dst = gpu_memory(own.gpu, sizeof *dst);
  int *symmetric, *local;
  require_ok(cot_alloc_local(own.gpu, sizeof *local, (void **)&local));
  require_ok(cot_alloc(self->comm, 2 * sizeof(int), (void **)&symmetric));
  require(allocations && threads);
  require(cuda.cuCtxSetCurrent(cuda_of(own.gpu)->context) == CU_OK);
  require_cost(self, &own, symmetric, symmetric + 1, 3);
  require_cost(self, &own, dst, dst, 4);
  require_cost(self, &usual, src, dst, 4);
  require_cost(self, &own, src, src + 1, 4);
  require_cost(self, &own, src, local, 4);
  require_cost(self, &own, src, dst, 5);
  cot_free(symmetric);
  cot_free(local);
  cot_stream_destroy(own.stream);
  cot_stream_destroy(usual.stream);
}

void check_costs(void) {
  next_job_with("DOUBLE_NCCL_VERSION", "22907");
  RUN(the_steady_state, .size = 2, .argument = "nccl");
  if (SANITIZED) return;
  next_job_with("DOUBLE_NCCL_VERSION", "21903");
  RUN(the_steady_state, .size = 2, .argument = "nccl");
}

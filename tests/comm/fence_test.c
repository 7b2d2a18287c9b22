// A rank that a shrink has excluded cannot change the survivors' symmetric memory.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/sandbox.h"

enum { COUNT = 200000, BYTES = COUNT * sizeof(int32_t) };
enum { ALLOCATED, STALLED, REUSED, WOKEN };

static job_rank *stalling;
static int32_t *source;
static double stall_seconds;

// The second half of the put's source is unreadable until this has run.
static void stall(int number) {
  (void)number;
  job_raise(stalling, STALLED);
  if (stall_seconds > 0) sleep_seconds(stall_seconds);
  if (stall_seconds == 0) job_await(stalling, REUSED, 1);
  mprotect(source, BYTES, PROT_READ);
}

static void stall_in_a_put(job_rank *self, int32_t *memory, double seconds) {
  enum { READABLE_BYTES = 64 << 10 };
  job_await(self, ALLOCATED, self->size - 1);
  stalling = self;
  stall_seconds = seconds;
  source = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(source, 0x7f, BYTES);
  require(mprotect((char *)source + READABLE_BYTES, BYTES - READABLE_BYTES, PROT_NONE) == 0);
  require(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stall}, NULL) == 0);
  require_ok(cot_put(self->comm, source, memory, COUNT, COT_S32, 0, NULL));
  job_raise(self, WOKEN);
}

static cot_status shrink_without_the_last(job_rank *self) {
  cot_comm *failed = self->comm;
  job_raise(self, ALLOCATED);
  job_await(self, STALLED, 1);
  cot_status status = cot_comm_shrink(failed, &(cot_comm_options){.timeout = 0.5}, &self->comm);
  cot_comm_destroy(failed);
  return status;
}

static void reuse(job_rank *self, int32_t *memory) {
  int size = cot_comm_size(self->comm);
  for (int i = 0; i < COUNT; i++) memory[i] = i;
  if (self->rank == 0) job_raise(self, REUSED);
  job_await(self, WOKEN, 1);
  int32_t *sums = malloc(BYTES);
  require_ok(cot_all_reduce(self->comm, memory, sums, COUNT, COT_S32, COT_SUM, NULL));
  for (int i = 0; i < COUNT; i++) require(sums[i] == size * i);
  free(sums);
}

// Rank 0 has freed its part of one allocation, and reads rank 1's part of another through an old address.
static void exclude_a_writer(job_rank *self) {
  int32_t *memory, *kept, *partly_freed, *neighbours;
  require_ok(cot_alloc(self->comm, BYTES, (void **)&memory));
  require_ok(cot_alloc(self->comm, sizeof *kept, (void **)&kept));
  require_ok(cot_alloc(self->comm, sizeof *kept, (void **)&partly_freed));
  require_ok(cot_peer_address(self->comm, kept, 1, (void **)&neighbours));
  *kept = *partly_freed = 10 + self->rank;
  if (self->rank == 0) cot_free(partly_freed);
  if (self->rank == self->size - 1) {
    stall_in_a_put(self, memory, self->argument ? 0.7 : 0);
    require_status(job_shrink(self), COT_EXCLUDED, "too late");
    require(*kept == 10 + self->rank);
    return;
  }
  require_ok(shrink_without_the_last(self));
  require(*kept == 10 + self->rank && (self->rank == 0 || *partly_freed == *kept));
  *kept = 20 + self->rank;
  reuse(self, memory);
  if (self->rank == 0 && neighbours) require(*neighbours == 21);
  require_working(self->comm);
  cot_free(memory);
  cot_free(kept);
  if (self->rank != 0) cot_free(partly_freed);
}

static void a_stalled_put_goes_nowhere(void **state) {
  (void)state;
  job_run((job){.size = 4}, exclude_a_writer);
  job_run((job){.size = 4, .hosts = "aaba"}, exclude_a_writer);
  job_run((job){.size = 4, .hosts = "aaba", .transport = "ucx"}, exclude_a_writer);
}

static void a_put_by_a_thread_of_the_same_process_is_waited_for(void **state) {
  (void)state;
  job_run((job){.size = 3, .threads = 3, .argument = "wakes by itself"}, exclude_a_writer);
}

static void lose_a_survivor_during_the_move(job_rank *self) {
  int32_t *memory;
  require_ok(cot_alloc(self->comm, BYTES, (void **)&memory));
  if (self->rank == 3) {
    stall_in_a_put(self, memory, 0);
    return;
  }
  if (self->rank == 2) {
    sandbox_refuse(SYS_pwrite64, ENOSPC);
    require_status(shrink_without_the_last(self), COT_OUT_OF_MEMORY, "could not move symmetric memory");
    return;
  }
  require_ok(shrink_without_the_last(self));
  require_status(cot_comm_status(self->comm), COT_PEER_LOST, "rank 2");
  memory[COUNT - 1] = 5;
  if (self->rank == 0) job_raise(self, REUSED);
  job_await(self, WOKEN, 1);
  require_ok(job_shrink(self));
  require(memory[COUNT - 1] == 5);
  reuse(self, memory);
  cot_free(memory);
}

static void the_memory_is_safe_even_if_the_move_fails(void **state) {
  (void)state;
  job_run((job){.size = 4}, lose_a_survivor_during_the_move);
}

static void shrink_without_room(job_rank *self) {
  sandbox_enter_cgroup();
  require_ok(job_join(self));
  int32_t *memory;
  require_ok(cot_alloc(self->comm, 32 << 20, (void **)&memory));
  if (self->rank == 2) {
    stall_in_a_put(self, memory, 0);
    return;
  }
  require_status(shrink_without_the_last(self), COT_OUT_OF_MEMORY, "could not move*control group");
  job_raise(self, REUSED);
}

static void a_move_that_would_not_fit_is_refused(void **state) {
  (void)state;
  sandbox_make_cgroup((cgroup_limit){"memory", "memory.limit_in_bytes", "140M", "memory.max", "140M"});
  job_run((job){.size = 3, .unjoined = true}, shrink_without_room);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_stalled_put_goes_nowhere),
      cmocka_unit_test(a_put_by_a_thread_of_the_same_process_is_waited_for),
      cmocka_unit_test(the_memory_is_safe_even_if_the_move_fails),
  };
  // A sanitizer's own memory would fill the control group.
  const struct CMUnitTest limited[] = {
      cmocka_unit_test_teardown(a_move_that_would_not_fit_is_refused, sandbox_remove_cgroup)};
  return cmocka_run_group_tests(tests, NULL, NULL) +
         (SANITIZED ? 0 : cmocka_run_group_tests(limited, NULL, NULL));
}

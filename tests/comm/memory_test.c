// Symmetric memory. container_test.c has the cases in which one rank cannot have it.
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/peek.h"
#include "support/sandbox.h"

enum { COUNT = 200000, BYTES = COUNT * sizeof(int32_t) };

static int32_t *allocate(cot_comm *comm) {
  int32_t *values = NULL;
  require_ok(cot_alloc(comm, BYTES, (void **)&values));
  require((uintptr_t)values % (size_t)getpagesize() == 0);
  for (int i = 0; i < COUNT; i++) require(values[i] == 0);
  return values;
}

// Large enough for peers to read `values` in place.
static void require_sum_from(cot_comm *comm, int32_t *values) {
  int size = cot_comm_size(comm);
  int32_t *sums = malloc(BYTES);
  require(sums);
  for (int i = 0; i < COUNT; i++) values[i] = i + cot_comm_rank(comm);
  require_ok(cot_all_reduce(comm, values, sums, COUNT, COT_S32, COT_SUM, NULL));
  for (int i = 0; i < COUNT; i++) require(sums[i] == i * size + size * (size - 1) / 2);
  free(sums);
}

static void use_elsewhere(job_rank *self) {
  void *nothing = self;
  require_ok(cot_alloc(self->comm, 0, &nothing));
  require(!nothing);
  int32_t *from_parent = allocate(self->comm);
  cot_comm *pair = NULL;
  require_ok(cot_comm_split(self->comm, self->rank / 2, 0, NULL, &pair));
  int32_t *from_pair = allocate(pair);
  require_sum_from(pair, from_parent);
  // Half of the ranks cannot reach each of these.
  require_sum_from(self->comm, from_pair);
  require_sum_from(self->comm, self->rank % 2 ? from_pair : from_parent);

  cot_clique_id id;
  require_ok(cot_clique_id_create(&id));
  require_ok(cot_broadcast(self->comm, &id, &id, sizeof id, COT_U8, 0, NULL));
  cot_comm_destroy(pair);
  cot_comm_destroy(self->comm);
  require_ok(cot_comm_create(&id, self->size, self->size - 1 - self->rank, &self->options, &self->comm));
  require(from_parent[7] == 7 + (self->rank % 2 ? 1 : self->rank));
  require_sum_from(self->comm, from_parent);
  require_sum_from(self->comm, from_pair);
  cot_free(from_parent);
  cot_free(from_pair);
}

static void it_serves_other_communicators_and_outlives_its_own(void **state) {
  (void)state;
  for (int threads = 1; threads <= 4; threads++) job_run((job){.size = 4, .threads = threads}, use_elsewhere);
}

static size_t bytes_held(job_rank *self) {
  require_ok(cot_barrier(self->comm, NULL));
  struct stat about;
  require(fstat(group_descriptor(&peek_endpoint(self->comm)->group), &about) == 0);
  require_ok(cot_barrier(self->comm, NULL));
  return (size_t)about.st_blocks * 512;
}

static void free_one_by_one(job_rank *self) {
  int32_t *ordinary = malloc(BYTES);
  require(ordinary);
  size_t held = bytes_held(self);
  int mappings = census_take().shared_mappings;
  require_ok(cot_barrier(self->comm, NULL));
  int32_t *values = allocate(self->comm);
  for (int freeing = 0; freeing < self->size; freeing++) {
    require(bytes_held(self) >= held + (size_t)(self->size - freeing) * BYTES);
    require_sum_from(self->comm, values);
    if (self->rank == freeing) {
      cot_free(values);
      values = ordinary;
    }
    require_ok(cot_barrier(self->comm, NULL));
    require(self->rank == freeing || values[COUNT - 1] == COUNT - 1 + self->rank);
  }
  require(bytes_held(self) == held && census_take().shared_mappings == mappings);

  // Nor does a refused allocation keep anything.
  if (self->rank == self->size - 1) sandbox_refuse(SYS_fallocate, ENOSPC);
  require_ok(cot_barrier(self->comm, NULL));
  void *refused = self;
  require_status(cot_alloc(self->comm, BYTES, &refused), COT_OUT_OF_MEMORY, "alloc failed on rank");
  require(!refused && bytes_held(self) == held && census_take().shared_mappings == mappings);
  free(ordinary);
}

static void pages_return_when_the_last_rank_frees(void **state) {
  (void)state;
  for (int threads = 1; threads <= 3; threads++)
    job_run((job){.size = 3, .threads = threads}, free_one_by_one);
}

// Untouched pages of the input read as zeros at no cost, and the output is a small file mapped over and over.
static void reduce_past_two_to_the_31(job_rank *self) {
  const size_t window = 8 << 20;
  const size_t count = ((size_t)1 << 31) + window;
  const size_t marks[] = {count - window, count - window + 12345, count - 1};
  uint8_t *src =
      mmap(NULL, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  uint8_t *dst =
      mmap(NULL, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  int file = memfd_create("window", MFD_CLOEXEC);
  require(src != MAP_FAILED && dst != MAP_FAILED && ftruncate(file, (off_t)window) == 0);
  madvise(src, count, MADV_HUGEPAGE);
  for (size_t at = 0; self->rank == 0 && at < count - window; at += window)
    require(mmap(dst + at, window, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) !=
            MAP_FAILED);
  memset(dst + count - window, 0xff, window);
  for (size_t i = 0; i < LENGTH_OF(marks); i++) src[marks[i]] = (uint8_t)(1 + self->rank);
  require_ok(cot_reduce(self->comm, src, dst, count, COT_U8, COT_SUM, 0, NULL));
  for (size_t at = count - window; self->rank == 0 && at < count; at++) require(dst[at] == 3 * src[at]);
}

static void more_than_two_to_the_31_elements(void **state) {
  (void)state;
  job_run((job){.size = 2}, reduce_past_two_to_the_31);
}

static void allocate_large_parts(job_rank *self) {
  enum { HUGE_PAGE = 2 << 20 };
  for (size_t bytes = HUGE_PAGE; bytes < 3 * (size_t)HUGE_PAGE; bytes += HUGE_PAGE / 2) {
    char *own = NULL;
    char *theirs = NULL;
    require_ok(cot_alloc(self->comm, bytes, (void **)&own));
    require_ok(cot_peer_address(self->comm, own, 1 - self->rank, (void **)&theirs));
    require((uintptr_t)own % HUGE_PAGE == (size_t)self->rank * bytes % HUGE_PAGE);
    require(own[0] == 0 && own[bytes - 1] == 0);
    memset(own, 1 + self->rank, bytes);
    require_ok(cot_barrier(self->comm, NULL));
    require(theirs[0] == 2 - self->rank && theirs[bytes - 1] == theirs[0]);
    cot_free(own);
  }
}

static void large_parts_start_where_huge_pages_can(void **state) {
  (void)state;
  job_run((job){.size = 2}, allocate_large_parts);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_serves_other_communicators_and_outlives_its_own),
      cmocka_unit_test(large_parts_start_where_huge_pages_can),
      cmocka_unit_test(pages_return_when_the_last_rank_frees),
  };
  const struct CMUnitTest large[] = {cmocka_unit_test(more_than_two_to_the_31_elements)};
  return cmocka_run_group_tests(tests, NULL, NULL) +
         (SANITIZED ? 0 : cmocka_run_group_tests(large, NULL, NULL));
}

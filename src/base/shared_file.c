#include "base/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

cot_status shared_file_create(int *descriptor) {
  *descriptor = memfd_create(SHARED_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (*descriptor < 0) return FAIL_ERRNO(errno, "create shared memory with memfd_create");
  if (fcntl(*descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0) return COT_OK;
  cot_status status = FAIL_ERRNO(errno, "seal shared memory");
  close(*descriptor);
  return status;
}

cot_status shared_file_commit(int descriptor, uint64_t offset, size_t bytes, _Atomic uint64_t *pulse) {
  // Older kernels undo a whole request when a signal arrives, so each must fit between a profiler's ticks.
  enum { PIECE_BYTES = 256 << 10 };
  // Past this limit the kernel would send SIGXFSZ.
  struct rlimit limit;
  int error = getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur ? EFBIG : 0;
  for (size_t done = 0; !error && done < bytes;) {
    size_t piece = min_size(PIECE_BYTES, bytes - done);
    if (fallocate(descriptor, 0, (off_t)(offset + done), (off_t)piece) == 0) {
      done += piece;
      if (pulse) atomic_fetch_add_explicit(pulse, 2, memory_order_relaxed);
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  return error ? FAIL_ERRNO(error, "get %zu bytes of shared memory", bytes) : COT_OK;
}

void shared_file_discard(int descriptor, uint64_t offset, size_t bytes) {
  fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

size_t shared_file_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

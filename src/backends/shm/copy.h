// Copies and reductions, into staging and out to the caller.
#pragma once

#include <string.h>

#include "backends/shm/shm.h"

// For the sizes that fit a slot, a call would cost more than the copy.
ALWAYS_INLINE void copy_bytes(const shm_endpoint *shm, char *dst, const char *src, size_t bytes) {
  if (bytes > 16) {
    shm->kernels->copy(dst, src, bytes);
  } else if (bytes >= 8) {
    memcpy(dst, src, 8);
    memcpy(dst + bytes - 8, src + bytes - 8, 8);
  } else if (bytes >= 4) {
    memcpy(dst, src, 4);
    memcpy(dst + bytes - 4, src + bytes - 4, 4);
  } else if (bytes > 0) {
    dst[0] = src[0];
    dst[bytes / 2] = src[bytes / 2];
    dst[bytes - 1] = src[bytes - 1];
  }
}

// `dst` may be `src`, in a call that is in place.
ALWAYS_INLINE void copy_result(const shm_endpoint *shm, char *dst, const char *src, size_t bytes,
                               bool streaming) {
  if (dst == src) return;
  if (streaming) {
    shm->kernels->copy_streaming(dst, src, bytes);
  } else {
    copy_bytes(shm, dst, src, bytes);
  }
}

ALWAYS_INLINE void copy_outbound(const shm_endpoint *shm, copy_habit *habit, char *dst, const char *src,
                                 size_t bytes) {
  if (bytes < OUTBOUND_TIMED_FROM) {
    copy_bytes(shm, dst, src, bytes);
  } else {
    outbound_copy(habit, shm->kernels, dst, src, bytes);
  }
}

// Reduces that many bytes of all ranks' `sources`.
ALWAYS_INLINE void fold(const shm_endpoint *shm, const collective *call, char *dst,
                        const void *const *sources, size_t bytes, bool streaming) {
  kernels_reduce(shm->kernels->reduce[call->dtype][call->reduction], dst, sources, shm->size,
                 dtype_count(call->dtype, bytes), streaming);
}

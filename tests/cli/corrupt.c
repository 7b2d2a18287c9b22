// Preloaded into `coterie bench`, to spoil one bit of the last rank's result of reduce-scatter.
#include <coterie/coterie.h>
#include <dlfcn.h>

cot_status cot_reduce_scatter(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype,
                              cot_reduction reduction, cot_stream *stream) {
  __typeof__(cot_reduce_scatter) *real = dlsym(RTLD_NEXT, "cot_reduce_scatter");
  cot_status status = real(comm, src, dst, count, dtype, reduction, stream);
  if (cot_comm_rank(comm) == cot_comm_size(comm) - 1) ((char *)dst)[(count - 1) * cot_dtype_size(dtype)] ^= 1;
  return status;
}

// The C side of python_call.py: the same calls on the same buffers, without the interpreter.
#include <coterie/coterie.h>

cot_status repeat_all_reduce(cot_comm *comm, const float *src, float *dst, size_t count, int calls);

cot_status repeat_all_reduce(cot_comm *comm, const float *src, float *dst, size_t count, int calls) {
  cot_status status = COT_OK;
  for (int call = 0; call < calls && status == COT_OK; call++)
    status = cot_all_reduce(comm, src, dst, count, COT_F32, COT_SUM, NULL);
  return status;
}

#include <coterie/memory.h>

#include "backends/nccl/memory.h"
#include "comm/ordering.h"
#include "transport/ucx/rma.h"

cot_status cot_alloc(cot_comm *comm, size_t bytes, void **out) {
  if (out) *out = NULL;
  TRY(comm_check(comm));
  if (!out) return ordering_refuse(comm, OP_ALLOC, FAIL(COT_INVALID_ARGUMENT, "out is NULL"));
  collective call = {.signature = {.count = bytes, .kind = OP_ALLOC}, .op = OP_ALLOC, .bytes = bytes};
  ordering_admit(comm, &call);
  TRY(ordering_drain(comm));
  return comm->endpoint->backend->alloc(comm->endpoint, &call, out);
}

cot_status cot_alloc_local(cot_device *device, size_t bytes, void **out) {
  TRY(CLEAR_OUTPUT(out));
  if (device && device->ops == &cuda_ops) return nccl_alloc_local(device, bytes, out);
  return FAIL(COT_UNSUPPORTED, "cot_alloc_local is for a GPU, not for the device %s",
              cot_device_name(device));
}

void cot_free(void *memory) {
  for (const backend *const *each = backend_list; memory && *each; each++) {
    if ((*each)->free(memory)) break;
  }
  if (memory) rma_forget_memory(memory);
}

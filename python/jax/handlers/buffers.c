#include "buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23  // Linux 5.14; older kernels refuse it, which does no harm
#endif

typedef struct {
  bool known;
  cot_dtype dtype;
  unsigned packed_bits;  // 0 for whole bytes
} element_type;

// XLA widens the other floating types before a collective.
static const element_type types[] = {
    [XLA_FFI_DataType_PRED] = {true, COT_PRED, 0}, [XLA_FFI_DataType_S1] = {true, COT_S8, 1},
    [XLA_FFI_DataType_S2] = {true, COT_S8, 2},     [XLA_FFI_DataType_S4] = {true, COT_S8, 4},
    [XLA_FFI_DataType_S8] = {true, COT_S8, 0},     [XLA_FFI_DataType_S16] = {true, COT_S16, 0},
    [XLA_FFI_DataType_S32] = {true, COT_S32, 0},   [XLA_FFI_DataType_S64] = {true, COT_S64, 0},
    [XLA_FFI_DataType_U1] = {true, COT_U8, 1},     [XLA_FFI_DataType_U2] = {true, COT_U8, 2},
    [XLA_FFI_DataType_U4] = {true, COT_U8, 4},     [XLA_FFI_DataType_U8] = {true, COT_U8, 0},
    [XLA_FFI_DataType_U16] = {true, COT_U16, 0},   [XLA_FFI_DataType_U32] = {true, COT_U32, 0},
    [XLA_FFI_DataType_U64] = {true, COT_U64, 0},   [XLA_FFI_DataType_F16] = {true, COT_F16, 0},
    [XLA_FFI_DataType_BF16] = {true, COT_BF16, 0}, [XLA_FFI_DataType_F32] = {true, COT_F32, 0},
    [XLA_FFI_DataType_F64] = {true, COT_F64, 0},   [XLA_FFI_DataType_C64] = {true, COT_C64, 0},
    [XLA_FFI_DataType_C128] = {true, COT_C128, 0},
};

static element_type type_of(const XLA_FFI_Buffer *buffer) {
  return (size_t)buffer->dtype < sizeof types / sizeof *types ? types[buffer->dtype] : (element_type){0};
}

// XLA often takes a large output straight from the kernel. Faulting its pages in one by one would take
// several times as long as the collective.
static void fault_in(const array *output) {
  enum { LARGE_BYTES = 256 << 10, HUGE_BYTES = 4 << 20 };
  size_t bytes = array_bytes(output);
  if (bytes < LARGE_BYTES) return;
  size_t page = (size_t)getpagesize();
  char *start = output->data + (page - (uintptr_t)output->data % page);
  unsigned char resident;
  if (mincore(start + bytes / 2 / page * page, page, &resident) != 0 || (resident & 1)) return;
  if (bytes >= HUGE_BYTES) madvise(start, bytes - 2 * page, MADV_HUGEPAGE);  // as NumPy does for its arrays
  madvise(start, bytes - 2 * page, MADV_POPULATE_WRITE);
}

cot_status buffer_open(const XLA_FFI_Buffer *buffer, bool output, array *out) {
  element_type type = type_of(buffer);
  *out = (array){.count = 1, .rows = buffer->rank ? (size_t)buffer->dims[0] : 1, .dtype = type.dtype};
  for (int64_t i = 0; i < buffer->rank; i++) out->count *= (size_t)buffer->dims[i];
  if (!type.known) return call_fail(COT_UNSUPPORTED, "XLA's element type %d is unknown", (int)buffer->dtype);
  unsigned bits = type.packed_bits;
  if (!bits) {
    out->data = buffer->data;
    if (output) fault_in(out);
    return COT_OK;
  }
  TRY(call_allocate(out->count, &out->data));
  unsigned sign = type.dtype == COT_S8 ? 1U << (bits - 1) : 0;
  for (size_t i = 0; i < out->count; i++) {
    unsigned value = ((const uint8_t *)buffer->data)[i * bits / 8] >> (i * bits % 8) & ((1U << bits) - 1);
    out->data[i] = (char)((value ^ sign) - sign);
  }
  return COT_OK;
}

void buffer_close(const XLA_FFI_Buffer *buffer, const array *opened, bool output) {
  unsigned bits = type_of(buffer).packed_bits;
  if (!bits || !opened->data) return;
  if (output) {
    uint8_t *packed = memset(buffer->data, 0, (opened->count * bits + 7) / 8);
    for (size_t i = 0; i < opened->count; i++)
      packed[i * bits / 8] |= ((uint8_t)opened->data[i] & ((1U << bits) - 1)) << (i * bits % 8);
  }
  free(opened->data);
}

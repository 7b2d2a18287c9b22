#include "program/links.h"

#include <coterie/coterie.h>

// A slot's signal holds one more than its message's number, above a digest of the message's type and size.
enum { DIGEST_BITS = 20 };

static uint64_t *signal_at(const cot_executor *executor, size_t end, const device_link *link,
                           uint64_t message) {
  return (uint64_t *)(executor->symmetric + end) + message % link->slots;
}

static char *slot_at(const cot_executor *executor, size_t end, const device_link *link, uint64_t message) {
  return executor->symmetric + end + link_signal_bytes(link) + message % link->slots * link->slot_bytes;
}

static uint64_t announcement(uint64_t message, const cot_shape *shape) {
  return (message + 1) << DIGEST_BITS | link_shape_digest(shape) >> (64 - DIGEST_BITS);
}

// Tells the sender that it may write.
static cot_status make_room(cot_executor *executor, const device_link *in, uint64_t message) {
  return cot_signal(executor->world, signal_at(executor, in->peer_offset, in, message), COT_SIGNAL_SET,
                    message + 1, (int)in->own.peer, executor->stream);
}

cot_status links_expect(cot_executor *executor, const device_link *in, uint64_t message) {
  return in->targets ? make_room(executor, in, message) : COT_OK;
}

cot_status links_put(cot_executor *executor, const device_link *out, uint64_t message, const void *src,
                     const cot_shape *shape) {
  int peer = (int)out->own.peer;
  const link_target *direct = out->targets ? &out->targets[message % out->target_count] : NULL;
  if (direct && direct->shape != link_shape_digest(shape))
    return FAIL(COT_MISMATCH, "rank %d receives something other than %s", peer, shape_name(shape).chars);
  uint64_t ahead = direct ? 0 : out->slots;
  if (message >= ahead) {
    TRY(cot_signal_wait(executor->world, signal_at(executor, out->own.offset, out, message), COT_GE,
                        message - ahead + 1, peer, executor->stream));
  }
  if (out->staged) {
    char *stage = slot_at(executor, out->own.offset, out, message);
    TRY(launch_copy(executor, stage, src, shape->bytes));
    src = stage;
  }
  char *dst = direct ? executor->symmetric_storage + direct->offset
                     : slot_at(executor, out->peer_offset, out, message);
  return cot_put_signal(executor->world, src, dst, shape->element_count, shape->dtype,
                        signal_at(executor, out->peer_offset, out, message), COT_SIGNAL_SET,
                        announcement(message, shape), peer, executor->stream);
}

cot_status links_take(cot_executor *executor, const device_link *in, uint64_t message, void *dst,
                      const cot_shape *shape) {
  int source = (int)in->own.peer;
  const uint64_t *filled = signal_at(executor, in->own.offset, in, message);
  TRY(cot_signal_wait(executor->world, filled, COT_GE, (message + 1) << DIGEST_BITS, source,
                      executor->stream));
  if (in->targets) return COT_OK;
  if (!in->uniform) {
    uint64_t announced;
    TRY(launch_settle(executor));
    TRY(executor_move(executor, &announced, filled, sizeof announced));
    if (announced != announcement(message, shape))
      return FAIL(COT_MISMATCH, "rank %d sent something other than %s", source, shape_name(shape).chars);
  }
  TRY(launch_copy(executor, dst, slot_at(executor, in->own.offset, in, message), shape->bytes));
  return make_room(executor, in, message);
}

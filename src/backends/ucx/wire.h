// Frames between ranks, in order, as UCX active messages. A link is connected when it is first used.
//
// UCX never sees a caller's buffer, only a frame's copy of it. So a call can end at once, whatever its peer
// or the network is doing, and the link stays fit for a shrink. The wire's owner serialises all calls.
#pragma once

#include <coterie/transfer.h>

#include "base/call.h"
#include "base/status.h"

enum { FRAME_BYTES = 256 << 10 };  // the most data in one frame; a multiple of every element's size

_Static_assert(FRAME_BYTES >= COT_EAGER_BYTES, "a short message is one frame");

typedef struct {
  uint32_t sequence;  // this and the next are the wire's
  uint16_t link;
  uint8_t kind;
  uint8_t variant;
  uint64_t party;
  int32_t rank;  // the sender's, in that party
  int32_t tag;
  union {
    struct {
      call_signature call;
      uint64_t chain, message_bytes;
    };
    struct {
      uint64_t ticket, count, region, offset, value;
    };
  };
} frame_header;

typedef struct frame {
  struct frame *next;
  void *owner;
  size_t bytes;
  frame_header header;
  char data[];
} frame;

typedef struct {
  frame *first, *last;
} frame_queue;

// A copy, to be freed, or NULL if there is no memory.
frame *frame_copy(const frame_header *header, const void *data, size_t bytes);
void frame_push(frame_queue *queue, frame *item);
frame *frame_pop(frame_queue *queue);  // NULL if it is empty
void frame_clear(frame_queue *queue);

typedef struct wire wire;

// `data` is borrowed, and has no alignment. It may send.
typedef void wire_receiver(void *context, const frame_header *header, const char *data, size_t bytes);

// `interface` is the only one to use for TCP, or is empty to let UCX choose.
cot_status wire_open(const char *interface, int size, int own, wire_receiver *receiver, void *context,
                     wire **out);
void wire_close(wire *self);

const void *wire_address(const wire *self, size_t *bytes);

// Takes over the addresses of all links, which lie `stride` bytes apart. Nothing is sent before this.
void wire_learn(wire *self, char *addresses, size_t stride);

// Never fails or waits: trouble shows as the loss of the link. Returns the frame's number on that link.
uint64_t wire_send(wire *self, int to, const frame_header *header, const void *data, size_t bytes);

// Whether frames up to that number have left this process, so that they arrive even if it ends.
bool wire_sent(const wire *self, int link, uint64_t number);

// Whether few enough frames are waiting that bulk data should be sent.
bool wire_has_room(const wire *self, int link);

// Whether frames have gone either way; whether any has come; whether some still have to leave on such a link.
bool wire_used(const wire *self, int link);
bool wire_heard(const wire *self, int link);
bool wire_draining(const wire *self);

// Why the link is lost, or NULL. What had come before the loss has been received by then.
const char *wire_lost(const wire *self, int link);

// Returns whether anything happened.
bool wire_progress(wire *self);

// The descriptor to sleep on, or -1 if there is work to do first.
int wire_arm(wire *self);

// What one rank sends another at a time, and queues of copies of that.
#pragma once

#include <coterie/transfer.h>

#include "base/call.h"

enum { FRAME_BYTES = 256 << 10 };  // the most data in one frame; a multiple of every element's size

_Static_assert(FRAME_BYTES >= COT_EAGER_BYTES, "a short message is one frame");

typedef struct {
  uint64_t addressee;  // this and the next two are the wire's
  uint32_t sequence;
  uint16_t link;
  uint8_t kind;  // the wire keeps those from 128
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

// Returns `item`, which has room for the data or is NULL.
frame *frame_fill(frame *item, const frame_header *header, const void *data, size_t bytes);

// A copy, to be freed, or NULL if there is no memory.
frame *frame_copy(const frame_header *header, const void *data, size_t bytes);

void frame_push(frame_queue *queue, frame *item);
frame *frame_pop(frame_queue *queue);  // NULL if it is empty
void frame_clear(frame_queue *queue);

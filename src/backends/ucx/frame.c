#include "backends/ucx/frame.h"

#include <stdlib.h>
#include <string.h>

frame *frame_fill(frame *item, const frame_header *header, const void *data, size_t bytes) {
  if (!item) return NULL;
  item->bytes = bytes;
  item->header = *header;
  if (bytes) memcpy(item->data, data, bytes);
  return item;
}

frame *frame_copy(const frame_header *header, const void *data, size_t bytes) {
  return frame_fill(malloc(sizeof(frame) + bytes), header, data, bytes);
}

void frame_push(frame_queue *queue, frame *item) {
  item->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = item;
  queue->last = item;
}

frame *frame_pop(frame_queue *queue) {
  frame *item = queue->first;
  if (item) queue->first = item->next;
  return item;
}

void frame_clear(frame_queue *queue) {
  while (queue->first) free(frame_pop(queue));
}

#include <stdlib.h>
#include <string.h>

#include "backends/ucx/party.h"

static void append(transfer_list *list, transfer *item) {
  item->next = NULL;
  *(list->first ? &list->last->next : &list->first) = item;
  list->last = item;
}

// `before` is NULL for the first.
static transfer *remove_after(transfer_list *list, transfer *before) {
  transfer **link = before ? &before->next : &list->first;
  transfer *item = *link;
  *link = item->next;
  if (list->last == item) list->last = before;
  return item;
}

// Returns NULL, or the transfer with that peer and ticket and, in `before`, the one ahead of it.
static transfer *find_ticket(const transfer_list *list, const frame_header *header, transfer **before) {
  transfer *item = list->first;
  for (*before = NULL; item && (item->peer != header->rank || item->ticket != header->ticket);
       item = item->next)
    *before = item;
  return item;
}

static void retire(party *self, transfer_batch *batch) {
  message_state *mail = &self->mail;
  *(batch->previous ? &batch->previous->next : &mail->batches) = batch->next;
  if (batch->next) batch->next->previous = batch->previous;
  if (batch->event) {
    batch->next = mail->finished;
    mail->finished = batch;
    self->hub->events_due = true;
  }
  atomic_store(&batch->done, true);
  if (self->hub->sleepers) bell_ring(&self->hub->changed);
}

static void finish(party *self, transfer *done) {
  done->stage = MESSAGE_DONE;
  self->mail.moved++;
  if (--done->batch->unfinished == 0) retire(self, done->batch);
}

void messages_abandon(party *self) {
  message_state *mail = &self->mail;
  frame_clear(&mail->unexpected);
  mail->posted = mail->accepted = mail->offered = mail->sending = (transfer_list){0};
  while (mail->batches) {
    mail->batches->failed = true;
    retire(self, mail->batches);
  }
}

void messages_complete(party *self) {
  hub *station = self->hub;
  transfer_batch *oldest = NULL;
  for (transfer_batch *newest; (newest = self->mail.finished); oldest = newest) {
    self->mail.finished = newest->next;
    newest->next = oldest;
  }
  const char *reason = atomic_load(&self->closing) ? PARTY_DESTROYED : self->report.message;
  cot_status status = atomic_load(&self->closing)  ? COT_CANCELLED
                      : atomic_load(&self->failed) ? self->report.status
                                                   : COT_OK;
  pthread_mutex_unlock(&station->lock);
  for (transfer_batch *batch = oldest, *next; batch; batch = next) {
    next = batch->next;
    event_complete(batch->event, batch->failed ? status : COT_OK, batch->failed ? reason : "");
  }
  hub_lock(station);
}

// ---- Receiving.

static bool matches(const transfer *receive, const frame_header *header) {
  return receive->tag == header->tag && (receive->peer == header->rank || receive->peer == COT_ANY_RANK);
}

static cot_status pair(party *self, transfer *receive, const frame_header *header, const char *data,
                       size_t bytes) {
  receive->peer = header->rank;
  if (receive->sender) *receive->sender = header->rank;
  if (header->count != receive->count || header->variant != receive->dtype) {
    return FAIL(COT_MISMATCH, "with tag %d, rank %d sent %s[%zu] but rank %d receives %s[%zu]", receive->tag,
                header->rank, cot_dtype_name((cot_dtype)header->variant), (size_t)header->count, self->rank,
                cot_dtype_name(receive->dtype), receive->count);
  }
  if (header->kind == FRAME_OFFER) {
    receive->ticket = (uint32_t)header->ticket;
    append(&self->mail.accepted, receive);
    party_send(self, header->rank, (frame_header){.kind = FRAME_ACCEPT, .ticket = header->ticket}, NULL, 0);
    return COT_OK;
  }
  if (bytes != receive->bytes) return FAIL(COT_SYSTEM_ERROR, "rank %d sent a garbled message", header->rank);
  if (bytes) memcpy(receive->buffer, data, bytes);
  finish(self, receive);
  return COT_OK;
}

static cot_status open_message(party *self, const frame_header *header, const char *data, size_t bytes) {
  for (transfer *before = NULL, *item = self->mail.posted.first; item; before = item, item = item->next) {
    if (matches(item, header))
      return pair(self, remove_after(&self->mail.posted, before), header, data, bytes);
  }
  frame *kept = frame_copy(header, data, bytes);
  if (!kept)
    return FAIL(COT_OUT_OF_MEMORY, "no memory to keep a message from rank %d until its receive is posted",
                header->rank);
  frame_push(&self->mail.unexpected, kept);
  return COT_OK;
}

cot_status messages_receive(party *self, const frame_header *header, const char *data, size_t bytes) {
  message_state *mail = &self->mail;
  mail->moved++;
  self->peers[header->rank].messages_in++;
  if (header->kind == FRAME_EAGER || header->kind == FRAME_OFFER)
    return open_message(self, header, data, bytes);
  transfer *before = NULL;
  transfer *item =
      find_ticket(header->kind == FRAME_ACCEPT ? &mail->offered : &mail->accepted, header, &before);
  if (!item || bytes > item->bytes - item->moved)
    return FAIL(COT_SYSTEM_ERROR, "rank %d sent part of no known message", header->rank);
  if (header->kind == FRAME_ACCEPT) {
    item->stage = MESSAGE_SENDING;
    append(&mail->sending, remove_after(&mail->offered, before));
    return COT_OK;
  }
  memcpy(item->buffer + item->moved, data, bytes);
  item->moved += bytes;
  if (item->moved == item->bytes) finish(self, remove_after(&mail->accepted, before));
  return COT_OK;
}

static cot_status post_receive(party *self, transfer *receive) {
  frame_queue *queue = &self->mail.unexpected;
  for (frame *before = NULL, *kept = queue->first; kept; before = kept, kept = kept->next) {
    if (!matches(receive, &kept->header)) continue;
    *(before ? &before->next : &queue->first) = kept->next;
    if (queue->last == kept) queue->last = before;
    cot_status status = pair(self, receive, &kept->header, kept->data, kept->bytes);
    free(kept);
    return status;
  }
  append(&self->mail.posted, receive);
  return COT_OK;
}

// ---- Sending. Once a send's last frame is on its way, `moved` holds that frame's number.

cot_status messages_check_peer(party *self, const transfer *request) {
  if (party_check_source(self, request->peer) == COT_OK) return COT_OK;
  text name = {0};
  transfer_describe(request, &name);
  return FAIL(COT_PEER_LOST, "%s on rank %d: %s", name.chars, self->rank, cot_last_error());
}

static cot_status post_send(party *self, transfer *send) {
  if (party_gone(self, send->peer)) return messages_check_peer(self, send);
  bool eager = send->bytes <= COT_EAGER_BYTES;
  send->ticket = self->mail.tickets++;
  frame_header header = {.kind = eager ? FRAME_EAGER : FRAME_OFFER,
                         .variant = (uint8_t)send->dtype,
                         .tag = send->tag,
                         .ticket = send->ticket,
                         .count = send->count};
  uint64_t number = party_send(self, send->peer, header, send->buffer, eager ? send->bytes : 0);
  if (eager) send->moved = number;
  if (eager) send->stage = MESSAGE_LEAVING;
  append(eager ? &self->mail.sending : &self->mail.offered, send);
  return COT_OK;
}

static void send_pieces(party *self) {
  message_state *mail = &self->mail;
  for (transfer *before = NULL, *send = mail->sending.first, *next; send; send = next) {
    next = send->next;
    size_t room = send->stage == MESSAGE_SENDING ? party_room(self, send->peer) : 0;
    if (room) {
      size_t bytes = min_size(send->bytes - send->moved, room);
      uint64_t number =
          party_send(self, send->peer, (frame_header){.kind = FRAME_PIECE, .ticket = send->ticket},
                     send->buffer + send->moved, bytes);
      mail->moved++;
      self->peers[send->peer].pieces_out++;
      send->moved += bytes;
      if (send->moved == send->bytes) send->stage = MESSAGE_LEAVING;
      if (send->stage == MESSAGE_LEAVING) send->moved = number;
    }
    if (send->stage == MESSAGE_LEAVING && party_sent(self, send->peer, send->moved)) {
      finish(self, remove_after(&mail->sending, before));
    } else {
      before = send;
    }
  }
}

cot_status messages_turn(party *self, bool watching, bool *happened) {
  uint64_t before = self->mail.moved;
  send_pieces(self);
  *happened |= self->mail.moved != before;
  return watching ? messages_watch(self) : COT_OK;
}

void messages_start(party *self, transfer_batch *batch) {
  message_state *mail = &self->mail;
  hub *station = self->hub;
  batch->unfinished = batch->count;
  batch->failed = false;
  batch->previous = NULL;
  hub_lock(station);
  batch->next = mail->batches;
  if (batch->next) batch->next->previous = batch;
  mail->batches = batch;
  cot_status status = party_status(self);
  for (size_t i = 0, count = batch->count; i < count && status == COT_OK; i++) {
    transfer *request = &batch->transfers[i];
    request->batch = batch;
    request->moved = 0;
    request->stage = MESSAGE_WAITING;
    status = request->direction == COT_SEND ? post_send(self, request) : post_receive(self, request);
  }
  if (status != COT_OK) party_fail(self, status);
  party_turn(self, false);
  if (mail->batches) hub_rouse(station);
  // A party that has left is not on the hub's list.
  if (mail->finished) messages_complete(self);
  hub_complete(station);
  hub_unlock(station);
}

// Matching receives with messages, and the records that carry a message.
//
// A short message is sent at once, and kept by its receiver if no receive is posted. A long one is offered,
// and sent when accepted. Either way it goes in pieces, so that the sender's copy and the receiver's overlap.
#include <stdlib.h>

#include "backends/shm/copy.h"

static void push(transfer_queue *queue, transfer *item) {
  item->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = item;
  queue->last = item;
}

// `before` is NULL for the first.
static transfer *take_after(transfer_queue *queue, transfer *before) {
  transfer **link = before ? &before->next : &queue->first;
  transfer *item = *link;
  *link = item->next;
  if (queue->last == item) queue->last = before;
  return item;
}

static transfer *take_matching(transfer_queue *queue, int peer, int tag) {
  for (transfer *before = NULL, *item = queue->first; item; before = item, item = item->next) {
    if (item->tag == tag && (item->peer == peer || item->peer == COT_ANY_RANK || peer == COT_ANY_RANK))
      return take_after(queue, before);
  }
  return NULL;
}

static void count_record(mailbox *box) {
  atomic_store_explicit(&box->records_moved,
                        atomic_load_explicit(&box->records_moved, memory_order_relaxed) + 1,
                        memory_order_relaxed);
}

static bool streams(const shm_endpoint *shm, const transfer *message) {
  return tuning_streams(&shm->tuned, message->bytes);
}

static inline char *parcel_address(const peer_link *link, int parcel) {
  const channel_end *home = parcel & PARCEL_FOREIGN ? &link->in : &link->out;
  return home->shared->data + home->ring_bytes + (size_t)((parcel & ~PARCEL_FOREIGN) - 1) * PARCEL_BYTES;
}

// ---- Sending.

ALWAYS_INLINE void publish_piece(shm_endpoint *shm, peer_link *link, const transfer *send, record_kind kind,
                                 size_t offset, size_t bytes) {
  int parcel = NO_PARCEL;
  if (bytes >= PARCEL_FROM_BYTES && bytes <= PARCEL_BYTES && link->parcel_count > 0) {
    parcel = link->parcels[--link->parcel_count];
    copy_bytes(shm, parcel_address(link, parcel), send->buffer + offset, bytes);
  } else if (bytes) {
    copy_outbound(shm, &link->habit, channel_piece(&link->out, bytes), send->buffer + offset, bytes);
  }
  record *next = channel_record(&link->out);
  next->count = send->count;
  next->dtype = (uint8_t)send->dtype;
  next->tag = send->tag;
  channel_publish(&link->out, kind, bytes, parcel);
}

static bool write_record(shm_endpoint *shm, peer_link *link, transfer *send) {
  bool offers = send->stage == STAGE_NEW && send->bytes > COT_EAGER_BYTES;
  size_t piece = offers ? 0 : min_size(send->bytes - send->moved, tuning_piece_bytes(send->bytes));
  if (!channel_reserve(&link->out, &piece)) return false;
  if (offers) channel_record(&link->out)->ticket = send->ticket;
  publish_piece(shm, link, send,
                offers                     ? RECORD_OFFER
                : send->stage == STAGE_NEW ? RECORD_EAGER
                                           : RECORD_PIECE,
                send->moved, piece);
  send->stage = offers ? STAGE_OFFERED : STAGE_MOVING;
  send->moved += piece;
  if (offers) push(&link->offered, take_after(&link->sending, NULL));
  if (send->moved == send->bytes) mailbox_finish(&shm->mail, take_after(&link->sending, NULL));
  return true;
}

static bool write_acceptance(peer_link *link) {
  size_t no_piece = 0;
  if (!channel_reserve(&link->out, &no_piece)) return false;
  transfer *receive = take_after(&link->accepting, NULL);
  channel_record(&link->out)->ticket = receive->ticket;
  channel_publish(&link->out, RECORD_ACCEPT, 0, NO_PARCEL);
  push(&link->accepted, receive);
  return true;
}

static void write_records(shm_endpoint *shm, peer_link *link) {
  uint64_t start = link->out.records;
  while (link->accepting.first && write_acceptance(link)) count_record(&shm->mail);
  // A receiver that keeps up must not keep this thread from its other channels.
  size_t end = link->out.bytes + link->out.ring_bytes / 2;
  while (link->sending.first && link->out.bytes < end && write_record(shm, link, link->sending.first))
    count_record(&shm->mail);
  if (link->out.records != start) bell_ring(&shm->group.table->members[link->peer].mail);
}

// ---- Receiving.

// The current record's piece, to be read at once. If it came in a parcel, this rank now holds that.
static inline const char *take_piece(peer_link *link, size_t bytes) {
  int parcel = channel_record(&link->in)->parcel;
  if (parcel == NO_PARCEL) return channel_piece(&link->in, bytes);
  link->parcels[link->parcel_count++] = (uint8_t)(parcel ^ PARCEL_FOREIGN);
  return parcel_address(link, parcel ^ PARCEL_FOREIGN);
}

static cot_status match(const shm_endpoint *shm, transfer *receive, int sender, size_t count,
                        cot_dtype dtype) {
  receive->peer = sender;
  receive->stage = STAGE_MOVING;
  if (receive->sender) *receive->sender = sender;
  if (LIKELY(count == receive->count && dtype == receive->dtype)) return COT_OK;
  return FAIL(COT_MISMATCH, "with tag %d, rank %d sent %s[%zu] but rank %d receives %s[%zu]", receive->tag,
              sender, cot_dtype_name(dtype), count, shm->rank, cot_dtype_name(receive->dtype),
              receive->count);
}

static cot_status accept_offer(shm_endpoint *shm, transfer *receive, uint32_t ticket) {
  peer_link *link = NULL;
  TRY(links_connect(shm, receive->peer, &link));
  receive->ticket = ticket;
  push(&link->accepting, receive);
  return COT_OK;
}

static cot_status keep_unexpected(mailbox *box, peer_link *link, const record *opening) {
  size_t bytes = opening->kind == RECORD_EAGER ? opening->count * dtype_table[opening->dtype].size : 0;
  transfer *kept = shelf_take(&box->early, sizeof *kept + bytes);
  if (!kept)
    return FAIL(COT_OUT_OF_MEMORY, "no memory to keep a message from rank %d until its receive is posted",
                link->peer);
  *kept = (transfer){.buffer = (char *)(kept + 1),
                     .count = opening->count,
                     .bytes = bytes,
                     .dtype = (cot_dtype)opening->dtype,
                     .peer = link->peer,
                     .tag = opening->tag,
                     .ticket = opening->ticket,
                     .stage = opening->kind == RECORD_EAGER ? STAGE_MOVING : STAGE_OFFERED};
  push(&box->unexpected, kept);
  if (opening->kind == RECORD_EAGER) link->filling = kept;
  return COT_OK;
}

static void forget_unexpected(mailbox *box, transfer *kept) {
  shelf_give_back(&box->early, kept, sizeof *kept + kept->bytes);
}

static cot_status open_message(shm_endpoint *shm, peer_link *link, const record *opening) {
  transfer *receive = take_matching(&shm->mail.posted, link->peer, opening->tag);
  if (!receive) return keep_unexpected(&shm->mail, link, opening);
  TRY(match(shm, receive, link->peer, opening->count, (cot_dtype)opening->dtype));
  if (opening->kind == RECORD_OFFER) return accept_offer(shm, receive, opening->ticket);
  link->filling = receive;
  return COT_OK;
}

static void release_offered(peer_link *link, uint32_t ticket) {
  transfer *before = NULL;
  for (transfer *send = link->offered.first; send->ticket != ticket; send = send->next) before = send;
  push(&link->sending, take_after(&link->offered, before));
}

static void read_piece(shm_endpoint *shm, peer_link *link, size_t bytes) {
  if (!link->filling) link->filling = take_after(&link->accepted, NULL);
  transfer *receive = link->filling;
  if (bytes)
    copy_result(shm, receive->buffer + receive->moved, take_piece(link, bytes), bytes, streams(shm, receive));
  receive->moved += bytes;
  if (receive->moved < receive->bytes) return;
  link->filling = NULL;
  if (receive->batch) mailbox_finish(&shm->mail, receive);
}

// A message that nobody has asked for is best left in the channel, from which it will need only one copy.
static cot_status read_records(shm_endpoint *shm, peer_link *link, bool drain) {
  size_t end = drain ? SIZE_MAX : link->in.bytes + link->in.ring_bytes / 2;
  for (int turn = 0; turn < CHANNEL_RECORDS && link->in.bytes < end && (drain || shm->mail.batches); turn++) {
    const record *next = channel_peek(&link->in);
    if (!next) break;
    record_kind kind = (record_kind)next->kind;
    size_t bytes = next->piece_bytes;
    if (kind == RECORD_ACCEPT) release_offered(link, next->ticket);
    if (kind == RECORD_EAGER || kind == RECORD_OFFER) TRY(open_message(shm, link, next));
    if (kind == RECORD_EAGER || kind == RECORD_PIECE) read_piece(shm, link, bytes);
    count_record(&shm->mail);
    if (channel_consume(&link->in)) bell_ring(&shm->group.table->members[link->peer].mail);
  }
  return COT_OK;
}

static cot_status claim_unexpected(shm_endpoint *shm, transfer *receive, const transfer *kept) {
  TRY(match(shm, receive, kept->peer, kept->count, kept->dtype));
  if (kept->stage == STAGE_OFFERED) return accept_offer(shm, receive, kept->ticket);
  copy_bytes(shm, receive->buffer, kept->buffer, kept->moved);
  receive->moved = kept->moved;
  if (receive->moved < receive->bytes) {
    shm->mail.by_rank[kept->peer]->filling = receive;
  } else {
    mailbox_finish(&shm->mail, receive);
  }
  return COT_OK;
}

static cot_status post_receive(shm_endpoint *shm, transfer *receive) {
  if (UNLIKELY(!shm->mail.early.block)) TRY(shelf_open(&shm->mail.early));
  transfer *kept = take_matching(&shm->mail.unexpected, receive->peer, receive->tag);
  if (!kept) {
    push(&shm->mail.posted, receive);
    return COT_OK;
  }
  cot_status status = claim_unexpected(shm, receive, kept);
  forget_unexpected(&shm->mail, kept);
  return status;
}

cot_status messages_post(shm_endpoint *shm, transfer *request) {
  if (request->direction == COT_RECV) return post_receive(shm, request);
  peer_link *link = NULL;
  TRY(links_connect(shm, request->peer, &link));
  request->ticket = link->tickets++;
  push(&link->sending, request);
  write_records(shm, link);
  // The receiver may have to be summoned, which is up to a waiter that may be asleep.
  if (UNLIKELY(link->sending.first)) bell_ring(&shm->group.self->mail);
  return COT_OK;
}

cot_status messages_move(shm_endpoint *shm, bool drain) {
  mailbox *box = &shm->mail;
  TRY(links_discover(shm));
  int count = box->link_count;
  if (++box->first_served >= count) box->first_served = 0;
  for (int served = 0, at = box->first_served; served < count; served++, at = at + 1 < count ? at + 1 : 0) {
    peer_link *link = box->links[at];
    if (link->in.shared) TRY(read_records(shm, link, drain));
    if (link->sending.first || link->accepting.first) write_records(shm, link);
  }
  return COT_OK;
}

static inline bell *no_record(void *context) {
  static bell unused;
  return channel_peek(context) ? NULL : &unused;
}

bool messages_shortcut(shm_endpoint *shm, const transfer *request) {
  mailbox *box = &shm->mail;
  size_t bytes = request->bytes;
  peer_link *link = request->peer == COT_ANY_RANK ? NULL : box->by_rank[request->peer];
  if (!link || box->batches || bytes > tuning_piece_bytes(bytes) || group_failed(&shm->group)) return false;
  member *peer = &shm->group.table->members[link->peer];
  if (request->direction == COT_SEND) {
    size_t piece = bytes;
    if (!link->out.shared || !life_watched(atomic_load(&peer->life)) ||
        !channel_reserve(&link->out, &piece) || piece < bytes)
      return false;
    publish_piece(shm, link, request, RECORD_EAGER, 0, bytes);
    bell_ring(&peer->mail);
    return true;
  }
  if (!link->in.shared || box->unexpected.first) return false;
  if (shm_spins(shm) ? !wait_spin(no_record, &link->in) : !channel_peek(&link->in)) return false;
  const record *next = channel_record(&link->in);
  if (next->kind != RECORD_EAGER || next->tag != request->tag || next->dtype != request->dtype ||
      next->count != request->count || next->piece_bytes != bytes)
    return false;
  copy_bytes(shm, request->buffer, take_piece(link, bytes), bytes);
  if (request->sender) *request->sender = link->peer;
  if (channel_consume(&link->in)) bell_ring(&peer->mail);
  return true;
}

void messages_drop(mailbox *box) {
  while (box->unexpected.first) forget_unexpected(box, take_after(&box->unexpected, NULL));
  box->posted = (transfer_queue){0};
  for (int i = 0; i < box->link_count; i++) {
    peer_link *link = box->links[i];
    link->sending = link->offered = link->accepting = link->accepted = (transfer_queue){0};
    link->filling = NULL;
  }
}

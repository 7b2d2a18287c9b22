// The sender's side of the protocol. A short message goes at once, if its receiver has granted the credit.
// Any other is offered, and goes when it is accepted.
#include "p2p/engine.h"

// A receiver that keeps up must not keep this thread from its other peers.
enum { TURN_BYTES = 256 << 10 };

static cot_status connect_peer(p2p_peer *peer) {
  return LIKELY(peer->out) ? COT_OK : peer->via->ops->connect(peer->via, peer->rank, &peer->out);
}

bool sending_has_credit(p2p_engine *self, p2p_peer *peer, size_t bytes) {
  if (bytes > COT_EAGER_BYTES) return false;
  if (LIKELY(peer->spent + message_cost(bytes) <= peer->granted + self->window)) return true;
  peer->granted = peer->via->ops->granted(peer->via, peer->rank);
  return peer->spent + message_cost(bytes) <= peer->granted + self->window;
}

static bool write_frame(p2p_engine *self, p2p_peer *peer, message_frame_kind kind, transfer *request,
                        size_t *bytes) {
  frame_header header = {.kind = (uint8_t)kind,
                         .variant = (uint8_t)request->dtype,
                         .tag = request->tag,
                         .ticket = request->ticket,
                         .count = request->count};
  const char *data = *bytes ? request->buffer + request->moved : NULL;
  if (!peer->out->ops->send(peer->out, header, data, bytes, request->bytes, &request->mark)) return false;
  self->frames++;
  peer->frames_out++;
  return true;
}

// Writes the next frame of the first send, and adds to `*written`. Returns false if there was no room.
static bool write_send(p2p_engine *self, p2p_peer *peer, size_t *written) {
  transfer *send = transfer_of(peer->sending.first);
  bool opens = send->stage == STAGE_NEW;
  bool offers = opens && !sending_has_credit(self, peer, send->bytes);
  if (offers) engine_report(self, queue_table_reserve(&self->offered));
  size_t bytes = offers ? 0 : send->bytes - send->moved;
  if (self->stopped || !write_frame(self, peer,
                                    offers  ? FRAME_OFFER
                                    : opens ? FRAME_EAGER
                                            : FRAME_PIECE,
                                    send, &bytes))
    return false;
  *written += message_cost(bytes);
  send->batch->steps++;
  send->moved += bytes;
  send->stage = offers ? STAGE_OFFERED : STAGE_MOVING;
  if (opens && !offers) peer->spent += message_cost(send->bytes);
  if (!offers && send->moved < send->bytes) return true;
  queue_pop(&peer->sending);
  if (offers) {
    queue_table_push(&self->offered, engine_key(peer->rank, send->ticket), &send->node);
    peer->short_offers += send->bytes <= COT_EAGER_BYTES;
  } else {
    send->stage = STAGE_LEAVING;
    queue_push(&peer->leaving, &send->node);
  }
  return true;
}

static void write_frames(p2p_engine *self, p2p_peer *peer) {
  for (size_t none = 0; peer->accepting.first;) {
    transfer *receive = transfer_of(peer->accepting.first);
    if (!write_frame(self, peer, FRAME_ACCEPT, receive, &none)) break;
    queue_pop(&peer->accepting);
    if (transfer_is_external(receive, self->params.rank)) {
      engine_finish(self, receive);
    } else {
      queue_push(&peer->accepted, &receive->node);
    }
  }
  for (size_t written = 0; peer->sending.first && written < TURN_BYTES;) {
    if (!write_send(self, peer, &written)) break;
  }
  if (self->stopped) return;
  const connection_ops *ops = peer->out->ops;
  while (peer->leaving.first && (!ops->sent || ops->sent(peer->out, transfer_of(peer->leaving.first)->mark)))
    engine_finish(self, transfer_of(queue_pop(&peer->leaving)));

  bool has_output = peer->accepting.first || peer->sending.first || peer->leaving.first || peer->short_offers;
  if (has_output && !peer->has_output) queue_push(&self->peers_with_output, &peer->output_node);
  if (!has_output && peer->has_output) queue_remove(&self->peers_with_output, &peer->output_node);
  peer->has_output = has_output;
}

void sending_resume(p2p_engine *self) {
  fifo *peers = &self->peers_with_output;
  for (queue_node *node = peers->first, *next; node && !self->stopped; node = next) {
    next = queue_next(peers, node);
    write_frames(self, QUEUE_ITEM(node, p2p_peer, output_node));
  }
}

void sending_summon(p2p_engine *self) {
  fifo *peers = &self->peers_with_output;
  for (queue_node *node = peers->first; node; node = queue_next(peers, node)) {
    connection *out = QUEUE_ITEM(node, p2p_peer, output_node)->out;
    if (out->ops->summon) out->ops->summon(out);
  }
}

cot_status sending_post(p2p_engine *self, transfer *send) {
  p2p_peer *peer = self->by_rank[send->peer];
  // A short send would otherwise complete without anybody noticing that its receiver is gone.
  TRY(stalls_check_transfer(self, send));
  TRY(connect_peer(peer));
  if (peer->via != self->params.remote) peer->nearby = (shm_connection *)peer->out;
  send->ticket = peer->tickets++;
  queue_push(&peer->sending, &send->node);
  write_frames(self, peer);
  return COT_OK;
}

cot_status sending_accept(p2p_engine *self, p2p_peer *peer, transfer *receive) {
  TRY(connect_peer(peer));
  queue_push(&peer->accepting, &receive->node);
  write_frames(self, peer);
  return COT_OK;
}

cot_status sending_accepted(p2p_engine *self, p2p_peer *peer, uint32_t ticket) {
  uint64_t key = engine_key(peer->rank, ticket);
  transfer *send = transfer_of(queue_table_first(&self->offered, key));
  if (!send) return FAIL(COT_SYSTEM_ERROR, "rank %d asked for a message that was never offered", peer->rank);
  queue_table_remove(&self->offered, key, &send->node);
  if (transfer_is_external(send, self->params.rank)) {
    engine_finish(self, send);
    return COT_OK;
  }
  peer->short_offers -= send->bytes <= COT_EAGER_BYTES;
  send->stage = STAGE_MOVING;
  queue_push(&peer->sending, &send->node);
  write_frames(self, peer);
  return COT_OK;
}

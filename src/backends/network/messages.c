// The message engine's transport to the ranks of other hosts: each of its frames is one packet.
#include "backends/network/net_group.h"

static net_group *group_of(transport *base) {
  return (net_group *)((char *)base - offsetof(net_group, messages));
}

static int rank_of(const net_member *peer) { return (int)(peer - peer->group->members); }

static bool send_frame(connection *base, frame_header frame, const char *data, size_t *bytes,
                       size_t message_bytes, uint64_t *mark) {
  net_member *peer = (net_member *)base;
  net_group *self = peer->group;
  bool sent = net_group_has_room(self, rank_of(peer));
  if (sent) {
    bool last = *bytes <= PACKET_BYTES;
    frame.bytes = (uint32_t)(*bytes = min_size(*bytes, PACKET_BYTES));
    *mark = net_group_send(self, rank_of(peer), (packet_header){.frame = frame}, data,
                           *bytes ? net_group_mode(message_bytes, last) : SEND_COPY);
  }
  if (!sent || message_bytes > PACKET_BYTES) network_keep_busy(&self->context);
  return sent;
}

static bool frame_sent(connection *base, uint64_t mark) {
  net_member *peer = (net_member *)base;
  bool sent = net_group_sent(peer->group, rank_of(peer), mark);
  if (!sent) network_keep_busy(&peer->group->context);
  return sent;
}

static bool confirms(connection *base) {
  net_member *peer = (net_member *)base;
  return network_fate(peer->group->context.net, peer->network_rank) == FATE_ALIVE;
}

static cot_status connect_to(transport *base, int rank, connection **out) {
  static const connection_ops ops = {.send = send_frame, .sent = frame_sent, .confirms = confirms};
  net_member *peer = &group_of(base)->members[rank];
  peer->base.ops = &ops;
  peer->group = group_of(base);
  *out = &peer->base;
  return COT_OK;
}

static void grant(transport *base, int rank, uint64_t total) {
  net_group_tell(group_of(base), rank, (frame_header){.kind = PACKET_GRANT, .count = total}, NULL);
}

static uint64_t granted(transport *base, int rank) { return group_of(base)->members[rank].granted; }

static cot_status poll_network(transport *base, int hint) {
  net_group *self = group_of(base);
  network_poll(self->context.net, hint < 0 ? hint : self->members[hint].network_rank);
  return COT_OK;
}

static cot_status check_source(transport *base, int source) {
  return fates_check_source(group_of(base), source);
}

static void describe_source(transport *base, int source, text *out) {
  net_stalls_describe_source(group_of(base), source, out);
}

static cot_status status(transport *base) { return net_group_status(group_of(base)); }

static cot_status fail(transport *base, cot_status cause) { return net_group_fail(group_of(base), cause); }

static void recall(transport *base) { network_recall(&group_of(base)->context); }

static void sleep_for(transport *base, int source, bool first) {
  net_group *self = group_of(base);
  if (first) network_delegate(true);
  // The progress thread may be held up in a callback.
  network_poll(self->context.net, COT_NO_RANK);
  net_stalls_follow(self, source);
}

static void wake(transport *base) {
  (void)base;
  network_delegate(false);
}

void messages_prepare(net_group *self) {
  static const transport_ops ops = {connect_to, grant, granted, poll_network, check_source, describe_source,
                                    status,     fail,  recall,  sleep_for,    wake};
  self->messages.ops = &ops;
}

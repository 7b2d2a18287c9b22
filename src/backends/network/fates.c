// What has become of each rank. One that has never had a connection to this one shows only as refusing it, so
// the ranks that it greeted in set-up are asked.
#include "backends/network/net_group.h"
#include "base/clock.h"

static const network *net_of(const net_group *self) { return self->context.net; }

void fates_name(const net_group *self, int rank, text *out) {
  const host_info *host = network_host(net_of(self), self->members[rank].network_rank);
  text_append(out, "rank %d (pid %d on %.*s)", rank, host->pid, (int)sizeof host->name, host->name);
}

static member_fate own_view(net_group *self, int rank) {
  net_member *peer = &self->members[rank];
  if (rank == self->rank || peer->reported != MEMBER_PRESENT) return peer->reported;
  if (UNLIKELY(!peer->greeted)) net_group_tell(self, rank, (frame_header){.kind = PACKET_HELLO}, NULL);
  peer->greeted = true;
  peer_fate fate = network_fate(self->context.net, peer->network_rank);
  return fate == FATE_ALIVE ? MEMBER_PRESENT : fate == FATE_ENDED ? MEMBER_DEAD : MEMBER_UNREACHABLE;
}

static void inquire(net_group *self, int rank) {
  enum { GAP_NANOSECONDS = 50000000 };
  int64_t now = clock_nanoseconds();
  if (now < self->members[rank].next_inquiry) return;
  self->members[rank].next_inquiry = now + GAP_NANOSECONDS;
  for (int distance = 1; distance < self->size; distance *= 2) {
    int witness = (rank + distance) % self->size;
    if (witness != self->rank && own_view(self, witness) == MEMBER_PRESENT &&
        net_group_has_room(self, witness))
      net_group_tell(self, witness, (frame_header){.kind = PACKET_INQUIRY, .tag = rank}, NULL);
  }
}

member_fate fates_of(net_group *self, int rank) {
  const net_member *peer = &self->members[rank];
  member_fate fate = own_view(self, rank);
  if (rank == self->rank || peer->reported != MEMBER_PRESENT) return fate;
  if (fate == MEMBER_PRESENT ? network_trouble(net_of(self), peer->network_rank) != NULL : !peer->heard)
    inquire(self, rank);
  return fate;
}

bool fates_ruled_out(net_group *self, int rank) {
  const net_member *peer = &self->members[rank];
  member_fate fate = fates_of(self, rank);
  return (fate == MEMBER_LEFT || fate == MEMBER_DEAD) && !peer->doubtful &&
         !network_disowned_by(net_of(self), peer->network_rank);
}

void fates_receive(net_group *self, int rank, const frame_header *frame) {
  int subject = frame->tag;
  if (subject < 0 || subject >= self->size || subject == self->rank) return;
  net_member *peer = &self->members[subject];
  member_fate own = own_view(self, subject);
  if (frame->kind == PACKET_INQUIRY) {
    bool doubtful = self->decision.round || !fates_ruled_out(self, subject);
    frame_header answer = {.kind = PACKET_FATE, .variant = (uint8_t)own, .tag = subject, .count = doubtful};
    if (peer->heard && own != MEMBER_PRESENT) net_group_tell(self, rank, answer, NULL);
    return;
  }
  // While its packets may still come, they have the last word.
  member_fate told = frame->variant;
  bool silent = own != MEMBER_PRESENT || network_trouble(net_of(self), peer->network_rank);
  if (peer->reported != MEMBER_PRESENT || !silent || (told == MEMBER_LEFT && peer->heard)) return;
  peer->heard = true;
  if (told != MEMBER_LEFT && told != MEMBER_DEAD) return;
  peer->reported = told;
  peer->doubtful = frame->count && own != MEMBER_DEAD;
}

cot_status fates_check_rank(net_group *self, int rank) {
  member_fate fate = fates_of(self, rank);
  if (LIKELY(fate == MEMBER_PRESENT)) return COT_OK;
  text name = {0};
  fates_name(self, rank, &name);
  if (fate == MEMBER_LEFT)
    return FAIL_ABOUT(COT_PEER_LOST, COT_CAUSE_LEFT, rank, self->rank, "%s has left", name.chars);
  if (fate == MEMBER_DEAD)
    return FAIL_ABOUT(COT_PEER_LOST, COT_CAUSE_DIED, rank, self->rank, "%s has died or exited", name.chars);
  const char *trouble = network_trouble(net_of(self), self->members[rank].network_rank);
  return FAIL_ABOUT(COT_PEER_LOST, COT_CAUSE_UNREACHABLE, rank, self->rank,
                    "%s cannot be reached from rank %d: %s", name.chars, self->rank,
                    trouble ? trouble : "there is no memory");
}

// Sets `*departed` if the rank has left in good order, or may have.
static cot_status check_one(net_group *self, int rank, bool *departed) {
  const host_group *host = self->neighbours->group;
  int index = shm_transport_member(self->neighbours, rank);
  if (index != COT_NO_RANK) {
    cot_status status = group_check_rank(host, index);
    *departed = status != COT_OK && atomic_load(&host->table->members[index].left);
    return status;
  }
  *departed = self->members[rank].reported == MEMBER_LEFT || !self->members[rank].heard;
  return fates_check_rank(self, rank);
}

cot_status fates_check_source(net_group *self, int source) {
  bool departed = false;
  if (source != COT_ANY_RANK) return check_one(self, source, &departed);
  for (int rank = 0, gone = 0; rank < self->size; rank++) {
    cot_status status = check_one(self, rank, &departed);
    if (status != COT_OK && (!departed || ++gone == self->size - 1)) return status;
  }
  return COT_OK;
}

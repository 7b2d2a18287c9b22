// Channels come into being when a rank first has something to say to a peer.
#include <stdlib.h>

#include "backends/shm/shm.h"
#include "base/shared_file.h"

size_t links_door_bytes(int size) {
  return round_up(sizeof(mailbox_door) + (size_t)size * sizeof(uint64_t), CACHE_LINE_PAIR);
}

static mailbox_door *door_of(const shm_endpoint *shm, int rank) {
  return (mailbox_door *)(shm->doors + (size_t)rank * links_door_bytes(shm->size));
}

static cot_status link_to(mailbox *box, int peer, peer_link **out) {
  if (!box->by_rank[peer]) {
    peer_link *link = calloc(1, sizeof *link);
    if (!link) return FAIL(COT_OUT_OF_MEMORY, "no memory to talk to rank %d", peer);
    link->peer = peer;
    box->by_rank[peer] = box->links[box->link_count++] = link;
  }
  *out = box->by_rank[peer];
  return COT_OK;
}

static cot_status map_channel(const host_group *group, uint64_t offset, mapping **map, channel_end *end) {
  mapping wanted = {.key = {group->table->file, offset},
                    .bytes = channel_bytes(tuning_ring_bytes(group->size)),
                    .owned_descriptor = -1};
  TRY(mapping_open(wanted, group_descriptor(group), map));
  end->ring_bytes = tuning_ring_bytes(group->size);
  end->shared = (channel *)(*map)->base;
  return COT_OK;
}

cot_status links_connect(shm_endpoint *shm, int peer, peer_link **out) {
  TRY(link_to(&shm->mail, peer, out));
  if (LIKELY((*out)->out.shared)) return COT_OK;
  size_t bytes = channel_bytes(tuning_ring_bytes(shm->size));
  uint64_t offset = group_reserve(&shm->group, bytes);
  TRY(shared_file_commit(group_descriptor(&shm->group), offset, bytes, NULL));
  TRY(map_channel(&shm->group, offset, &(*out)->out_map, &(*out)->out));
  for (size_t parcel = 1; parcel <= channel_parcels((*out)->out.ring_bytes); parcel++)
    (*out)->parcels[(*out)->parcel_count++] = (uint8_t)parcel;
  mailbox_door *door = door_of(shm, peer);
  atomic_store(&door->channel_offsets[shm->rank], offset);
  atomic_fetch_add(&door->announcements, 1);
  return COT_OK;
}

cot_status links_discover(shm_endpoint *shm) {
  mailbox_door *door = door_of(shm, shm->rank);
  uint64_t announcements = atomic_load(&door->announcements);
  if (LIKELY(announcements == shm->mail.announcements)) return COT_OK;
  shm->mail.announcements = announcements;
  for (int peer = 0; peer < shm->size; peer++) {
    uint64_t offset = atomic_load(&door->channel_offsets[peer]);
    if (offset == 0) continue;
    peer_link *link = NULL;
    TRY(link_to(&shm->mail, peer, &link));
    if (!link->in.shared) TRY(map_channel(&shm->group, offset, &link->in_map, &link->in));
  }
  return COT_OK;
}

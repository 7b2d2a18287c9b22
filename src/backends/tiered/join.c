// Finding out where the ranks are, and choosing the backend.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"
#include "base/clock.h"
#include "bootstrap/venue.h"

// ---- Splits and shrinks.

static cot_status join_on_one_host(const invitation *invited, const int *links, endpoint **out) {
  invitation own = *invited;
  own.key = secret_derive(&invited->key, "members", links, (size_t)invited->size * sizeof *links);
  return shm_backend.join(&own, out);
}

static cot_status join_from_parent(const backend *named, const tiered_endpoint *parent,
                                   const invitation *invited, endpoint **out) {
  hub *station = parent->net.hub;
  int links[MOST_RANKS];
  bool one_host = true;
  for (int rank = 0; rank < invited->size; rank++) {
    links[rank] = parent->net.peers[invited->parent_ranks[rank]].link;
    one_host &= station->cards[links[rank]].host == station->cards[links[0]].host;
  }
  if (!named && parent->base.backend == &ucx_backend) named = &ucx_backend;
  if (one_host && !named) return join_on_one_host(invited, links, out);
  return tiered_form(named ? named : &tiered_backend, station, links, false, invited, out);
}

// ---- The first meeting.

// Ranks of one host that ask for the network by name, but give no address, meet in shared memory.
typedef struct {
  venue base;
  endpoint *group;
  double timeout;
  uint64_t calls;
} memory_venue;

static cot_status exchange_in_memory(venue *base, const void *own, size_t bytes, void *all) {
  memory_venue *self = (memory_venue *)base;
  collective call = {.signature = {++self->calls, bytes, call_kind(OP_ALL_GATHER, COT_U8, COT_SUM, 0)},
                     .op = OP_ALL_GATHER,
                     .dtype = COT_U8,
                     .bytes = bytes,
                     .src = own,
                     .dst = all,
                     .timeout = self->timeout};
  return shm_backend.run(self->group, &call);
}

static void close_memory_venue(venue *base) {
  endpoint *group = ((memory_venue *)base)->group;
  shm_backend.interrupt(group);
  shm_backend.leave(group);
  shm_backend.release(group, false);
}

// How a rank has fared with UCX.
typedef struct {
  int32_t status;
  uint32_t address_bytes;
  char backend[16];
  char message[400];
} readiness;

static cot_status check_readiness(const readiness *all, int size, size_t *longest) {
  for (int rank = 0; rank < size; rank++) {
    const readiness *theirs = &all[rank];
    if (theirs->status != COT_OK)
      return FAIL((cot_status)theirs->status, "set-up of rank %d: %.400s", rank, theirs->message);
    if (strncmp(theirs->backend, all->backend, sizeof all->backend) != 0)
      return FAIL(COT_MISMATCH, "set-up: rank 0 asks for the backend %.16s, but rank %d for %.16s",
                  all->backend, rank, theirs->backend);
    *longest = max_size(*longest, theirs->address_bytes);
  }
  return COT_OK;
}

static cot_status share_addresses(venue *place, const invitation *invited, wire *own, size_t stride) {
  char *addresses = calloc((size_t)invited->size + 1, stride);
  if (!addresses) return FAIL(COT_OUT_OF_MEMORY, "no memory for the addresses of %d ranks", invited->size);
  size_t bytes;
  const void *address = wire_address(own, &bytes);
  char *padded = memcpy(addresses + (size_t)invited->size * stride, address, bytes);
  cot_status status = place->exchange(place, padded, stride, addresses);
  if (status == COT_OK) return wire_learn(own, addresses, stride);
  free(addresses);
  return status;
}

// Takes over `cards`. `*out` may be set even after a failure.
static cot_status open_hub(const backend *chosen, venue *place, const invitation *invited, host_card *cards,
                           hub **out) {
  bool one_network = true;
  for (int rank = 0; rank < invited->size; rank++) one_network &= cards[rank].network == cards[0].network;
  const char *interface = !*place->interface && one_network ? "lo" : place->interface;
  readiness own = {.status = (int32_t)hub_open(interface, cards, invited->size, invited->rank, out)};
  size_t stride = 0;
  if (own.status == COT_OK) wire_address((*out)->wire, &stride);
  own.address_bytes = (uint32_t)stride;
  snprintf(own.backend, sizeof own.backend, "%s", chosen->name);
  if (own.status != COT_OK) snprintf(own.message, sizeof own.message, "%s", cot_last_error());

  readiness *all = calloc((size_t)invited->size, sizeof *all);
  cot_status status =
      all ? place->exchange(place, &own, sizeof own, all) : FAIL(COT_OUT_OF_MEMORY, "no memory for set-up");
  if (status == COT_OK) status = check_readiness(all, invited->size, &stride);
  free(all);
  TRY(status);
  if (!*out) return (cot_status)own.status;
  TRY(share_addresses(place, invited, (*out)->wire, stride));
  return hub_start(*out);
}

static cot_status join_at(venue *place, const backend *named, const invitation *invited, endpoint **out) {
  host_card own = host_own_card();
  host_card *cards = calloc((size_t)invited->size, sizeof *cards);
  cot_status status = cards ? place->exchange(place, &own, sizeof own, cards)
                            : FAIL(COT_OUT_OF_MEMORY, "no memory for set-up");
  int links[MOST_RANKS];
  bool networked = named;
  for (int rank = 0; status == COT_OK && rank < invited->size; rank++) {
    links[rank] = rank;
    networked |= cards[rank].host != own.host;
  }
  const backend *chosen = named ? named : &tiered_backend;
  hub *station = NULL;
  if (status == COT_OK && networked) {
    status = open_hub(chosen, place, invited, cards, &station);
  } else {
    free(cards);
  }
  place->close(place);
  if (status == COT_OK)
    status =
        station ? tiered_form(chosen, station, links, true, invited, out) : shm_backend.join(invited, out);
  if (station) hub_vacate(station);
  if (station) hub_release(station);
  return status;
}

typedef struct {
  const invitation *invited;
  int64_t next_look;
} lookout;

static cot_status check_nobody_away(void *context, int rank) {
  enum { LOOK_NANOSECONDS = 50000000 };
  lookout *watch = context;
  TRY(invitation_check(watch->invited, rank));
  if (clock_nanoseconds() < watch->next_look) return COT_OK;
  if (venue_anyone_away(watch->invited)) return FAIL(COT_PEER_LOST, "set-up: some ranks are on other hosts");
  watch->next_look = clock_nanoseconds() + LOOK_NANOSECONDS;
  return COT_OK;
}

// The ranks of rank 0's host meet as if there were no others, until they find word of some in the store.
static cot_status try_one_host(const invitation *invited, bool *several, endpoint **out) {
  TRY(venue_place_in_store(invited, several));
  if (*several) return COT_OK;
  invitation hopeful = *invited;
  hopeful.check_absent = check_nobody_away;
  hopeful.context = &(lookout){invited, 0};
  failure outcome;
  failure_capture(&outcome, shm_backend.join(&hopeful, out));
  *several = outcome.status == COT_PEER_LOST && venue_anyone_away(invited);
  return *several ? COT_OK : failure_raise(&outcome);
}

cot_status tiered_join(const backend *named, const invitation *invited, endpoint **out) {
  endpoint *parent = invited->parent;
  if (parent && (parent->backend == &tiered_backend || parent->backend == &ucx_backend))
    return join_from_parent(named, tiered_of(parent), invited, out);
  bool may_span = invited->size > 1 && (invited->address || invited->store);
  if (!named && !may_span) return shm_backend.join(invited, out);
  venue *place = NULL;
  memory_venue in_memory = {.base = {.exchange = exchange_in_memory, .close = close_memory_venue},
                            .timeout = invited->limits.timeout};
  if (!may_span) {
    TRY(shm_backend.join(invited, &in_memory.group));
    place = &in_memory.base;
  } else if (invited->address) {
    TRY(venue_open_socket(invited, &place));
  } else {
    bool several = true;
    if (!named) TRY(try_one_host(invited, &several, out));
    if (!several) return COT_OK;
    TRY(venue_open_store(invited, &place));
  }
  return join_at(place, named, invited, out);
}

// Finding out where the ranks are, choosing the backend, and setting it up.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/shm/shm.h"
#include "backends/tiered/tiered.h"
#include "base/clock.h"
#include "bootstrap/venue.h"

// ---- Forming a communicator on a hub.

static cot_status lay_out(tiered_endpoint *self, const uint64_t *places, int size) {
  size_t ranks = (size_t)size;
  self->hosts = calloc(4 * ranks + 1, sizeof(int));
  if (!self->hosts) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  self->order = self->hosts + ranks;
  self->agents = self->order + ranks;
  self->firsts = self->agents + ranks;
  for (int rank = 0; rank < size; rank++) {
    int host = 0;
    while (host < self->host_count && places[self->agents[host]] != places[rank]) host++;
    if (host == self->host_count) self->agents[self->host_count++] = rank;
    self->hosts[rank] = host;
  }
  self->ordered = true;
  for (int host = 0, placed = 0; host < self->host_count; self->firsts[++host] = placed) {
    for (int rank = 0; rank < size; rank++) {
      if (self->hosts[rank] != host) continue;
      self->ordered &= rank == placed;
      self->order[placed++] = rank;
    }
  }
  return COT_OK;
}

typedef struct {
  tiered_endpoint *self;
  const invitation *invited;
  const int *ranks;
} neighbourhood;

static cot_status check_neighbour(void *context, int local_rank) {
  const neighbourhood *around = context;
  party *net = &around->self->net;
  TRY(party_status(net));
  TRY(roll_check(net, 0, around->ranks[local_rank]));
  return invitation_check(around->invited, around->ranks[local_rank]);
}

static cot_status join_host(tiered_endpoint *self, const invitation *invited) {
  invitation local = {
      .limits = invited->limits, .cancel = invited->cancel, .carries_on = invited->carries_on};
  local.names = tiered_neighbours(self, &local.size);
  local.rank = self->net.local_rank = tiered_local_rank(self, invited->rank);
  const uint64_t name[] = {self->net.id, (uint64_t)local.names[0]};
  local.key = secret_derive(&invited->key, "host", name, sizeof name);
  int parent_ranks[MOST_RANKS];
  for (int i = 0; i < local.size; i++) parent_ranks[i] = invitation_name(invited, local.names[i]);
  local.parent_ranks = parent_ranks;
  local.limits.crowded |= self->net.hub->crowded;
  local.check_absent = check_neighbour;
  local.context = &(neighbourhood){self, invited, local.names};
  self->lists = calloc(4 * (size_t)local.size, sizeof *self->lists);
  if (!self->lists) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  TRY(shm_backend.join(&local, &self->local));
  // Either party_report sees this, or the next line sees its failure.
  atomic_store(&self->net.local, self->local);
  cot_status status = party_status(&self->net);
  if (status != COT_OK) self->local->backend->fail(self->local, status, cot_last_error());
  self->base.crowded = self->local->crowded;
  return COT_OK;
}

// The barrier also makes the connections along which a failure travels.
static cot_status greet_all(party *net, const invitation *invited) {
  TRY(algorithms_plan(&net->call.plan, &(team){.size = net->size, .own = net->rank},
                      &(collective){.op = OP_BARRIER}));
  calls_launch(net, false);
  TRY(calls_await(net, invited->limits.timeout, invited));
  atomic_store(&net->formed, true);
  return COT_OK;
}

static cot_status form(const backend *chosen, hub *station, const int *links, const invitation *invited,
                       endpoint **out) {
  tiered_endpoint *self = calloc(1, sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  self->base = (endpoint){.backend = chosen, .calls = &self->net.call.log};
  uint64_t places[MOST_RANKS] = {0};
  for (int rank = 0; rank < invited->size; rank++)
    places[rank] = chosen == &ucx_backend ? (uint64_t)rank : station->cards[links[rank]].host;
  cot_status status = party_enter(&self->net, station, invited, links);
  if (status != COT_OK) {
    free(self);
    return status;
  }
  status = kernels_select(&self->kernels, NULL);
  if (status == COT_OK) status = lay_out(self, places, invited->size);
  if (status == COT_OK) status = join_host(self, invited);
  if (status == COT_OK) status = greet_all(&self->net, invited);
  failure outcome;
  failure_capture(&outcome, calls_end(&self->net, status));
  // If some rank has its communicator, so does this one, though it starts out failed.
  if (self->local && atomic_load(&self->net.formed)) {
    *out = &self->base;
    return COT_OK;
  }
  chosen->interrupt(&self->base);
  chosen->leave(&self->base);
  chosen->release(&self->base, false);
  return failure_raise(&outcome);
}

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
  return form(named ? named : &tiered_backend, station, links, invited, out);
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
  wire_learn(own, addresses, stride);
  size_t bytes;
  const void *address = wire_address(own, &bytes);
  char *padded = memcpy(addresses + (size_t)invited->size * stride, address, bytes);
  return place->exchange(place, padded, stride, addresses);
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
    status = station ? form(chosen, station, links, invited, out) : shm_backend.join(invited, out);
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

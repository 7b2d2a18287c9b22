#include "transport/set_up.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/choice.h"

// What a rank wants, and how it has fared so far.
typedef struct {
  host_info host;
  uint32_t wire_version;
  uint8_t transport, insists;  // as in a transport_choice
  char backend[10];
  int32_t status;
  uint32_t card_bytes;
  char message[400];
} readiness;

// Gives all ranks the failure of the lowest that has one, so that none waits for it in vain.
static cot_status share_readiness(oob *place, int size, readiness *own, cot_status status, readiness *all) {
  own->status = (int32_t)status;
  snprintf(own->message, sizeof own->message, "%s", status == COT_OK ? "" : cot_last_error());
  TRY(place->all_gather(place, own, sizeof *own, all));
  for (int rank = 0; rank < size; rank++) {
    const readiness *theirs = &all[rank];
    if (theirs->wire_version != all->wire_version)
      return FAIL(COT_MISMATCH,
                  "set-up: rank 0 speaks version %u of the wire protocol, but rank %d version %u",
                  all->wire_version, rank, theirs->wire_version);
    if (theirs->status != COT_OK)
      return FAIL((cot_status)theirs->status, "set-up of rank %d: %.400s", rank, theirs->message);
    if (strncmp(theirs->backend, all->backend, sizeof all->backend) != 0)
      return FAIL(COT_MISMATCH, "set-up: rank 0 asks for the backend %.10s, but rank %d for %.10s",
                  all->backend, rank, theirs->backend);
  }
  return COT_OK;
}

// UCX is used if some rank insists on it, or all prefer it.
static cot_status agree_on_transport(const readiness *all, int size, transport_kind *out) {
  int insister = COT_NO_RANK;
  *out = TRANSPORT_UCX;
  for (int rank = 0; rank < size; rank++) {
    if (all[rank].transport != TRANSPORT_UCX) *out = TRANSPORT_TCP;
    if (all[rank].insists && insister == COT_NO_RANK) insister = rank;
    if (all[rank].insists && all[rank].transport != all[insister].transport)
      return FAIL(
          COT_MISMATCH, "set-up: rank %d asks for the transport %s, but rank %d for %s (COTERIE_TRANSPORT)",
          insister, transport_name(all[insister].transport), rank, transport_name(all[rank].transport));
  }
  if (insister != COT_NO_RANK)
    *out = all[insister].transport == TRANSPORT_UCX ? TRANSPORT_UCX : TRANSPORT_TCP;
  return COT_OK;
}

static cot_status share_addresses(oob *place, const join_params *params, network *net, size_t stride) {
  char *addresses = calloc((size_t)params->size + 1, stride);
  if (!addresses) return FAIL(COT_OUT_OF_MEMORY, "no memory for the addresses of %d ranks", params->size);
  size_t bytes;
  const void *address = network_address(net, &bytes);
  char *padded = memcpy(addresses + (size_t)params->size * stride, address, bytes);
  cot_status status = place->all_gather(place, padded, stride, addresses);
  if (status == COT_OK) return network_learn(net, addresses, stride);
  free(addresses);
  return status;
}

static cot_status open_own_end(oob *place, const join_params *params, const readiness *all, network **out) {
  network_params wanted = {.key = params->key,
                           .rank = params->rank,
                           .size = params->size,
                           .address = &place->local_address,
                           .interface = place->interface};
  host_info *hosts = calloc((unsigned)params->size, sizeof *hosts);
  if (!hosts) return FAIL(COT_OUT_OF_MEMORY, "no memory for set-up");
  for (int rank = 0; rank < params->size; rank++) hosts[rank] = all[rank].host;
  wanted.hosts = hosts;
  cot_status status = agree_on_transport(all, params->size, &wanted.kind);
  if (status == COT_OK) status = network_open(&wanted, out);
  free(hosts);
  return status;
}

static cot_status meet(oob *place, const join_params *params, const network_wish *wish, readiness *all,
                       network **out) {
  transport_choice choice = {TRANSPORT_UCX, true, ""};
  cot_status status = wish->status != COT_OK || wish->needs_ucx ? wish->status : transport_choose(&choice);
  readiness own = {host_describe_own(), WIRE_VERSION, (uint8_t)choice.kind, choice.insists, "", 0, 0, ""};
  snprintf(own.backend, sizeof own.backend, "%s", wish->backend);
  TRY(share_readiness(place, params->size, &own, status, all));
  bool networked = wish->on_one_host_too;
  for (int rank = 0; rank < params->size; rank++) networked |= all[rank].host.host != own.host.host;
  if (!networked) return COT_OK;

  status = open_own_end(place, params, all, out);
  size_t stride = 0;
  if (status == COT_OK) network_address(*out, &stride);
  own.card_bytes = (uint32_t)stride;
  TRY(share_readiness(place, params->size, &own, status, all));
  TRY(status);
  for (int rank = 0; rank < params->size; rank++) stride = max_size(stride, all[rank].card_bytes);
  return share_addresses(place, params, *out, stride);
}

cot_status network_set_up(oob *place, const join_params *params, const network_wish *wish, network **out) {
  readiness *all = calloc((size_t)params->size, sizeof *all);
  cot_status status =
      all ? meet(place, params, wish, all, out) : FAIL(COT_OUT_OF_MEMORY, "no memory for set-up");
  free(all);
  return status;
}

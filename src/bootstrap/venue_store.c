#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/store.h"
#include "bootstrap/venue.h"

typedef struct {
  venue base;
  const invitation *invited;
  int round;
} store_venue;

typedef struct {
  char chars[64];
} key_name;

static key_name name_key(const invitation *invited, const char *topic, int round, int rank) {
  secret hidden = secret_derive(&invited->key, "store keys", NULL, 0);
  unsigned long long group;
  memcpy(&group, hidden.bytes, sizeof group);
  key_name name;
  snprintf(name.chars, sizeof name.chars, "hosts/%016llx/%s/%d/%d", group, topic, round, rank);
  return name;
}

static cot_status exchange(venue *base, const void *own, size_t bytes, void *all) {
  store_venue *self = (store_venue *)base;
  const invitation *invited = self->invited;
  int round = self->round++;
  key_name table = name_key(invited, "all", round, 0);
  if (invited->rank != 0) {
    TRY(store_put(invited->store, name_key(invited, "one", round, invited->rank).chars, own, bytes));
    return store_await(invited->store, table.chars, 0, invited, all, (size_t)invited->size * bytes);
  }
  memcpy(all, own, bytes);
  for (int rank = 1; rank < invited->size; rank++) {
    TRY(store_await(invited->store, name_key(invited, "one", round, rank).chars, rank, invited,
                    (char *)all + (size_t)rank * bytes, bytes));
  }
  return store_put(invited->store, table.chars, all, (size_t)invited->size * bytes);
}

static void close_venue(venue *self) { free(self); }

cot_status venue_open_store(const invitation *invited, venue **out) {
  store_venue *self = malloc(sizeof *self);
  if (!self) return FAIL(COT_OUT_OF_MEMORY, "no memory for set-up");
  *self = (store_venue){.base = {.exchange = exchange, .close = close_venue}, .invited = invited};
  *out = &self->base;
  return COT_OK;
}

cot_status venue_place_in_store(const invitation *invited, bool *away) {
  uint64_t own = host_own_card().host;
  uint64_t home = own;
  key_name name = name_key(invited, "home", 0, 0);
  TRY(invited->rank == 0 ? store_put(invited->store, name.chars, &own, sizeof own)
                         : store_await(invited->store, name.chars, 0, invited, &home, sizeof home));
  *away = home != own;
  return *away
             ? store_put(invited->store, name_key(invited, "away", 0, invited->rank).chars, &own, sizeof own)
             : COT_OK;
}

bool venue_anyone_away(const invitation *invited) {
  for (int rank = invited->size - 1; rank > 0; rank--) {
    if (store_has(invited->store, name_key(invited, "away", 0, rank).chars)) return true;
  }
  return false;
}

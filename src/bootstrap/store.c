#include "bootstrap/store.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "base/options.h"
#include "base/reference.h"

struct cot_store {
  atomic_size_t references;
  cot_store_callbacks callbacks;
  atomic_uint groups_joined[MOST_RANKS];  // for each rank, since ranks that are threads may share a store
};

cot_status cot_store_create(const cot_store_callbacks *callbacks, cot_store **out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = NULL;
  cot_store_callbacks read;
  TRY(options_read(callbacks, "cot_store_callbacks", SIZE_THROUGH(cot_store_callbacks, release), &read,
                   sizeof read));
  if (!read.set || !read.get) return FAIL(COT_INVALID_ARGUMENT, "a store needs the callbacks set and get");
  *out = calloc(1, sizeof **out);
  if (!*out) return FAIL(COT_OUT_OF_MEMORY, "no memory for a store");
  atomic_init(&(*out)->references, 1);
  (*out)->callbacks = read;
  return COT_OK;
}

void store_retain(cot_store *store) {
  if (store) reference_add(&store->references);
}

void cot_store_release(cot_store *store) {
  if (!store || !reference_drop(&store->references)) return;
  if (store->callbacks.release) store->callbacks.release(store->callbacks.context);
  free(store);
}

typedef struct {
  const cot_store_callbacks *store;
  const invitation *invited;
  const char *key;
  cot_clique_id *id;
  size_t size;
  cot_status answer;
  int pause_milliseconds;
  bell unused;
} lookup;

static bell *lookup_pending(void *context) {
  lookup *asked = context;
  if (asked->answer == COT_NOT_FOUND) {
    asked->answer =
        asked->store->get(asked->store->context, asked->key, asked->id, sizeof *asked->id, &asked->size);
  }
  return asked->answer == COT_NOT_FOUND ? &asked->unused : NULL;
}

static cot_status lookup_check(void *context) {
  const invitation *invited = ((lookup *)context)->invited;
  TRY(cancel_check(invited->cancel));
  return invited->check_absent ? invited->check_absent(invited->context, 0) : COT_OK;
}

static void lookup_describe(void *context, text *out) {
  text_append(out, "set-up is missing rank 0, which has not put \"%s\" in the store",
              ((lookup *)context)->key);
}

// The ranks have not met, so each speaks for itself.
static bool lookup_claim_warning(void *context) { return context != NULL; }

static void lookup_sleep(void *context, int milliseconds) {
  lookup *asked = context;
  if (asked->pause_milliseconds < milliseconds) milliseconds = ++asked->pause_milliseconds;
  poll(NULL, 0, milliseconds);
}

cot_status store_share_id(cot_store *store, const char *name, bool publish, const invitation *invited,
                          cot_clique_id *out) {
  static const wait_kind for_key = {.pending = lookup_pending,
                                    .check = lookup_check,
                                    .describe = lookup_describe,
                                    .claim_warning = lookup_claim_warning,
                                    .sleep = lookup_sleep};
  text key = {0};
  text_append(&key, "coterie/%s", name);
  lookup asked = {
      .store = &store->callbacks, .invited = invited, .key = key.chars, .id = out, .answer = COT_NOT_FOUND};
  if (publish) {
    TRY(cot_clique_id_create(out));
    asked.size = sizeof *out;
    asked.answer = asked.store->set(asked.store->context, key.chars, out, sizeof *out);
  } else {
    TRY(wait_until(&for_key, &asked, invited->limits));
  }
  if (asked.answer != COT_OK) {
    return FAIL(asked.answer, "the store failed to %s \"%s\", with %s", publish ? "set" : "get", key.chars,
                cot_status_name(asked.answer));
  }
  if (asked.size == sizeof *out) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "the store holds %zu bytes under \"%s\", not a clique id", asked.size,
              key.chars);
}

cot_status store_next_id(cot_store *store, const invitation *invited, cot_clique_id *out) {
  char name[32];
  snprintf(name, sizeof name, "group/%u", atomic_fetch_add(&store->groups_joined[invited->rank], 1));
  return store_share_id(store, name, invited->rank == 0, invited, out);
}

// Set-up through a caller's key-value store.
#include "support/job.h"

// One key and its value, in the job's shared notes. Only rank 0 sets keys.
typedef struct {
  atomic_bool set;
  char key[64];
  size_t size;
  char value[512];
} entry;

typedef struct {
  entry *entries;
  cot_status trouble;
  int releases;
  cot_cancel *trigger_on_get;
} notes_store;

static cot_status set_key(void *context, const char *key, const void *value, size_t size) {
  notes_store *store = context;
  if (store->trouble) return store->trouble;
  require(strncmp(key, "coterie/", strlen("coterie/")) == 0);
  entry *at = store->entries;
  for (; atomic_load(&at->set); at++) require(strcmp(at->key, key) != 0);
  require(strlen(key) < sizeof at->key && size <= sizeof at->value);
  memcpy(at->key, key, strlen(key) + 1);
  memcpy(at->value, value, size);
  at->size = size;
  atomic_store(&at->set, true);
  return COT_OK;
}

static cot_status get_key(void *context, const char *key, void *value, size_t capacity, size_t *size) {
  notes_store *store = context;
  cot_cancel_trigger(store->trigger_on_get);
  if (store->trouble) return store->trouble;
  for (entry *at = store->entries; atomic_load(&at->set); at++) {
    if (strcmp(at->key, key) != 0) continue;
    memcpy(value, at->value, min_size(capacity, at->size));
    *size = at->size;
    return COT_OK;
  }
  return COT_NOT_FOUND;
}

static void release(void *context) { ((notes_store *)context)->releases++; }

static void open_store(job_rank *self, notes_store *store) {
  *store = (notes_store){.entries = (entry *)self->board->notes};
  cot_store_callbacks callbacks = {sizeof callbacks, store, set_key, get_key, release};
  require_ok(cot_store_create(&callbacks, &self->options.store));
}

static void join_through_the_store(job_rank *self) {
  notes_store store;
  open_store(self, &store);
  if (self->rank == 0) sleep_seconds(0.02);
  cot_comm *comms[3];
  for (size_t i = 0; i < LENGTH_OF(comms); i++)
    require_ok(cot_comm_create(NULL, self->size, self->rank, &self->options, &comms[i]));
  cot_store_release(self->options.store);
  for (size_t i = 0; i < LENGTH_OF(comms); i++) {
    require_working(comms[i]);
    cot_comm_destroy(comms[i]);
  }
  require(store.releases == 1);
}

static void join_several_ranks_through_one_store(job_rank *self) {
  notes_store store;
  open_store(self, &store);
  for (int group = 0; group < 2; group++) {
    cot_comm *comms[2];
    require_ok(
        cot_comm_create_many(NULL, 4, (int[]){self->rank + 2, self->rank}, NULL, 2, &self->options, comms));
    require(cot_comm_rank(comms[0]) == self->rank + 2 && cot_comm_size(comms[1]) == 4);
    cot_comm_destroy(comms[0]);
    cot_comm_destroy(comms[1]);
  }
  cot_store_release(self->options.store);
}

static void each_ranks_nth_group_matches(void **state) {
  (void)state;
  job_run((job){.size = 3, .unjoined = true}, join_through_the_store);
  job_run((job){.size = 3, .threads = 3, .unjoined = true}, join_through_the_store);
  job_run((job){.size = 2, .unjoined = true}, join_several_ranks_through_one_store);
}

static void meet_trouble(job_rank *self) {
  notes_store store;
  open_store(self, &store);
  cot_comm_options *options = &self->options;
  static const char junk[300] = "junk";
  require_ok(set_key(&store, "coterie/group/0", junk, sizeof junk));
  require_status(cot_comm_create(NULL, 2, 1, options, &self->comm), COT_INVALID_ARGUMENT,
                 "holds 300 bytes under \"coterie/group/0\"");
  require_ok(set_key(&store, "coterie/group/1", junk, sizeof(cot_clique_id)));
  require_status(cot_comm_create(NULL, 2, 1, options, &self->comm), COT_INVALID_ARGUMENT,
                 "clique id is damaged");

  options->timeout = 0.03;
  require_status(cot_comm_create(NULL, 2, 1, options, &self->comm), COT_TIMEOUT,
                 "missing rank 0, which has not put \"coterie/group/2\"");
  options->timeout = 60;
  store.trouble = COT_SYSTEM_ERROR;
  require_status(cot_comm_create(NULL, 2, 0, options, &self->comm), COT_SYSTEM_ERROR, "store failed to set");
  require_status(cot_comm_create(NULL, 2, 1, options, &self->comm), COT_SYSTEM_ERROR, "store failed to get");

  store.trouble = COT_OK;
  require_ok(cot_cancel_create(&options->cancel));
  store.trigger_on_get = options->cancel;
  require_status(cot_comm_create(NULL, 2, 1, options, &self->comm), COT_CANCELLED, "token");
  cot_cancel_release(options->cancel);
  cot_store_release(options->store);
}

static void a_store_that_fails_is_silent_or_holds_junk(void **state) {
  (void)state;
  job_run((job){.size = 1, .unjoined = true}, meet_trouble);
}

static void callbacks_are_checked(void **state) {
  (void)state;
  notes_store notes = {0};
  cot_store_callbacks callbacks = {sizeof callbacks, &notes, set_key, NULL, release};
  cot_store *store = NULL;
  assert_status(cot_store_create(NULL, &store), COT_INVALID_ARGUMENT, "set and get");
  assert_status(cot_store_create(&callbacks, &store), COT_INVALID_ARGUMENT, "set and get");
  assert_status(cot_store_create(&callbacks, NULL), COT_INVALID_ARGUMENT, "out is NULL");
  callbacks.get = get_key;
  callbacks.struct_size = 7;
  assert_status(cot_store_create(&callbacks, &store), COT_INVALID_ARGUMENT, "sizeof(cot_store_callbacks)");
  assert_null(store);
  assert_int_equal(notes.releases, 0);
  cot_store_release(NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_ranks_nth_group_matches),
      cmocka_unit_test(a_store_that_fails_is_silent_or_holds_junk),
      cmocka_unit_test(callbacks_are_checked),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

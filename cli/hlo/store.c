// Rank 0 holds a shelf for each rank, to which only that rank adds.
// Readers keep a copy of what they have seen.
#include "hlo/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "hlo/devices.h"

enum { STORE_BYTES = 8 << 20 };

// An entry is its value's size, its key with the terminating zero, and its value.
typedef struct {
  char *entries;
  uint64_t bytes;
} shelf_copy;

typedef struct {
  pthread_mutex_t lock;
  cot_comm *comm;
  size_t size;
  uint64_t *shared;  // how full each shelf is, and then the shelves
  uint64_t *fills;
  size_t shelf_bytes;
  uint64_t written;
  shelf_copy copies[];
} shelves;

static char *shelf(const shelves *self, size_t rank) {
  return (char *)(self->shared + self->size) + rank * self->shelf_bytes;
}

static cot_status set(void *context, const char *key, const void *value, size_t size) {
  shelves *self = context;
  size_t rank = (size_t)cot_comm_rank(self->comm);
  const void *parts[] = {&size, key, value};
  const size_t lengths[] = {sizeof size, strlen(key) + 1, size};
  pthread_mutex_lock(&self->lock);
  cot_status status =
      self->written + lengths[0] + lengths[1] + size <= self->shelf_bytes ? COT_OK : COT_OUT_OF_MEMORY;
  for (size_t i = 0; i < LENGTH_OF(parts) && status == COT_OK; self->written += lengths[i++])
    status = cot_put(self->comm, parts[i], shelf(self, rank) + self->written, lengths[i], COT_U8, 0, NULL);
  if (status == COT_OK)
    status = cot_signal(self->comm, &self->shared[rank], COT_SIGNAL_SET, self->written, 0, NULL);
  pthread_mutex_unlock(&self->lock);
  return status;
}

static cot_status refresh(shelves *self) {
  cot_status status = cot_get(self->comm, self->shared, self->fills, self->size, COT_U64, 0, NULL);
  for (size_t rank = 0; rank < self->size && status == COT_OK; rank++) {
    shelf_copy *copy = &self->copies[rank];
    if (self->fills[rank] <= copy->bytes) continue;
    char *grown = realloc(copy->entries, self->fills[rank]);
    if (!grown) return COT_OUT_OF_MEMORY;
    copy->entries = grown;
    status = cot_get(self->comm, shelf(self, rank) + copy->bytes, grown + copy->bytes,
                     self->fills[rank] - copy->bytes, COT_U8, 0, NULL);
    if (status == COT_OK) copy->bytes = self->fills[rank];
  }
  return status;
}

static const char *find(const shelves *self, const char *key, size_t *size) {
  for (const shelf_copy *copy = self->copies; copy < self->copies + self->size; copy++) {
    for (size_t at = 0; at < copy->bytes;) {
      memcpy(size, copy->entries + at, sizeof *size);
      const char *name = copy->entries + at + sizeof *size;
      if (strcmp(name, key) == 0) return name + strlen(name) + 1;
      at += sizeof *size + strlen(name) + 1 + *size;
    }
  }
  return NULL;
}

static cot_status get(void *context, const char *key, void *value, size_t capacity, size_t *size) {
  shelves *self = context;
  pthread_mutex_lock(&self->lock);
  cot_status status = refresh(self);
  const char *found = status == COT_OK ? find(self, key, size) : NULL;
  if (found) memcpy(value, found, *size < capacity ? *size : capacity);
  pthread_mutex_unlock(&self->lock);
  return found || status != COT_OK ? status : COT_NOT_FOUND;
}

static void release(void *context) {
  shelves *self = context;
  for (size_t rank = 0; rank < self->size; rank++) free(self->copies[rank].entries);
  cot_free(self->shared);
  free(self->fills);
  free(self);
}

cot_store *hlo_store_create(cot_comm *comm) {
  size_t size = (size_t)cot_comm_size(comm);
  shelves *self = command_allocate(1, sizeof *self + size * sizeof self->copies[0]);
  *self = (shelves){
      .lock = PTHREAD_MUTEX_INITIALIZER, .comm = comm, .size = size, .shelf_bytes = STORE_BYTES / size};
  self->fills = command_allocate(size, sizeof *self->fills);
  hlo_require(cot_alloc(comm, size * sizeof(uint64_t) + STORE_BYTES, (void **)&self->shared), NULL);
  cot_store *store = NULL;
  hlo_require(
      cot_store_create(&(cot_store_callbacks){sizeof(cot_store_callbacks), self, set, get, release}, &store),
      NULL);
  return store;
}

#include "hlo/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct table_slot {
  const void *key;
  void *value;
  uint32_t length;
  uint32_t hash;
};

static uint64_t mix(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15;
  return state ^ state >> 32;
}

static uint32_t hash_of(const char *key, size_t length) {
  // The address differs from run to run, so that no text is slow every time.
  uint64_t state = mix((uintptr_t)table_find, length), word;
  for (; length >= sizeof word; key += sizeof word, length -= sizeof word) {
    memcpy(&word, key, sizeof word);
    state = mix(state, word);
  }
  for (word = 0; length; length--) word = word << 8 | (unsigned char)*key++;
  return (uint32_t)mix(mix(state, word), 0);
}

void *table_find(const table *map, const void *key, size_t length) {
  if (!map->count) return NULL;
  uint32_t hash = hash_of(key, length);
  for (size_t i = hash;; i++) {
    const struct table_slot *slot = &map->slots[i & (map->capacity - 1)];
    if (!slot->value) return NULL;
    if (slot->hash == hash && slot->length == length && memcmp(slot->key, key, length) == 0) {
      return slot->value;
    }
  }
}

static void place(table *map, struct table_slot entry) {
  size_t i = entry.hash;
  while (map->slots[i & (map->capacity - 1)].value) i++;
  map->slots[i & (map->capacity - 1)] = entry;
  map->count++;
}

cot_status table_add(table *map, const void *key, size_t length, void *value) {
  if (2 * map->count >= map->capacity) {
    table grown = {.capacity = max_size(16, 2 * map->capacity)};
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots) return FAIL_ERRNO(ENOMEM, "allocate a table of names");
    for (size_t i = 0; i < map->capacity; i++) {
      if (map->slots[i].value) place(&grown, map->slots[i]);
    }
    free(map->slots);
    *map = grown;
  }
  place(map, (struct table_slot){key, value, (uint32_t)length, hash_of(key, length)});
  return COT_OK;
}

void table_free(table *map) {
  free(map->slots);
  *map = (table){0};
}

// Sets of events: a list in the order of addition, and a hash table over it.
#include <errno.h>
#include <stdlib.h>

#include "base/digest.h"
#include "base/event.h"

struct cot_event_set {
  size_t count;
  size_t capacity;     // 0, or a power of two
  cot_event **events;  // `capacity` entries, and behind them the table, of twice as many
};

cot_status cot_event_set_create(cot_event_set **out) {
  TRY(CLEAR_OUTPUT(out));
  *out = calloc(1, sizeof **out);
  return *out ? COT_OK : FAIL_ERRNO(ENOMEM, "allocate an event set");
}

// The table's entry that holds `event`, or else the empty one where it belongs.
static cot_event **find(const cot_event_set *set, const cot_event *event) {
  cot_event **table = set->events + set->capacity;
  size_t mask = 2 * set->capacity - 1;
  size_t at = digest_add(0, (uintptr_t)event) & mask;
  while (table[at] && table[at] != event) at = (at + 1) & mask;
  return &table[at];
}

static void append(cot_event_set *set, cot_event *event) {
  set->events[set->count++] = *find(set, event) = event;
}

static cot_status grow(cot_event_set *set) {
  cot_event_set old = *set;
  size_t capacity = max_size(8, 2 * old.capacity);
  cot_event **events = calloc(3 * capacity, sizeof(cot_event *));
  if (!events) return FAIL_ERRNO(ENOMEM, "grow an event set");
  *set = (cot_event_set){.capacity = capacity, .events = events};
  for (size_t i = 0; i < old.count; i++) append(set, old.events[i]);
  free(old.events);
  return COT_OK;
}

cot_status cot_event_set_add(cot_event_set *set, cot_event *event) {
  if (!set) return FAIL(COT_INVALID_ARGUMENT, "set is NULL");
  TRY(event_check(event, "event"));
  if (set->count && *find(set, event)) return COT_OK;
  if (set->count == set->capacity) TRY(grow(set));
  append(set, cot_event_retain(event));
  return COT_OK;
}

void cot_event_set_destroy(cot_event_set *set) {
  if (!set) return;
  for (size_t i = 0; i < set->count; i++) cot_event_release(set->events[i]);
  free(set->events);
  free(set);
}

size_t cot_event_set_count(const cot_event_set *set) { return set ? set->count : 0; }

cot_event *const *cot_event_set_events(const cot_event_set *set) { return set ? set->events : NULL; }

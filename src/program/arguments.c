// A run's arguments: checking them, and pointing the thunks at them.
#include <stdlib.h>

#include "base/extent.h"
#include "device/buffer.h"
#include "program/executor.h"

static const program_buffer *described(const cot_executor *executor, size_t argument) {
  return &executor->program->buffers.items[executor->argument_buffers[argument]];
}

static extent place_of(const cot_executor *executor, size_t argument) {
  return (extent){(uintptr_t)executor->bases[executor->argument_buffers[argument]],
                  described(executor, argument)->bytes};
}

static void resolve_addresses(cot_executor *executor) {
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    const cot_thunk *spec = &each->thunk->spec;
    for (size_t i = 0; i < thunk_slice_count(spec); i++) {
      char *base = executor->bases[spec->sources[i].buffer];
      each->addresses[i] = base ? base + spec->sources[i].offset : NULL;
    }
  }
}

cot_status arguments_set_up(cot_executor *executor) {
  const cot_program *program = executor->program;
  executor->argument_buffers = calloc(2 * program->argument_count + 1, sizeof(size_t));
  if (!executor->argument_buffers) return FAIL(COT_OUT_OF_MEMORY, "no memory for the list of arguments");
  executor->by_address = executor->argument_buffers + program->argument_count;
  for (size_t i = 0, next = 0; i < program->buffers.count; i++) {
    if (program->buffers.items[i].role != COT_BUFFER_ARGUMENT) continue;
    executor->by_address[next] = next;
    executor->argument_buffers[next++] = i;
  }
  resolve_addresses(executor);
  return COT_OK;
}

static cot_status check_argument(const cot_executor *executor, size_t index, const cot_buffer *given) {
  const program_buffer *wanted = described(executor, index);
  TRY(buffer_check(given, "it"));
  if (executor->gpu ? given->device != executor->gpu : !buffer_on_host(given))
    return FAIL(COT_INVALID_ARGUMENT, "it is on %s, out of the executor's reach", given->device->name);
  if (given->bytes < wanted->bytes)
    return FAIL(COT_INVALID_ARGUMENT, "it has %zu bytes, but the program needs %zu", given->bytes,
                wanted->bytes);
  if ((uintptr_t)given->address & (wanted->alignment - 1U))
    return FAIL(COT_INVALID_ARGUMENT, "it is not aligned to %d bytes", wanted->alignment);
  return COT_OK;
}

cot_status arguments_check(const cot_executor *executor, cot_buffer *const *arguments, size_t count) {
  if (count != executor->program->argument_count) {
    return FAIL(COT_INVALID_ARGUMENT, "it takes %zu arguments, not %zu", executor->program->argument_count,
                count);
  }
  if (count && !arguments) return FAIL(COT_INVALID_ARGUMENT, "arguments is NULL");
  for (size_t i = 0; i < count; i++) {
    cot_status status = check_argument(executor, i, arguments[i]);
    if (status != COT_OK) return FAIL(status, "argument %zu: %s", i, cot_last_error());
  }
  return COT_OK;
}

// Shell's method, since qsort may allocate and a run may not.
static void sort_by_address(cot_executor *executor) {
  size_t *order = executor->by_address, count = executor->program->argument_count;
  for (size_t gap = count; gap > 1;) {
    gap = gap / 3 + 1;
    for (size_t i = gap; i < count; i++) {
      size_t argument = order[i], at = i;
      uintptr_t start = place_of(executor, argument).start;
      for (; at >= gap && place_of(executor, order[at - gap]).start > start; at -= gap)
        order[at] = order[at - gap];
      order[at] = argument;
    }
  }
}

static cot_status check_apart(cot_executor *executor) {
  sort_by_address(executor);
  // Of the arguments so far, the one that ends last. If any of them overlaps the next, this one does.
  size_t last = 0;
  extent reach = {0};
  for (size_t i = 0; i < executor->program->argument_count; i++) {
    size_t next = executor->by_address[i];
    extent place = place_of(executor, next);
    if (extents_overlap(reach, place) &&
        (described(executor, last)->written || described(executor, next)->written)) {
      return FAIL(COT_INVALID_ARGUMENT, "arguments %zu and %zu overlap, and the program writes one of them",
                  min_size(last, next), max_size(last, next));
    }
    if (place.bytes == 0 || place.start + place.bytes <= reach.start + reach.bytes) continue;
    last = next;
    reach = place;
  }
  return COT_OK;
}

cot_status arguments_bind(cot_executor *executor, cot_buffer *const *arguments) {
  bool moved = false;
  for (size_t i = 0; i < executor->program->argument_count; i++) {
    char **base = &executor->bases[executor->argument_buffers[i]];
    moved |= *base != arguments[i]->address;
    *base = arguments[i]->address;
  }
  if (!moved) return COT_OK;
  resolve_addresses(executor);
  return check_apart(executor);
}

#include "hlo/arena.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// A block for each allocation lets the address sanitizer see an overrun.
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
enum { BLOCK_BYTES = 0 };
#else
enum { BLOCK_BYTES = 64 << 10 };
#endif

struct arena_block {
  struct arena_block *older;
  uint64_t words[];
};

cot_status arena_allocate(arena *memory, size_t count, size_t item_size, void *out) {
  size_t bytes;
  if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > PTRDIFF_MAX) {
    return FAIL_ERRNO(ENOMEM, "allocate the module");
  }
  bytes = round_up(max_size(bytes, 1), sizeof(uint64_t));
  if (bytes > memory->room) {
    size_t block_bytes = max_size(bytes, BLOCK_BYTES);
    struct arena_block *block = calloc(1, sizeof *block + block_bytes);
    if (!block) return FAIL_ERRNO(ENOMEM, "allocate the module");
    block->older = memory->blocks;
    *memory = (arena){.blocks = block, .next = (char *)block->words, .room = block_bytes};
  }
  memcpy(out, &memory->next, sizeof memory->next);
  memory->next += bytes;
  memory->room -= bytes;
  return COT_OK;
}

cot_status arena_copy_string(arena *memory, const char *chars, size_t length, const char **out) {
  char *copy;
  TRY(arena_allocate(memory, length + 1, 1, &copy));
  *out = memcpy(copy, chars, length);
  return COT_OK;
}

cot_status arena_append(arena *memory, void *items, size_t *count, const void *item, size_t item_size) {
  char *list;
  memcpy(&list, items, sizeof list);
  bool full = (*count & (*count - 1)) == 0;
  if (full) {
    char *grown;
    TRY(arena_allocate(memory, max_size(2 * *count, 1), item_size, &grown));
    list = *count ? memcpy(grown, list, *count * item_size) : grown;
    memcpy(items, &list, sizeof list);
  }
  memcpy(list + (*count)++ * item_size, item, item_size);
  return COT_OK;
}

void arena_free(arena *memory) {
  for (struct arena_block *block = memory->blocks, *older; block; block = older) {
    older = block->older;
    free(block);
  }
  *memory = (arena){0};
}

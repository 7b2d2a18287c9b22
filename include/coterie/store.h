// A key-value store of the caller's, such as PyTorch's or JAX's, through which ranks find each other.
#ifndef COTERIE_STORE_H
#define COTERIE_STORE_H

#include <coterie/status.h>

// Keys are ASCII, start with "coterie/" and are set once. Keys and values are borrowed for the call. The
// functions run on the threads that create communicators, perhaps at the same time, and should return
// promptly: Coterie does the waiting, so that its timeout and cancellation hold.
// Set `struct_size` to sizeof(cot_store_callbacks).
typedef struct {
  size_t struct_size;
  void *context;  // passed to each function
  cot_status (*set)(void *context, const char *key, const void *value, size_t bytes);
  // Stores the value's full size in `*bytes` and copies at most `capacity` bytes of it, or returns
  // COT_NOT_FOUND if the key is not set yet.
  cot_status (*get)(void *context, const char *key, void *value, size_t capacity, size_t *bytes);
  void (*release)(void *context);  // optional; called once, when the store is no longer used
} cot_store_callbacks;

// Wraps `callbacks`, which are copied; the caller releases the store. If this fails, `release` is not called.
// Never blocks; any thread.
COT_API cot_status cot_store_create(const cot_store_callbacks *callbacks, cot_store **out);

// Drops the caller's reference. NULL is ignored. Blocks only as long as `release` does; any thread.
COT_API void cot_store_release(cot_store *store);

#endif

// The shared-memory backend: its state, which the files of this folder share. docs/architecture.md explains
// it.
#pragma once

#include "backends/backend.h"
#include "backends/shm/tuning.h"
#include "bootstrap/group.h"
#include "kernels/kernels.h"

extern const backend shm_backend;

typedef enum {
  INPUT_NONE,       // peers need nothing from the rank
  INPUT_STAGED,     // the rank copies it into staging, a chunk each step
  INPUT_ADDRESSED,  // all ranks are threads of one process, and `offset` is its address
  INPUT_SYMMETRIC,  // it lies `offset` bytes into the mapping `key`
} input_kind;

// Where peers find a rank's input.
typedef struct {
  uint64_t offset;
  mapping_key key;
  input_kind kind;
} input_place;

// What a rank says in one step. A tiny call needs nothing else.
typedef struct {
  alignas(CACHE_LINE_PAIR) _Atomic uint64_t step;
  call_signature call;
  uint64_t balance;  // permutes and ragged calls: hashes of what is sent, less hashes of what is expected
  union {
    char payload[SLOT_PAYLOAD_BYTES];
    uint64_t answer;
    struct {
      input_place input;
      uint64_t longest_block;  // of a ragged call
    };
  };
} slot;

_Static_assert(sizeof(slot) == CACHE_LINE_PAIR, "a slot is one pair of cache lines");

// A peer's input, for the length of one call.
typedef struct {
  const char *input;  // NULL if it is staged
  mapping *pinned;
} peer_view;

typedef struct {
  endpoint base;
  int rank;
  int size;
  uint64_t step;   // the last that this rank has published
  uint64_t turn;   // how many steps have used staging
  slot *slots[2];  // for even and odd steps, each indexed by rank
  int arrived;     // all ranks below this one have published `step`
  const collective *call;
  const kernel_table *kernels;
  const void **sources;  // scratch: a pointer for each rank
  peer_view *views;      // for each rank
  bool one_process;
  tuning tuned;
  host_group group;
} shm_endpoint;

// What a program holds: the description, and once it is prepared, the order of each sequence.
#pragma once

#include <coterie/program.h>

#include "base/dtype.h"
#include "base/list.h"
#include "base/shape.h"

enum { THUNK_KINDS = COT_THUNK_DONE + 1, MOST_THUNKS = 1 << 24 };

// One allocation, with the lists of `spec` behind it. The destinations follow the sources.
typedef struct {
  cot_thunk spec;  // with a name, and with groups if it communicates
  cot_sequence *sequence;
  uint32_t number;  // in the program
  uint32_t place;   // in the sequence
  uint32_t done;    // of a start: its done's place, or 0 until there is one
  bool brief;       // not worth another thread
} thunk;

// Which thunks of a sequence wait for which, by their places.
typedef struct {
  // Whether two thunks that are not brief can run at once. If not, the lists are NULL.
  bool concurrent;
  uint32_t *wait_counts;
  uint32_t *first_follower;  // a thunk's followers end where the next one's begin
  uint32_t *followers;
} schedule;

struct cot_sequence {
  cot_program *program;
  size_t number;
  LIST(thunk *) thunks;
  int depth;  // of the sequences within
  bool brief;
  bool taken;  // by a thunk
  schedule order;
};

// Resources are numbered with the buffers, and planned as buffers of one byte.
typedef struct {
  cot_buffer_role role;
  bool resource;
  bool written;  // by some thunk
  uint8_t alignment;
  size_t bytes;
  void *contents;
} program_buffer;

struct cot_program {
  atomic_size_t references;
  cot_assignment assignment;  // with every field filled in
  LIST(program_buffer) buffers;
  LIST(cot_sequence *) sequences;  // the entry is the first
  LIST(thunk *) thunks;
  LIST(void *) attachments;
  size_t argument_count;
  size_t slice_count;
  bool prepared;
  uint64_t fingerprint;  // of all that the devices must agree on
};

// Zeroed memory that lasts as long as the program: a home for the contexts of the library's own host thunks.
cot_status program_attach(cot_program *program, size_t bytes, void **out);

static inline int program_device_count(const cot_program *program) {
  return program->assignment.replica_count * program->assignment.partition_count;
}

static inline bool program_is_argument(const cot_program *program, const cot_slice *slice) {
  return program->buffers.items[slice->buffer].role == COT_BUFFER_ARGUMENT;
}

static inline bool thunk_communicates(const cot_thunk *spec) { return spec->kind <= COT_THUNK_RECV; }

static inline bool thunk_transfers(const cot_thunk *spec) {
  return spec->kind == COT_THUNK_SEND || spec->kind == COT_THUNK_RECV;
}

static inline bool thunk_has_pairs(const cot_thunk *spec) {
  return spec->kind == COT_THUNK_PERMUTE || thunk_transfers(spec);
}

static inline bool thunk_starts(const cot_thunk *spec) { return spec->stream != COT_STREAM_MAIN; }

static inline size_t thunk_slice_count(const cot_thunk *spec) {
  return spec->source_count + spec->destination_count;
}

// The sequences that a thunk runs, by `index` from 0; NULL past the last.
static inline cot_sequence *thunk_inner(const cot_thunk *spec, size_t index) {
  if (spec->branch_count) return index < spec->branch_count ? spec->branches[index] : NULL;
  return index == 0 ? spec->body : index == 1 ? spec->condition : NULL;
}

// As HLO spells it, such as "all-reduce".
const char *thunk_kind_name(cot_thunk_kind kind);

// COT_OK if `spec`, whose groups have been read, may be appended to `sequence`.
cot_status thunk_check(const cot_sequence *sequence, const cot_thunk *spec);

// Fills in the order of every sequence that the entry reaches.
cot_status schedule_program(cot_program *program);
void schedule_free(schedule *order);

// Programs: thunks over slices of buffers, described once and run many times on every device (executor.h).
// Thunks stand in sequences, which belong to their program. A run has the effect of running a sequence's
// thunks one after another.
//
// Callers serialise the calls that build a program; once prepared it never changes, and any thread may use
// it. Nothing here blocks. Arguments are borrowed for the call, and a call that fails changes nothing.
#ifndef COTERIE_PROGRAM_H
#define COTERIE_PROGRAM_H

#include <coterie/replica_groups.h>
#include <coterie/shape.h>
#include <coterie/topology.h>

#define COT_PROGRAM_MAX_DEPTH 64  // sequences within sequences

typedef enum {
  COT_BUFFER_ARGUMENT = 0,   // given to each run, in the order in which these were added
  COT_BUFFER_TEMPORARY = 1,  // the executor's: zeros at first, and kept from run to run
  COT_BUFFER_CONSTANT = 2,   // the executor's, and only read
} cot_buffer_role;

// A static array in one of the program's buffers, aligned for its elements.
typedef struct {
  size_t buffer;
  size_t offset;  // in bytes
  const cot_shape *shape;
} cot_slice;

// Orders thunks as a buffer would: two uses of a resource conflict if either writes.
typedef struct {
  size_t resource;
  bool write;
} cot_resource_use;

// The kinds up to COT_THUNK_PERMUTE pair source i with destination i, in any mix of types. They do what
// collectives.h says, on contiguous bytes: a rank's block is a run of bytes, whatever the dimensions.
typedef enum {
  COT_THUNK_ALL_REDUCE = 0,
  COT_THUNK_ALL_GATHER = 1,
  COT_THUNK_REDUCE_SCATTER = 2,
  COT_THUNK_ALL_TO_ALL = 3,
  COT_THUNK_BROADCAST = 4,  // from each group's rank 0; a device in no group gets zeros
  COT_THUNK_PERMUTE = 5,    // along `pairs`; a device that is no target gets zeros
  // The sources are an array of rows and four tables of K integers: input offsets, send sizes, output offsets
  // and receive sizes. In a group of N, entry i sends its rows to rank i / (K / N), where they land at the
  // sender's output offset. The other rows of the one destination are left alone.
  COT_THUNK_RAGGED_ALL_TO_ALL = 6,
  COT_THUNK_SEND = 7,    // one source, to the device's target in `pairs` if it has one
  COT_THUNK_RECV = 8,    // one destination, which gets zeros if the device has no source in `pairs`
  COT_THUNK_COPY = 9,    // source i to destination i, whose shapes may differ in layout
  COT_THUNK_HOST = 10,   // calls `function`, which reads the sources, and reads and writes the destinations
  COT_THUNK_CALL = 11,   // runs `body`
  COT_THUNK_WHILE = 12,  // runs `body` while `condition` leaves true in the one source, a pred[]
  // Runs the one of `branches` that the one source names: an s32[], for which the last stands in for all that
  // do not exist, or a pred[], for which true is the first of two.
  COT_THUNK_CONDITIONAL = 13,
  COT_THUNK_DONE = 14,  // waits for `start`
} cot_thunk_kind;

// Whether a send or receive transfers. One that does not leaves its buffer alone.
typedef enum {
  COT_VALIDATION_ALWAYS = 0,
  COT_VALIDATION_NEVER = 1,
  COT_VALIDATION_BOUNDED = 2,  // in the executions that its pair names, counted from 0 in each run
} cot_validation;

// Two ids, as the mode of the thunk's groups reads them. No id is a source twice, or a target twice.
typedef struct {
  int source;
  int target;
  int64_t first;  // with COT_VALIDATION_BOUNDED: the first execution that transfers ...
  int64_t last;   // ... and the last
} cot_pair;

// What a host thunk is told. It lasts until the function returns, and may grow at the end.
typedef struct {
  int replica;
  int partition;
  int device_id;
  const void *const *sources;
  void *const *destinations;
} cot_thunk_call;

// Runs on any of the executor's threads. Any other result than COT_OK fails the run; see cot_fail.
typedef cot_status cot_thunk_function(void *context, const cot_thunk_call *call);

// Set `struct_size` to sizeof(cot_thunk). Zero is the default in every field, and a field that the kind does
// not take must be zero. The program copies everything but `context`.
typedef struct {
  size_t struct_size;
  cot_thunk_kind kind;
  const char *name;  // for errors and traces; default: the kind and the thunk's number
  const cot_slice *sources;
  size_t source_count;
  const cot_slice *destinations;
  size_t destination_count;
  const cot_resource_use *resources;
  size_t resource_count;
  // Any other kind than COT_STREAM_MAIN makes a start, which only launches the work. Its buffers are in use
  // until a done thunk, later in the same sequence. For the kinds up to COT_THUNK_HOST.
  cot_stream_kind stream;

  // Groups cover every id, except in a broadcast, and are of one size where a buffer has a block for each
  // rank. With pairs, there is only a mode: any but COT_CROSS_REPLICA_AND_PARTITION.
  const cot_replica_groups *groups;
  cot_reduction reduction;
  const cot_pair *pairs;
  size_t pair_count;
  cot_validation validation;
  int channel;  // 0 or more; sends match receives in order for each pair of devices and channel

  cot_thunk_function *function;
  void *context;  // must outlast the runs
  bool brief;     // `function` never blocks, and is over too soon to be worth another thread

  // A sequence serves once, and takes no more thunks afterwards.
  cot_sequence *body;
  cot_sequence *condition;
  uint64_t trip_count;  // of a loop with no condition and no source
  cot_sequence *const *branches;
  size_t branch_count;
  size_t start;  // the number of a start thunk
} cot_thunk;

// An empty program for the devices of `assignment`, which the caller releases.
COT_API cot_status cot_program_create(const cot_assignment *assignment, cot_program **out);

// Drops the caller's reference; executors hold their own. NULL is ignored.
COT_API void cot_program_release(cot_program *program);

// These store the new buffer's or resource's number. `contents` are copied for a constant, and else NULL.
COT_API cot_status cot_program_add_buffer(cot_program *program, cot_buffer_role role, size_t bytes,
                                          const void *contents, size_t *out);
COT_API cot_status cot_program_add_resource(cot_program *program, size_t *out);

// The sequence that a run runs; NULL for NULL.
COT_API cot_sequence *cot_program_entry(cot_program *program);

// An empty sequence, to become a body, a condition or a branch.
COT_API cot_status cot_program_add_sequence(cot_program *program, cot_sequence **out);

// Checks a thunk and appends it. Unless `out` is NULL it gets the thunk's number: a program counts its thunks
// from 0, in the order in which they were added.
COT_API cot_status cot_sequence_add(cot_sequence *sequence, const cot_thunk *description, size_t *out);

// Ends the description, and works out from the uses of buffers and resources which thunks wait for which.
COT_API cot_status cot_program_prepare(cot_program *program);

// The program's assignment, with every field filled in, which the program owns; NULL for NULL.
COT_API const cot_assignment *cot_program_assignment(const cot_program *program);

// The name of the thunk with that number, which the program owns; NULL past the last.
COT_API const char *cot_program_thunk_name(const cot_program *program, size_t number);

#endif

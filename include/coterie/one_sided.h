// One-sided access to symmetric memory. These rules hold for all of it.
//
// Addresses: a peer's memory is named by the matching address in this rank's own part of a cot_alloc on the
// same communicator, and must lie within the size that was asked for. A signal is an aligned uint64_t there.
//
// Blocking: with a stream, COT_OK means queued. With NULL the call runs on this thread, and returns when its
// local buffer is free again or filled. On one host, only cot_signal_wait waits for a peer.
//
// Ownership: buffers are borrowed until the call is over.
//
// Threads: any number may call these at once, and during a collective.
#ifndef COTERIE_ONE_SIDED_H
#define COTERIE_ONE_SIDED_H

#include <coterie/transfer.h>

typedef enum { COT_SIGNAL_SET = 0, COT_SIGNAL_ADD = 1 } cot_signal_op;

typedef enum { COT_EQ = 0, COT_NE = 1, COT_LT = 2, COT_LE = 3, COT_GT = 4, COT_GE = 5 } cot_comparison;

// Copies `src`, which is any memory, to the symmetric `dst` of rank `target`. The data is sure to be there
// only after cot_quiet, or once the target has seen this rank's next signal or barrier.
COT_API cot_status cot_put(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype,
                           int target, cot_stream *stream);

// Copies the symmetric `src` of rank `source` to `dst`, which is any memory.
COT_API cot_status cot_get(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype,
                           int source, cot_stream *stream);

// Atomically sets, or adds `value` to, the `signal` of rank `target`.
COT_API cot_status cot_signal(cot_comm *comm, uint64_t *signal, cot_signal_op op, uint64_t value, int target,
                              cot_stream *stream);

// cot_put and then cot_signal: whoever sees the signal sees the data.
COT_API cot_status cot_put_signal(cot_comm *comm, const void *src, void *dst, size_t count, cot_dtype dtype,
                                  uint64_t *signal, cot_signal_op op, uint64_t value, int target,
                                  cot_stream *stream);

// Waits, under the communicator's timeout, until this rank's `signal` stands in `comparison` to `value`.
// `source` is the rank that is expected to bring that about, or COT_ANY_RANK; the wait fails if it is lost.
COT_API cot_status cot_signal_wait(cot_comm *comm, const uint64_t *signal, cot_comparison comparison,
                                   uint64_t value, int source, cot_stream *stream);

// Completes this rank's earlier puts and signals: those of this thread, or those of `stream`.
COT_API cot_status cot_quiet(cot_comm *comm, cot_stream *stream);

// Stores the address at which this process can load and store the symmetric `memory` of `rank`, or NULL if
// there is none. It is valid until this rank frees its own part. Never blocks.
COT_API cot_status cot_peer_address(cot_comm *comm, const void *memory, int rank, void **out);

#endif

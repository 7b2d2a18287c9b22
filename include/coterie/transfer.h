// Sends and receives. These rules hold for all of them.
//
// Matching: apart from collectives, in order for each sender and tag. Both sides must give the same dtype
// and, unless the receive says otherwise, the same count, or the communicator fails with COT_MISMATCH. A tag
// is 0 or more. A rank may send to itself. With COT_NO_RANK as its peer, a transfer does nothing and is done
// at once.
//
// Blocking: with `out`, the call returns at once, and the caller releases an event that completes when the
// buffer is free again or the data is there. The transfer starts now, or in the order of `stream`, which it
// does not hold up, and then progresses without further calls.
// With `out` and `stream` both NULL, the call blocks instead.
//
// Timeout: it runs only while a thread waits for or polls the transfer, or other work depends on its event. A
// callback alone does not count.
//
// Ownership: buffers are borrowed until the transfer is over, and lists are copied. An event keeps its
// communicator's shared memory mapped until it is released.
//
// Threads: any number may call these at once, and during a collective.
#ifndef COTERIE_TRANSFER_H
#define COTERIE_TRANSFER_H

#include <coterie/comm.h>
#include <coterie/dtype.h>

// As a source: whichever rank comes first.
#define COT_ANY_RANK (-2)

// A send of up to this many bytes completes without waiting for its receive to be posted, as long as the
// receiver keeps less than its budget of such messages: 64 MiB, unless COTERIE_EAGER_MIB says otherwise.
#define COT_EAGER_BYTES 65536

// Sends `src` to rank `target`, whose receive names this rank, or COT_ANY_RANK, and the same tag.
COT_API cot_status cot_send(cot_comm *comm, const void *src, size_t count, cot_dtype dtype, int target,
                            int tag, cot_stream *stream, cot_event **out);

// Unless `sender` is NULL, it is borrowed like `dst`, and gets the rank that the data came from.
COT_API cot_status cot_recv(cot_comm *comm, void *dst, size_t count, cot_dtype dtype, int source, int tag,
                            int *sender, cot_stream *stream, cot_event **out);

// cot_recv of a message of up to `capacity` elements. `received` is borrowed like `dst`, and gets how many
// came.
COT_API cot_status cot_recv_up_to(cot_comm *comm, void *dst, size_t capacity, cot_dtype dtype, int source,
                                  int tag, int *sender, size_t *received, cot_stream *stream,
                                  cot_event **out);

// Set `struct_size` to sizeof(cot_envelope).
typedef struct {
  size_t struct_size;
  int sender;
  cot_dtype dtype;
  size_t count;
} cot_envelope;

// Describes the message that the next such receive would get, and leaves it for that. The first blocks until
// there is one. The second never blocks, and gives COT_NO_RANK as the sender if there is none.
COT_API cot_status cot_probe(cot_comm *comm, int source, int tag, cot_envelope *out);
COT_API cot_status cot_try_probe(cot_comm *comm, int source, int tag, cot_envelope *out);

typedef enum { COT_SEND = 0, COT_RECV = 1 } cot_direction;

// Set `struct_size` to sizeof(cot_transfer) in every entry of a list.
typedef struct {
  size_t struct_size;
  cot_direction direction;
  cot_dtype dtype;
  const void *src;  // of a send
  void *dst;        // of a receive
  size_t count;
  int peer;
  int tag;
  int *sender;  // of a receive; optional
} cot_transfer;

// Starts `count` transfers together, in the order given, or none of them. They share one event.
COT_API cot_status cot_transfer_batch(cot_comm *comm, const cot_transfer *transfers, size_t count,
                                      cot_stream *stream, cot_event **out);

// The next three take an event from one of the calls above, and never block.

// Gives the transfers a timeout of their own from now on: INFINITY for none, or 0 for the communicator's.
COT_API cot_status cot_transfer_set_timeout(cot_event *event, double seconds);

// Has their timeout run from now on, as if a thread were waiting for them.
COT_API cot_status cot_transfer_watch(cot_event *event);

// Withdraws them if all are receives that have started and that no message has matched. The event then fails
// with COT_CANCELLED, and the communicator goes on working. Otherwise nothing changes. Unless `cancelled` is
// NULL, it gets which. Not on GPUs.
COT_API cot_status cot_transfer_cancel(cot_event *event, bool *cancelled);

#endif

// One rank's membership of a communicator on the network. This folder's files share its state, and each
// handles some kinds of packet. Functions want the network's lock held unless they say otherwise.
#pragma once

#include "backends/network/algorithms.h"
#include "base/mapping.h"
#include "p2p/p2p.h"
#include "transport/network.h"

// Kinds below these are the message engine's.
typedef enum {
  PACKET_GRANT = 16,  // messages.c
  // net_group.c
  PACKET_HELLO,     // has a rank that has left say so
  PACKET_FAILURE,   // each rank passes it on
  PACKET_FAREWELL,  // the sender has left
  PACKET_INQUIRY,   // what has become of the rank in `tag`?
  PACKET_FATE,      // the answer, from a rank that knows
  PACKET_BALLOT,    // survivors.c
  // calls.c
  PACKET_DATA,
  PACKET_CREDIT,
  // stalls.c
  PACKET_PROBE,
  PACKET_POSITION,
  // remote.c and regions.c
  PACKET_PUT,
  PACKET_SIGNAL,
  PACKET_GET,
  PACKET_GOT,
  PACKET_FLUSH,
  PACKET_FLUSHED,
  PACKET_KEY_WANTED,
  PACKET_KEY,
  PACKET_KEY_GIVEN_UP,
} packet_kind;

typedef enum { MEMBER_PRESENT, MEMBER_LEFT, MEMBER_DEAD, MEMBER_UNREACHABLE } member_fate;

typedef struct net_group net_group;

typedef struct {
  connection base;  // for the message engine
  net_group *group;
  int network_rank;
  uint64_t granted;

  bool greeted;
  bool heard;            // from it, or of its fate; so it would have said if it had left
  bool has_failed;       // and has said so, with what it knew of set-up
  member_fate reported;  // by itself, or by a rank that knows
  bool doubtful;         // that rank may have seen it carry on without this one
  int64_t next_inquiry;

  // The data of collectives. A receiver gives a credit for each quantum that it has used.
  fifo early;
  uint64_t sent, credits, used;

  bool unflushed;  // it has been sent something that the next barrier must see arrive
  uint64_t flushes_asked, flushes_answered;
  struct ballot *ballot;  // its latest, or NULL
} net_member;

typedef struct {
  history log;
  call_signature latest;
  bool finished;
  uint32_t chain;  // a hash of all calls so far
  net_plan plan;
  bool running;
  size_t early_count;
  uint64_t moved;  // packets
} call_state;

// What a rank says when it is asked where it is.
typedef struct {
  call_signature latest;
  call_signature asked;  // its call with the asker's number, or zeros
  uint64_t moved;
  int32_t finished;
  int32_t awaited;  // or a negative number
  blocked_transfer blocked;
} rank_position;

// The first decision heard of a shrink's latest round.
typedef struct {
  uint32_t round;
  bool has_majority;
  rank_set members;
} shrink_decision;

struct net_group {
  network_context context;
  transport messages;  // the engine's way to other hosts
  int rank, size;
  net_member *members;
  const endpoint *owner;
  bool crowded;

  // These follow once the ranks of this host have met.
  _Atomic(endpoint *) local;  // they fail with this group
  shm_transport *neighbours;
  p2p_engine *engine;
  bell *wake_up;  // where waiters sleep
  bell first_wake_up;

  atomic_bool formed;  // some rank has finished set-up, so all have begun it
  bool abandoned;      // some rank has given up on that, and gone on to its shrink's next round
  atomic_bool reporting, failed;
  failure report;  // constant once `failed`
  bool announced;
  atomic_bool closing;

  call_state call;
  struct stall_state *stalls;  // NULL until the first
  fifo regions, requests;      // of regions.c and remote.c
  uint32_t request_tickets;
  shrink_decision decision;
  atomic_bool survey_wanted;
  bool surveying;  // so answers to probes are written down
};

// ---- net_group.c

// These take the lock themselves. `self` starts zeroed.
cot_status net_group_enter(net_group *self, const endpoint *owner, const join_params *params);
cot_status net_group_attach(net_group *self, endpoint *local, shm_transport *neighbours, p2p_engine **out);
void net_group_leave(net_group *self);
void net_group_free(net_group *self);

// These two need no lock. The first failure sticks, and reaches every rank.
void net_group_report(net_group *self, const failure *cause);
cot_status net_group_status(net_group *self);

// Reports `status` with this thread's message, unless the rank is leaving, and returns net_group_status.
cot_status net_group_fail(net_group *self, cot_status status);

static inline bool net_group_stopped(const net_group *self) {
  return atomic_load(&self->failed) || atomic_load(&self->closing);
}

// Takes the lock itself. After a failure in a shrink's set-up, finds out whether any rank has finished that,
// and returns whether this one should therefore keep the communicator.
bool net_group_poll_set_up(net_group *self, const cot_cancel *cancel);

// `header.frame.bytes` is the size of the data. Returns a mark for net_group_sent.
uint64_t net_group_send(net_group *self, int rank, packet_header header, const void *data, send_mode mode);

static inline void net_group_tell(net_group *self, int rank, frame_header frame, const void *data) {
  net_group_send(self, rank, (packet_header){.frame = frame}, data, SEND_COPY);
}

static inline bool net_group_sent(const net_group *self, int rank, uint64_t number) {
  return network_sent(self->context.net, self->members[rank].network_rank, number);
}

static inline bool net_group_has_room(const net_group *self, int rank) {
  return network_has_room(self->context.net, self->members[rank].network_rank);
}

// How to send a piece of a message. Copying a short one costs less than waiting to hear that it has arrived.
static inline send_mode net_group_mode(size_t message_bytes, bool last) {
  return message_bytes <= 128 << 10 ? SEND_COPY : last ? SEND_BORROW_LAST : SEND_BORROW;
}

// ---- fates.c: who is gone.

// Connects to that rank, so that the answer will come to be known.
member_fate fates_of(net_group *self, int rank);

// COT_PEER_LOST if nothing more will come from that rank over the network.
cot_status fates_check_rank(net_group *self, int rank);

// As in transport_ops, for what a neighbour sends in shared memory and any other rank over the network.
cot_status fates_check_source(net_group *self, int source);

// Whether the rank is known to be out of a shrink, and not to have carried on without this one.
bool fates_ruled_out(net_group *self, int rank);

void fates_receive(net_group *self, int rank, const frame_header *frame);

// Appends "rank 2 (pid 71 on alpha)".
void fates_name(const net_group *self, int rank, text *out);

// ---- net_wait.c

// What one wait means. Its functions run under the lock, but for `check_unlocked`; only `over` is required.
typedef struct {
  bool (*over)(net_group *self, void *context);
  int (*source)(net_group *self, void *context);  // the rank that is awaited, or a negative number
  cot_status (*check)(net_group *self, void *context);
  cot_status (*check_unlocked)(net_group *self, void *context);
  uint64_t (*progress)(net_group *self, void *context);
  void (*describe)(net_group *self, void *context, text *out);
  bool despite_failure;
  bool
      holds_up_host;  // the other ranks of this host may be waiting, and their timeouts must see the progress
} net_wait_kind;

// Takes the lock itself, and polls the network meanwhile. The timeout is that of `limits`, or for NULL the
// communicator's. It leaves reporting a failure to the caller.
cot_status net_await(net_group *self, const net_wait_kind *kind, void *context, const collective *limits);

// ---- calls.c: collectives. A group starts in call 0, which is its set-up.

char *calls_place(net_group *self, int rank, const packet_header *header);
cot_status calls_receive(net_group *self, int rank, const packet_header *header, packet *kept);
cot_status calls_advance(net_group *self, bool *moved);

// The rank whose data is needed next; and that or else the rank that must take this one's. Or COT_NO_RANK.
int calls_awaited_source(net_group *self);
int calls_awaited(net_group *self);

// This rank's call with that number, or zeros.
call_signature calls_own(const net_group *self, uint64_t number);

// `theirs` is what `peer` did as call `number` or, if that is not known, later. `detail` is for equal calls.
COLD cot_status calls_mismatch(const net_group *self, uint64_t number, int peer, call_signature theirs,
                               const char *detail);

// The rest take the lock themselves. One call may run several plans, which are built in `self->call.plan`
// while none runs. calls_end stops any that does, and makes a failure stick.
cot_status calls_begin(net_group *self, const call_signature *signature);
cot_status calls_end(net_group *self, cot_status status);

// `loose` if the receivers' results do not show that all ranks agree; the next barrier then makes sure of it.
void calls_launch(net_group *self, bool loose);

// ---- stalls.c: finding out who is missing.

// Takes the lock itself, and waits for the plan. `set_up` is NULL after call 0.
cot_status calls_await(net_group *self, const collective *limits, const join_params *set_up);

// Asks that rank, now and then, what it is doing; and whomever it is waiting for in turn.
void net_stalls_follow(net_group *self, int rank);
cot_status net_stalls_receive(net_group *self, int rank, const packet_header *header, const char *data);

// `number` is the asker's call.
rank_position net_stalls_own_position(net_group *self, uint64_t number);

// The rank that holds up this one's collective, which awaits `rank`; otherwise `rank`, or COT_NO_RANK for
// any.
int net_stalls_culprit(net_group *self, int rank);

// As in transport_ops.
void net_stalls_describe_source(net_group *self, int source, text *out);

// ---- survey.c: what all ranks are doing.

// Needs no lock. Follows the meeting of this host's ranks.
void net_survey_attach(net_group *self);

void net_survey_start(net_group *self);
void net_survey_note(net_group *self, int rank, const rank_position *position);

// ---- messages.c

void messages_prepare(net_group *self);

// ---- regions.c

// Takes the lock itself. Opens memory from the local endpoint's alloc to all ranks.
cot_status regions_expose(net_group *self, uint64_t number, void *memory, size_t bytes);
void regions_free(net_group *self);

// ---- remote.c: put, get and signals. The target's caller has no part in them.

cot_status remote_receive(net_group *self, int rank, const packet_header *header, const char *data);
void remote_advance(net_group *self, bool *moved);

// The rest take the lock themselves. The addresses have been checked. A failure sticks.
cot_status remote_run(net_group *self, const remote_access *access);

// Waits until all that this rank has put, signalled or loosely sent has arrived.
cot_status remote_flush(net_group *self, const collective *limits);

// ---- survivors.c

void net_survivors_receive(net_group *self, int rank, const packet_header *header, const char *data);

// These take the lock themselves; as in membership_ops.
cot_status net_survivors_agree(net_group *self, uint32_t round, const join_params *terms, rank_set *members);
void net_survivors_withdraw(net_group *self);
cot_status net_survivors_check(net_group *self, uint32_t round, int rank);

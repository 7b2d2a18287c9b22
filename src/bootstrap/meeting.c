#include "bootstrap/meeting.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/cancel.h"
#include "bootstrap/convener.h"
#include "bootstrap/diagnosis.h"

#define LINGER_SECONDS 2.0
#define LINGER_SECONDS_AFTER_A_LOSS 0.01

typedef struct {
  host_group *group;
  const invitation *invited;
  group_areas areas;
  int socket;  // the connection to the convener, or -1
  int convener_pid;
  failure trouble;  // on the way in
  bool convening;
  convener door;
  bell unused;
} meeting;

// For a failure that another rank has reported.
static cot_status hear_of(const meeting *at, cot_status status) {
  bool refused = status == COT_SYSTEM_ERROR || status == COT_OUT_OF_MEMORY;
  return refused && at->invited->carries_on ? COT_PEER_LOST : status;
}

// ---- Getting the shared file, by making it or from the rank that did.

static cot_status convene(meeting *at, int listener) {
  cot_status status = listen(listener, SOMAXCONN) == 0 ? group_create(at->group, at->invited, at->areas)
                                                       : FAIL_ERRNO(errno, "listen on the meeting socket");
  convener_open(&at->door, at->group, at->invited, listener);
  at->convening = true;
  return status;
}

static void hang_up(meeting *at) {
  if (at->socket >= 0) close(at->socket);
  at->socket = -1;
}

static cot_status say_hello(meeting *at) {
  struct ucred peer;
  TRY(handshake_peer(at->socket, &peer));
  if (peer.uid != geteuid()) {
    return FAIL(COT_INVALID_ARGUMENT, "set-up: the meeting is held by another user (uid %u, not %u)",
                peer.uid, geteuid());
  }
  at->convener_pid = peer.pid;
  hello own = handshake_hello(at->invited);
  int error = handshake_send(at->socket, &own, sizeof own, -1);
  if (error && error != EPIPE && error != ECONNRESET) return FAIL_ERRNO(error, "write to the meeting socket");
  return COT_OK;
}

// Whoever binds the name first convenes, so nobody polls for a late rank 0, and the missing ranks are known.
static cot_status knock(meeting *at) {
  struct sockaddr_un address;
  socklen_t length = handshake_address(&at->invited->key, &address);
  int opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (opened < 0) return FAIL_ERRNO(errno, "open the meeting socket");
  if (bind(opened, (struct sockaddr *)&address, length) == 0) return convene(at, opened);
  at->socket = opened;
  if (errno != EADDRINUSE) return FAIL_ERRNO(errno, "bind the meeting socket");
  if (connect(opened, (struct sockaddr *)&address, length) == 0) return say_hello(at);
  if (errno != ECONNREFUSED && errno != EAGAIN) return FAIL_ERRNO(errno, "connect to the meeting socket");
  hang_up(at);
  return COT_OK;
}

static cot_status read_reply(meeting *at) {
  reply response = {0};
  int descriptor = -1;
  ssize_t bytes = handshake_receive(at->socket, &response, sizeof response, &descriptor);
  if (bytes < 0 && errno == EAGAIN) return COT_OK;
  if (bytes < 0 && errno != ECONNRESET) return FAIL_ERRNO(errno, "read from the meeting socket");
  if (bytes <= 0) {
    hang_up(at);
    return COT_OK;
  }
  secret proof = handshake_reply_proof(&at->invited->key);
  bool genuine = secret_equal(&response.proof, &proof);
  if (genuine && descriptor >= 0)
    return group_open(at->group, at->invited, at->areas, descriptor, response.file);
  if (descriptor >= 0) close(descriptor);
  if (!genuine) {
    return FAIL(COT_INVALID_ARGUMENT, "set-up: pid %d holds the meeting socket without the job's secret",
                at->convener_pid);
  }
  TRY(hear_of(at, failure_raise(&response.verdict)));
  return FAIL_ERRNO(EMFILE, "receive the shared memory");
}

static bell *outside(void *context) {
  meeting *at = context;
  return at->group->table || at->trouble.status != COT_OK ? NULL : &at->unused;
}

static void try_door(void *context, int milliseconds) {
  meeting *at = context;
  cot_status status = at->socket < 0 ? knock(at) : COT_OK;
  if (status == COT_OK && !at->convening) {
    // Without a connection this only pauses: the convener is between bind and listen, or its queue is full.
    poll(&(struct pollfd){at->socket, POLLIN, 0}, 1, at->socket < 0 ? 1 : milliseconds);
    if (at->socket >= 0) status = read_reply(at);
  }
  failure_capture(&at->trouble, status);
}

// ---- Waiting for the others.

static bool absent(const void *context, int rank) {
  const meeting *at = context;
  return at->group->table ? !atomic_load(&at->group->table->members[rank].joined) : rank != at->invited->rank;
}

static cot_status check(void *context) {
  meeting *at = context;
  const invitation *invited = at->invited;
  if (at->group->table) TRY(group_check(at->group));
  TRY(invitation_check(invited, COT_NO_RANK));
  for (int rank = 0; invited->check_absent && rank < invited->size; rank++) {
    if (absent(at, rank)) TRY(invited->check_absent(invited->context, rank));
  }
  return COT_OK;
}

static uint64_t arrivals(void *context) {
  return (uint64_t)atomic_load(&((meeting *)context)->group->table->joined_count);
}

static void describe(void *context, text *out) {
  meeting *at = context;
  if (!at->group->table) {
    text_append(out,
                "set-up is missing the rank that holds the meeting socket (pid %d), which does not answer",
                at->convener_pid);
    return;
  }
  text_append(out, "set-up is missing ");
  describe_missing(at->group->table, absent, at, false, out);
  if (at->invited->parent_ranks) return;
  text_append(out,
              " of %d. Ranks meet only if they share a network namespace and a clique id, store, launcher or "
              "COTERIE_TOKEN",
              at->invited->size);
  if (at->door.strangers)
    text_append(out, "; %d connections without the secret or from another user were refused",
                at->door.strangers);
}

static bool claim_warning(void *context) {
  meeting *at = context;
  return !at->group->table || group_claim_warning(at->group, UINT64_MAX);
}

static bell *forming(void *context) {
  group_table *table = ((meeting *)context)->group->table;
  return atomic_load(&table->phase) == GROUP_FORMING ? &table->changed : NULL;
}

static bell *admitting(void *context) {
  return convener_busy(&((meeting *)context)->door) ? forming(context) : NULL;
}

static bell *untold(void *context) {
  meeting *at = context;
  return at->door.listener >= 0 && at->door.answered < at->invited->size ? &at->unused : NULL;
}

static void serve(void *context, int milliseconds) {
  convener_serve(&((meeting *)context)->door, milliseconds);
}

static cot_status enter_and_wait(meeting *at) {
  cot_status entered = group_enter(at->group, at->invited, at->areas);
  if (entered != COT_OK)
    return FAIL(entered, "set-up of rank %d: %s", invitation_name(at->invited, at->invited->rank),
                cot_last_error());
  hang_up(at);
  wait_kind for_ranks = {.pending = admitting,
                         .check = check,
                         .progress = arrivals,
                         .describe = describe,
                         .claim_warning = claim_warning,
                         .sleep = serve};
  if (at->convening) TRY(wait_until(&for_ranks, at, at->invited->limits));
  for_ranks.pending = forming;
  for_ranks.sleep = NULL;
  for_ranks.idle = true;
  return wait_until(&for_ranks, at, at->invited->limits);
}

// Ends set-up for everyone unless the group has just formed, in which case it starts out failed.
static void abandon(meeting *at, cot_status status) {
  group_fail(at->group, status);
  group_phase phase = GROUP_FORMING;
  atomic_compare_exchange_strong(&at->group->table->phase, &phase, GROUP_ABANDONED);
  bell_ring(&at->group->table->changed);
}

static cot_status check_token(void *context) { return cancel_check(((meeting *)context)->invited->cancel); }

// Stays a little to tell latecomers why set-up has failed. Those of a split or a shrink ask their parent.
static void linger(meeting *at) {
  if (!at->convening || at->invited->parent_ranks) return;
  cot_status status = group_status(at->group);
  bool urgent = status == COT_PEER_LOST || status == COT_CANCELLED || status == COT_TIMEOUT;
  wait_limits limits = {.timeout = urgent ? LINGER_SECONDS_AFTER_A_LOSS : LINGER_SECONDS};
  wait_until(&(wait_kind){.pending = untold, .check = urgent ? NULL : check_token, .sleep = serve}, at,
             limits);
}

static cot_status attend(meeting *at) {
  static const wait_kind for_file = {.pending = outside,
                                     .check = check,
                                     .describe = describe,
                                     .claim_warning = claim_warning,
                                     .sleep = try_door};
  if (at->invited->size == 1) TRY(group_create(at->group, at->invited, at->areas));
  TRY(wait_until(&for_file, at, at->invited->limits));
  TRY(failure_raise(&at->trouble));
  cot_status status = enter_and_wait(at);
  if (status != COT_OK) abandon(at, status);
  // Reading the count shows ThreadSanitizer, which sees only this process, that all cards are complete.
  if (atomic_load(&at->group->table->phase) == GROUP_FORMED && arrivals(at)) return COT_OK;
  linger(at);
  status = group_status(at->group);
  return atomic_load(&at->group->table->failed) == at->invited->rank + 1 ? status : hear_of(at, status);
}

cot_status meeting_attend(host_group *group, const invitation *invited, group_areas areas) {
  meeting at = {.group = group, .invited = invited, .areas = areas, .socket = -1};
  cot_status status = attend(&at);
  hang_up(&at);
  if (at.convening) convener_close(&at.door);
  return status;
}

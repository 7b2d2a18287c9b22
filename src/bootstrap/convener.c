#include "bootstrap/convener.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "bootstrap/diagnosis.h"

void convener_open(convener *door, host_group *group, const invitation *invited, int listener) {
  *door = (convener){.group = group,
                     .listener = listener,
                     .own = handshake_hello(invited),
                     .reply_proof = handshake_reply_proof(&invited->key),
                     .answered = 1};
  rank_set_add(&door->admitted, invited->rank);
}

static void dismiss(convener *door, int index) {
  close(door->visitors[index].socket);
  door->visitor_count--;
  memmove(&door->visitors[index], &door->visitors[index + 1],
          (size_t)(door->visitor_count - index) * sizeof(visitor));
}

static void stop_listening(convener *door) {
  if (door->listener >= 0) close(door->listener);
  door->listener = -1;
}

void convener_close(convener *door) {
  while (door->visitor_count > 0) dismiss(door, 0);
  stop_listening(door);
}

static void give_up(convener *door, cot_status status) {
  int name = member_name(door->group->table, door->own.rank);
  group_fail(door->group, FAIL(status, "set-up of rank %d: %s", name, cot_last_error()));
}

static void turn_away(convener *door, int socket, const char *cause) {
  reply refusal = {0};
  failure_capture(&refusal.verdict,
                  FAIL(COT_INVALID_ARGUMENT, "the meeting refused this connection: %s", cause));
  handshake_send(socket, &refusal, sizeof refusal, -1);
  door->strangers++;
}

static void describe_version(uint32_t version, text *out) {
  text_append(out, "%u.%u.%u (protocol %u)", version >> 24, version >> 16 & 0xff, version >> 8 & 0xff,
              version & 0xff);
}

// The visitor has the secret, so a disagreement means that the job as a whole is set up wrongly.
static cot_status judge(const convener *door, const hello *theirs) {
  const hello *ours = &door->own;
  if (theirs->version != ours->version) {
    text versions = {0};
    text_append(&versions, "rank %d runs Coterie version ", ours->rank);
    describe_version(ours->version, &versions);
    text_append(&versions, ", rank %d runs version ", theirs->rank);
    describe_version(theirs->version, &versions);
    return FAIL(COT_MISMATCH, "set-up: %s", versions.chars);
  }
  if (theirs->size != ours->size || theirs->rank < 0 || theirs->rank >= ours->size) {
    return FAIL(COT_MISMATCH, "set-up: rank %d gave the size %d, rank %d gave the size %d", ours->rank,
                ours->size, theirs->rank, theirs->size);
  }
  if (rank_set_has(&door->admitted, theirs->rank)) {
    return FAIL(COT_MISMATCH, "set-up: rank %d was claimed twice", theirs->rank);
  }
  if (!secret_equal(&theirs->host, &ours->host)) {
    return FAIL(
        COT_UNSUPPORTED,
        "set-up: ranks %d and %d differ in COTERIE_HOST_ID, so they need an address or a store to meet at",
        ours->rank, theirs->rank);
  }
  return COT_OK;
}

// Returns whether to keep the connection.
static bool answer(convener *door, visitor *guest, const hello *theirs) {
  cot_status verdict = judge(door, theirs);
  reply response = {.proof = door->reply_proof, .file = door->group->table->file};
  failure_capture(&response.verdict,
                  verdict == COT_OK ? group_status(door->group) : group_fail(door->group, verdict));
  bool welcome = response.verdict.status == COT_OK;
  guest->rank = welcome ? theirs->rank : COT_NO_RANK;
  door->answered++;
  if (welcome) rank_set_add(&door->admitted, theirs->rank);
  // Free the name before the last rank can finish set-up, in case its next program uses the same one.
  if (welcome && door->answered == door->own.size) stop_listening(door);
  int error =
      handshake_send(guest->socket, &response, sizeof response, welcome ? group_descriptor(door->group) : -1);
  // A broken connection shows as a hang-up on the next look.
  if (error && error != EPIPE && error != ECONNRESET) {
    give_up(door, FAIL_ERRNO(error, "send the shared memory to rank %d",
                             member_name(door->group->table, theirs->rank)));
    return false;
  }
  return welcome;
}

// Returns whether to keep the connection.
static bool listen_to(convener *door, visitor *guest) {
  hello theirs = {0};
  ssize_t bytes = handshake_receive(guest->socket, &theirs, sizeof theirs, NULL);
  if (bytes < 0 && errno == EAGAIN) return true;
  if (bytes < 0 && errno != ECONNRESET) {
    give_up(door, FAIL_ERRNO(errno, "read from the meeting socket"));
  } else if (guest->rank != COT_NO_RANK) {
    if (!atomic_load(&door->group->table->members[guest->rank].joined)) {
      group_fail(door->group, FAIL(COT_PEER_LOST, "set-up: rank %d died or gave up while joining",
                                   member_name(door->group->table, guest->rank)));
    }
  } else if (secret_equal(&theirs.proof, &door->own.proof)) {
    return answer(door, guest, &theirs);
  } else if (bytes > 0) {
    turn_away(door, guest->socket, "it does not have the job's secret");
  }
  return false;
}

// A real rank that is dropped before it has spoken simply connects again.
static bool dismiss_oldest_silent(convener *door) {
  for (int index = 0; index < door->visitor_count; index++) {
    if (door->visitors[index].rank != COT_NO_RANK) continue;
    dismiss(door, index);
    return true;
  }
  return false;
}

// Returns false if there is no room until an admitted rank hangs up.
static bool let_in(convener *door) {
  if (door->visitor_count == MOST_VISITORS && !dismiss_oldest_silent(door)) return false;
  int socket = accept4(door->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket < 0) {
    if (errno == EMFILE && door->visitor_count > 0) return dismiss_oldest_silent(door);
    if (errno == EAGAIN || errno == ECONNABORTED) return true;
    // The connection stays in the queue, so a lasting error would keep us spinning.
    bool lasting = group_failed(door->group);
    give_up(door, FAIL_ERRNO(errno, "accept a rank"));
    if (lasting) stop_listening(door);
    return true;
  }
  struct ucred peer;
  cot_status status = handshake_peer(socket, &peer);
  if (status == COT_OK && peer.uid == geteuid()) {
    door->visitors[door->visitor_count++] = (visitor){socket, COT_NO_RANK};
    return true;
  }
  if (status == COT_OK) {
    turn_away(door, socket, "it comes from another user");
  } else {
    give_up(door, status);
  }
  close(socket);
  return true;
}

// Returns whether somebody is waiting to be let in.
static bool serve_visitors(convener *door, int listener, int milliseconds) {
  struct pollfd watched[MOST_VISITORS + 1];
  int count = door->visitor_count;
  for (int index = 0; index < count; index++)
    watched[index] = (struct pollfd){door->visitors[index].socket, POLLIN, 0};
  watched[count] = (struct pollfd){listener, POLLIN, 0};
  if (poll(watched, (nfds_t)count + 1, milliseconds) < 0 && errno != EINTR) {
    give_up(door, FAIL_ERRNO(errno, "poll the meeting socket"));
  }
  for (int index = count - 1; index >= 0; index--) {
    if (watched[index].revents && !listen_to(door, &door->visitors[index])) dismiss(door, index);
  }
  return watched[count].revents && door->listener >= 0;
}

void convener_serve(convener *door, int milliseconds) {
  if (serve_visitors(door, door->listener, milliseconds) && !let_in(door))
    serve_visitors(door, -1, milliseconds);
}

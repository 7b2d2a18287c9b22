#include "program/links.h"

#include <coterie/coterie.h>
#include <stdlib.h>

#include "base/digest.h"
#include "base/extent.h"

// A small send may run this far ahead of its receive: at least 16 messages.
enum { MOST_EAGER_SLOTS = 256, EAGER_RING_BYTES = 16 * COT_EAGER_BYTES };

// A slot's signal holds one more than its message's number, above a digest of the message's type and size.
enum { DIGEST_BITS = 20 };

static int compare_ends(const void *left, const void *right) {
  const link_end *a = left, *b = right;
  if (a->direction != b->direction) return a->direction < b->direction ? -1 : 1;
  if (a->peer != b->peer) return a->peer < b->peer ? -1 : 1;
  if (a->channel != b->channel) return a->channel < b->channel ? -1 : 1;
  return (a->operand > b->operand) - (a->operand < b->operand);
}

static link_end end_of(const cot_executor *executor, const node *self, cot_direction direction) {
  const cot_thunk *spec = &self->thunk->spec;
  return (link_end){
      .direction = direction,
      .peer = direction == COT_SEND ? self->peers->target : self->peers->source,
      .channel = thunk_transfers(spec) ? spec->channel : -1 - (self->peers - executor->meetings)};
}

static bool is_argument(const cot_executor *executor, const cot_slice *slice) {
  return executor->program->buffers.items[slice->buffer].role == COT_BUFFER_ARGUMENT;
}

// Sends and receives alike count at both ends, so that the two agree on the ring without talking.
static cot_status list_needs(cot_executor *executor, const node *each, size_t operand) {
  const cot_thunk *spec = &each->thunk->spec;
  device_link need = {.slots = 1,
                      .slot_bytes = round_up(node_shape(each, operand)->bytes, CACHE_LINE),
                      .send = spec->kind == COT_THUNK_RECV ? NULL : each,
                      .receive = spec->kind == COT_THUNK_SEND ? NULL : each,
                      .uniform = true};
  for (cot_direction direction = COT_SEND; direction <= COT_RECV; direction++) {
    need.own = end_of(executor, each, direction);
    need.own.operand = operand;
    if (need.own.peer == COT_NO_RANK) continue;
    void *mapped = NULL;
    bool puts_argument =
        executor->gpu && direction == COT_SEND && need.send && is_argument(executor, &spec->sources[operand]);
    if (puts_argument)
      TRY(cot_peer_address(executor->world, executor->symmetric_storage, (int)need.own.peer, &mapped));
    need.staged = puts_argument && !mapped;
    TRY(LIST_APPEND(&executor->links, need));
  }
  return COT_OK;
}

static const cot_shape *shape_on(const device_link *link) {
  return node_shape(link->send ? link->send : link->receive, 0);
}

static void merge_needs(cot_executor *executor) {
  device_link *links = executor->links.items;
  size_t count = 0;
  if (!links) return;
  qsort(links, executor->links.count, sizeof *links, compare_ends);
  for (size_t i = 0; i < executor->links.count; i++) {
    if (!count || compare_ends(&links[count - 1], &links[i])) {
      links[count++] = links[i];
      continue;
    }
    device_link *whole = &links[count - 1];
    const cot_shape *known = shape_on(whole), *added = shape_on(&links[i]);
    whole->uniform &= known->dtype == added->dtype && known->bytes == added->bytes;
    whole->staged |= links[i].staged;
    whole->slots++;
    whole->slot_bytes = max_size(whole->slot_bytes, links[i].slot_bytes);
    if (links[i].send) whole->send = links[i].send;
    if (links[i].receive) whole->receive = links[i].receive;
  }
  executor->links.count = count;
}

// Whether a device starts the receive without waiting for the send, or for anything that comes after it. A
// started send or receive holds up nothing until its done.
static bool starts_regardless(const thunk *receive, const thunk *send) {
  if (send->sequence != receive->sequence) return false;
  for (size_t place = send->place; place < receive->place; place++) {
    const cot_thunk *between = &send->sequence->thunks.items[place]->spec;
    if (!thunk_transfers(between) || !thunk_starts(between)) return false;
  }
  return true;
}

// A direct send waits for its receive to start, so that must not depend on the send. A small send has to run
// ahead even so.
static bool may_wait_for_receive(const device_link *in, const cot_slice *dst) {
  const thunk *send = in->send->thunk, *receive = in->receive->thunk;
  if (send == receive) {
    const cot_slice *src = &send->spec.sources[in->own.operand];
    extent from = {src->offset, src->shape->bytes}, to = {dst->offset, dst->shape->bytes};
    return src->buffer != dst->buffer || !extents_overlap(from, to);
  }
  const cot_pair *sent = in->send->peers->inward, *received = in->receive->peers->inward;
  return in->slots == 2 && in->uniform && in->slot_bytes > COT_EAGER_BYTES &&
         starts_regardless(receive, send) && send->spec.validation == receive->spec.validation &&
         sent->first == received->first && sent->last == received->last;
}

static size_t find_target(const cot_executor *executor, const device_link *in) {
  if (!executor->symmetric_storage || !in->send || !in->receive) return 0;
  const cot_thunk *spec = &in->receive->thunk->spec;
  const cot_slice *dst = &spec->sources[spec->source_count + in->own.operand];
  if (is_argument(executor, dst) || !may_wait_for_receive(in, dst)) return 0;
  return 1 + (size_t)(executor->bases[dst->buffer] - executor->symmetric_storage) + dst->offset;
}

static size_t signal_bytes(const device_link *link) {
  return round_up(link->slots * sizeof(uint64_t), CACHE_LINE);
}

// Returns the bytes of symmetric memory that this device's ends take.
static size_t lay_out(cot_executor *executor) {
  size_t end = 0;
  for (size_t i = 0; i < executor->links.count; i++) {
    device_link *link = &executor->links.items[i];
    bool sends = link->own.direction == COT_SEND;
    if (!sends) link->target = link->own.target = find_target(executor, link);
    if (link->slot_bytes <= COT_EAGER_BYTES) {
      size_t ahead = min_size(MOST_EAGER_SLOTS, EAGER_RING_BYTES / max_size(link->slot_bytes, 1));
      link->slots = max_size(link->slots, link->own.channel < 0 ? 2 : ahead);
    }
    int self = executor->flattened_id, peer = (int)link->own.peer;
    link->key = digest_add_ids(executor->run_id,
                               (int[]){sends ? self : peer, sends ? peer : self, (int)link->own.channel}, 3);
    link->own.offset = end;
    bool has_ring = sends ? link->staged : !link->target;
    end += signal_bytes(link) + (has_ring ? link->slots * link->slot_bytes : 0);
  }
  return end;
}

// Each device's part of the table has `rows` rows, in order, with the unused ones last.
static cot_status exchange_addresses(cot_executor *executor, link_end *table, size_t rows) {
  link_end *own = table + (size_t)executor->flattened_id * rows;
  for (size_t i = 0; i < rows; i++)
    own[i] = i < executor->links.count ? executor->links.items[i].own : (link_end){.direction = INT64_MAX};
  TRY(rendezvous_gather(executor, own, table, rows * sizeof *table));
  for (size_t i = 0; i < executor->links.count; i++) {
    device_link *link = &executor->links.items[i];
    link_end wanted = {
        !link->own.direction, executor->flattened_id, link->own.channel, link->own.operand, 0, 0};
    const link_end *found =
        bsearch(&wanted, table + (size_t)link->own.peer * rows, rows, sizeof *table, compare_ends);
    if (!found) return FAIL(COT_MISMATCH, "rank %d has no address for a transfer", (int)link->own.peer);
    link->peer_offset = found->offset;
    if (found->target) link->target = found->target;
  }
  return COT_OK;
}

static device_link *find_link(const cot_executor *executor, const node *self, cot_direction direction) {
  link_end wanted = end_of(executor, self, direction);
  if (wanted.peer == COT_NO_RANK) return NULL;
  return bsearch(&wanted, executor->links.items, executor->links.count, sizeof(device_link), compare_ends);
}

cot_status links_set_up(cot_executor *executor) {
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    const cot_thunk *spec = &each->thunk->spec;
    for (size_t i = 0; thunk_has_pairs(spec) && i < max_size(spec->source_count, spec->destination_count);
         i++)
      TRY(list_needs(executor, each, i));
  }
  merge_needs(executor);
  struct {
    uint64_t bytes, rows;
  } most = {lay_out(executor), executor->links.count};
  TRY(rendezvous_reduce(executor, &most, 2, COT_MAX));
  if (!most.rows) return COT_OK;
  TRY(cot_alloc(executor->world, most.bytes, (void **)&executor->symmetric));
  link_end *table = calloc(most.rows * (size_t)program_device_count(executor->program), sizeof *table);
  if (!table) return FAIL(COT_OUT_OF_MEMORY, "no memory for the table of addresses");
  cot_status status = exchange_addresses(executor, table, most.rows);
  free(table);
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    if (!thunk_has_pairs(&each->thunk->spec)) continue;
    each->peers->in = find_link(executor, each, COT_RECV);
    each->peers->out = find_link(executor, each, COT_SEND);
  }
  return status;
}

static uint64_t *signal_at(const cot_executor *executor, size_t end, const device_link *link,
                           uint64_t message) {
  return (uint64_t *)(executor->symmetric + end) + message % link->slots;
}

static char *slot_at(const cot_executor *executor, size_t end, const device_link *link, uint64_t message) {
  return executor->symmetric + end + signal_bytes(link) + message % link->slots * link->slot_bytes;
}

static uint64_t announcement(uint64_t message, const cot_shape *shape) {
  return (message + 1) << DIGEST_BITS |
         digest_add(digest_add(0, shape->dtype), shape->bytes) >> (64 - DIGEST_BITS);
}

// Tells the sender that it may write.
static cot_status make_room(cot_executor *executor, const device_link *in, uint64_t message) {
  return cot_signal(executor->world, signal_at(executor, in->peer_offset, in, message), COT_SIGNAL_SET,
                    message + 1, (int)in->own.peer, executor->stream);
}

cot_status links_expect(cot_executor *executor, const device_link *in, uint64_t message) {
  return in->target ? make_room(executor, in, message) : COT_OK;
}

cot_status links_put(cot_executor *executor, const device_link *out, uint64_t message, const void *src,
                     const cot_shape *shape) {
  int target = (int)out->own.peer;
  uint64_t ahead = out->target ? 0 : out->slots;
  if (message >= ahead) {
    TRY(cot_signal_wait(executor->world, signal_at(executor, out->own.offset, out, message), COT_GE,
                        message - ahead + 1, target, executor->stream));
  }
  if (out->staged) {
    char *stage = slot_at(executor, out->own.offset, out, message);
    TRY(launch_copy(executor, stage, src, shape->bytes));
    src = stage;
  }
  char *dst = out->target ? executor->symmetric_storage + out->target - 1
                          : slot_at(executor, out->peer_offset, out, message);
  return cot_put_signal(executor->world, src, dst, shape->element_count, shape->dtype,
                        signal_at(executor, out->peer_offset, out, message), COT_SIGNAL_SET,
                        announcement(message, shape), target, executor->stream);
}

cot_status links_take(cot_executor *executor, const device_link *in, uint64_t message, void *dst,
                      const cot_shape *shape) {
  int source = (int)in->own.peer;
  const uint64_t *filled = signal_at(executor, in->own.offset, in, message);
  TRY(cot_signal_wait(executor->world, filled, COT_GE, (message + 1) << DIGEST_BITS, source,
                      executor->stream));
  if (in->target) return COT_OK;
  if (!in->uniform) {
    uint64_t announced;
    TRY(launch_settle(executor));
    TRY(executor_move(executor, &announced, filled, sizeof announced));
    if (announced != announcement(message, shape))
      return FAIL(COT_MISMATCH, "rank %d sent something other than %s", source, shape_name(shape).chars);
  }
  TRY(launch_copy(executor, dst, slot_at(executor, in->own.offset, in, message), shape->bytes));
  return make_room(executor, in, message);
}

// Making the links of an executor, and finding their other ends.
#include <coterie/coterie.h>
#include <stdlib.h>

#include "base/extent.h"
#include "program/links.h"

// A small send may run this far ahead of its receive: at least 16 messages.
enum { MOST_EAGER_SLOTS = 256, EAGER_RING_BYTES = 16 * COT_EAGER_BYTES };

typedef LIST(link_target) target_list;

static int compare_ends(const void *left, const void *right) {
  const link_end *a = left, *b = right;
  if (a->direction != b->direction) return a->direction < b->direction ? -1 : 1;
  if (a->peer != b->peer) return a->peer < b->peer ? -1 : 1;
  if (a->channel != b->channel) return a->channel < b->channel ? -1 : 1;
  return (a->operand > b->operand) - (a->operand < b->operand);
}

static int compare_needs(const void *left, const void *right) {
  const device_link *a = left, *b = right;
  int order = compare_ends(&a->own, &b->own);
  return order ? order : (a->user > b->user) - (a->user < b->user);
}

static link_end end_of(const cot_executor *executor, const node *self, cot_direction direction) {
  const cot_thunk *spec = &self->thunk->spec;
  return (link_end){
      .direction = direction,
      .peer = direction == COT_SEND ? self->peers->target : self->peers->source,
      .channel = thunk_transfers(spec) ? spec->channel : -1 - (self->peers - executor->meetings)};
}

// Sends and receives alike count at both ends, so that the two agree on the ring without talking.
static cot_status list_needs(cot_executor *executor, const node *each, size_t operand) {
  const cot_thunk *spec = &each->thunk->spec;
  device_link need = {
      .slot_bytes = round_up(node_shape(each, operand)->bytes, CACHE_LINE), .user = each, .uniform = true};
  for (cot_direction direction = COT_SEND; direction <= COT_RECV; direction++) {
    need.own = end_of(executor, each, direction);
    need.own.operand = operand;
    if (need.own.peer == COT_NO_RANK) continue;
    void *mapped = NULL;
    bool puts_argument = executor->gpu && direction == COT_SEND && spec->kind != COT_THUNK_RECV &&
                         program_is_argument(executor->program, &spec->sources[operand]);
    if (puts_argument)
      TRY(cot_peer_address(executor->world, executor->symmetric_storage, (int)need.own.peer, &mapped));
    need.staged = puts_argument && !mapped;
    TRY(LIST_APPEND(&executor->links, need));
  }
  return COT_OK;
}

static const cot_slice *destination_of(const device_link *need) {
  const cot_thunk *spec = &need->user->thunk->spec;
  return spec->kind == COT_THUNK_SEND ? NULL : &spec->sources[spec->source_count + need->own.operand];
}

// A direct send holds its stream until its receive starts, which may depend on a later send. So each that may
// be direct gets a stream that no other has between its start and its done. Returns false if they run out.
static bool separate_sends(cot_executor *executor, const cot_sequence *sequence, uint32_t taken) {
  node *nodes = executor->frames[sequence->number].nodes;
  for (node *each = nodes; each < nodes + sequence->thunks.count; each++) {
    const cot_thunk *spec = &each->thunk->spec;
    const cot_sequence *inner;
    for (size_t i = 0; (inner = thunk_inner(spec, i)); i++) {
      if (!separate_sends(executor, inner, taken)) return false;
    }
    if (spec->kind == COT_THUNK_DONE)
      taken &= ~(1U << nodes[executor->program->thunks.items[spec->start]->place].stream);
    if (spec->kind != COT_THUNK_SEND || !thunk_starts(spec) || !each->peers->outward ||
        node_shape(each, 0)->bytes <= COT_EAGER_BYTES)
      continue;
    for (each->stream = COT_STREAM_MAIN + 1; taken & 1U << each->stream;) each->stream++;
    if (each->stream == EXECUTOR_STREAMS) return false;
    taken |= 1U << each->stream;
  }
  return true;
}

// The put waits for the receive to start, which a small send may not do. An argument is not symmetric memory.
static bool takes_put(const cot_executor *executor, const device_link *need) {
  const cot_thunk *spec = &need->user->thunk->spec;
  const cot_slice *src = &spec->sources[need->own.operand], *dst = destination_of(need);
  if (program_is_argument(executor->program, dst)) return false;
  if (spec->kind == COT_THUNK_RECV) return executor->sends_apart && dst->shape->bytes > COT_EAGER_BYTES;
  return src->buffer != dst->buffer ||
         !extents_overlap((extent){src->offset, src->shape->bytes}, (extent){dst->offset, dst->shape->bytes});
}

// Whether each of two receives takes a message whenever the other does.
static bool take_turns(const node *a, const node *b) {
  const cot_pair *left = a->peers->inward, *right = b->peers->inward;
  return a->thunk->sequence == b->thunk->sequence && a->thunk->spec.validation == b->thunk->spec.validation &&
         left->first == right->first && left->last == right->last;
}

// The sender must know from a message's number where it goes, without asking the receiver's control flow.
static bool can_be_direct(const cot_executor *executor, const device_link *needs, size_t count) {
  const device_link *first = NULL;
  bool in_turn = true, same_buffer = true;
  for (const device_link *need = needs; need < needs + count; need++) {
    const cot_slice *dst = destination_of(need);
    if (!dst) continue;
    if (!takes_put(executor, need)) return false;
    if (!first) first = need;
    const cot_slice *known = destination_of(first);
    in_turn &= take_turns(first->user, need->user);
    same_buffer &= known->buffer == dst->buffer && known->offset == dst->offset &&
                   link_shape_digest(known->shape) == link_shape_digest(dst->shape);
  }
  return in_turn || same_buffer;
}

// Folds the needs of one end, which are in the program's order, into the first of them.
static cot_status merge(cot_executor *executor, device_link *needs, size_t count, target_list *targets) {
  bool direct = executor->symmetric_storage && needs->own.direction == COT_RECV &&
                can_be_direct(executor, needs, count);
  needs->own.first_target = targets->count;
  needs->slots = count;
  for (const device_link *need = needs; need < needs + count; need++) {
    needs->uniform &=
        link_shape_digest(node_shape(needs->user, 0)) == link_shape_digest(node_shape(need->user, 0));
    needs->staged |= need->staged;
    needs->slot_bytes = max_size(needs->slot_bytes, need->slot_bytes);
    const cot_slice *dst = direct ? destination_of(need) : NULL;
    if (!dst) continue;
    size_t offset = (size_t)(executor->bases[dst->buffer] - executor->symmetric_storage) + dst->offset;
    TRY(LIST_APPEND(targets, ((link_target){offset, link_shape_digest(dst->shape)})));
    needs->own.target_count++;
  }
  return COT_OK;
}

static cot_status merge_needs(cot_executor *executor, target_list *targets) {
  device_link *links = executor->links.items;
  size_t needs = executor->links.count;
  if (!links) return COT_OK;
  qsort(links, needs, sizeof *links, compare_needs);
  executor->links.count = 0;
  for (size_t first = 0, end = 0; first < needs; first = end) {
    while (end < needs && compare_ends(&links[first], &links[end]) == 0) end++;
    TRY(merge(executor, links + first, end - first, targets));
    LIST_PUSH(&executor->links, links[first]);
  }
  return COT_OK;
}

// Returns the bytes of symmetric memory that this device's ends take.
static size_t lay_out(cot_executor *executor) {
  size_t end = 0;
  for (size_t i = 0; i < executor->links.count; i++) {
    device_link *link = &executor->links.items[i];
    bool sends = link->own.direction == COT_SEND;
    if (link->slot_bytes <= COT_EAGER_BYTES) {
      size_t ahead = min_size(MOST_EAGER_SLOTS, EAGER_RING_BYTES / max_size(link->slot_bytes, 1));
      link->slots = max_size(link->slots, link->own.channel < 0 ? 2 : ahead);
    }
    int self = executor->flattened_id, peer = (int)link->own.peer;
    link->key = digest_add_ids(executor->run_id,
                               (int[]){sends ? self : peer, sends ? peer : self, (int)link->own.channel}, 3);
    link->own.offset = end;
    bool has_ring = sends ? link->staged : !link->own.target_count;
    end += link_signal_bytes(link) + (has_ring ? link->slots * link->slot_bytes : 0);
  }
  return end;
}

// The most that any device has. Each device's part of a table has that many entries.
typedef struct {
  uint64_t bytes, rows, targets;
} link_sizes;

static cot_status exchange_targets(cot_executor *executor, const target_list *targets, link_sizes most) {
  if (!most.targets) return COT_OK;
  executor->targets =
      calloc(most.targets * (size_t)program_device_count(executor->program), sizeof(link_target));
  if (!executor->targets) return FAIL(COT_OUT_OF_MEMORY, "no memory for the table of addresses");
  link_target *own = executor->targets + (size_t)executor->flattened_id * most.targets;
  for (size_t i = 0; i < targets->count; i++) own[i] = targets->items[i];
  return rendezvous_gather(executor, own, executor->targets, most.targets * sizeof *own);
}

// A device's rows are in order, with the unused ones last.
static cot_status exchange_addresses(cot_executor *executor, link_end *table, link_sizes most) {
  link_end *own = table + (size_t)executor->flattened_id * most.rows;
  for (size_t i = 0; i < most.rows; i++)
    own[i] = i < executor->links.count ? executor->links.items[i].own : (link_end){.direction = INT64_MAX};
  TRY(rendezvous_gather(executor, own, table, most.rows * sizeof *table));
  for (size_t i = 0; i < executor->links.count; i++) {
    device_link *link = &executor->links.items[i];
    link_end wanted = link->own;
    wanted.direction = !link->own.direction;
    wanted.peer = executor->flattened_id;
    const link_end *found =
        bsearch(&wanted, table + (size_t)link->own.peer * most.rows, most.rows, sizeof *table, compare_ends);
    if (!found) return FAIL(COT_MISMATCH, "rank %d has no address for a transfer", (int)link->own.peer);
    link->peer_offset = found->offset;
    bool sends = link->own.direction == COT_SEND;
    const link_end *receiving = sends ? found : &link->own;
    size_t receiver = (size_t)(sends ? link->own.peer : executor->flattened_id);
    link->target_count = receiving->target_count;
    if (link->target_count)
      link->targets = executor->targets + receiver * most.targets + receiving->first_target;
  }
  return COT_OK;
}

static device_link *find_link(const cot_executor *executor, const node *self, cot_direction direction) {
  link_end wanted = end_of(executor, self, direction);
  if (wanted.peer == COT_NO_RANK) return NULL;
  return bsearch(&wanted, executor->links.items, executor->links.count, sizeof(device_link), compare_ends);
}

static cot_status connect_ends(cot_executor *executor, const target_list *targets) {
  link_sizes most = {lay_out(executor), executor->links.count, targets->count};
  TRY(rendezvous_reduce(executor, &most, sizeof most / sizeof(uint64_t), COT_MAX));
  if (!most.rows) return COT_OK;
  TRY(cot_alloc(executor->world, most.bytes, (void **)&executor->symmetric));
  TRY(exchange_targets(executor, targets, most));
  link_end *table = calloc(most.rows * (size_t)program_device_count(executor->program), sizeof *table);
  if (!table) return FAIL(COT_OUT_OF_MEMORY, "no memory for the table of addresses");
  cot_status status = exchange_addresses(executor, table, most);
  free(table);
  return status;
}

cot_status links_set_up(cot_executor *executor) {
  uint32_t kinds_in_use = 0;
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    const cot_thunk *spec = &each->thunk->spec;
    kinds_in_use |= 1U << spec->stream;
    for (size_t i = 0; thunk_has_pairs(spec) && i < max_size(spec->source_count, spec->destination_count);
         i++)
      TRY(list_needs(executor, each, i));
  }
  if (executor->symmetric_storage) {
    uint64_t apart = separate_sends(executor, executor->frames[0].sequence, kinds_in_use);
    TRY(rendezvous_reduce(executor, &apart, 1, COT_MIN));
    executor->sends_apart = apart;
  }
  target_list targets = {0};
  cot_status status = merge_needs(executor, &targets);
  if (status == COT_OK) status = connect_ends(executor, &targets);
  free(targets.items);
  TRY(status);
  for (node *each = executor->nodes; each < executor->nodes + executor->program->thunks.count; each++) {
    if (!thunk_has_pairs(&each->thunk->spec)) continue;
    each->peers->in = find_link(executor, each, COT_RECV);
    each->peers->out = find_link(executor, each, COT_SEND);
  }
  return COT_OK;
}

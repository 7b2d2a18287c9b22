// Derives the order of a sequence from its thunks' uses of buffers and resources.
//
// Each buffer is cut into spans that remember their last writer and the readers since. Thunks that
// communicate, start or wait for a start all write one more resource, the launch order, so they happen in the
// order of the program on every device, and at most one thread at a time waits for a peer.
#include <search.h>
#include <stdlib.h>

#include "program/program.h"

// A read past either limit is planned as a write.
// That costs a little overlap, and keeps the work for each use bounded.
enum { MOST_READERS = 64, MOST_SPANS_READ = 16 };

#define NONE UINT32_MAX

typedef struct {
  size_t begin;
  size_t end;
  uint32_t writer;
  bool only_read;  // by `writer`
  uint32_t reader_count;
  size_t last_reader;  // spans that were one share the start of their lists
} buffer_span;

typedef struct {
  uint32_t place;
  size_t earlier;
} reading_thunk;

typedef struct {
  uint32_t before;
  uint32_t after;
} edge;

typedef struct {
  const cot_program *program;
  void **trees;  // of spans: for each buffer, and last for the launch order
  LIST(size_t) touched;
  LIST(buffer_span *) met;
  LIST(reading_thunk) readers;
  LIST(edge) edges;

  const cot_sequence *sequence;
  uint32_t current;
  uint32_t *last_follower;
} planner;

// Spans that overlap count as equal, so a search finds one of those that a range meets.
static int compare_spans(const void *left, const void *right) {
  const buffer_span *a = left;
  const buffer_span *b = right;
  return (a->begin >= b->end) - (a->end <= b->begin);
}

static cot_status insert(void **tree, buffer_span value, buffer_span **out) {
  *out = malloc(sizeof value);
  if (*out) **out = value;
  if (*out && tsearch(*out, tree, compare_spans)) return COT_OK;
  free(*out);
  return FAIL(COT_OUT_OF_MEMORY, "no memory to plan a program");
}

// Cuts the span that holds byte `at`, so that one begins there, and stores that one.
static cot_status cut_at(void **tree, size_t at, buffer_span **out) {
  buffer_span *holder = *out =
      *(buffer_span **)tfind(&(buffer_span){.begin = at, .end = at + 1}, tree, compare_spans);
  if (holder->begin == at) return COT_OK;
  buffer_span rest = *holder;
  holder->end = rest.begin = at;
  return insert(tree, rest, out);
}

// Lists in `met` the spans that make up exactly that range.
static cot_status meet(planner *plan, size_t buffer, size_t begin, size_t end) {
  void **tree = &plan->trees[buffer];
  buffer_span *each;
  if (!*tree) {
    TRY(LIST_APPEND(&plan->touched, buffer));
    size_t bytes = buffer < plan->program->buffers.count ? plan->program->buffers.items[buffer].bytes : 0;
    TRY(insert(tree, (buffer_span){.end = max_size(bytes, 1), .writer = NONE}, &each));
  }
  plan->met.count = 0;
  for (size_t at = begin; at < end; at = each->end) {
    buffer_span *rest;
    TRY(cut_at(tree, at, &each));
    if (each->end > end) TRY(cut_at(tree, end, &rest));
    TRY(LIST_APPEND(&plan->met, each));
  }
  return COT_OK;
}

static cot_status follow(planner *plan, uint32_t earlier, bool conflict) {
  if (earlier == NONE || earlier == plan->current) return COT_OK;
  thunk *const *thunks = plan->sequence->thunks.items;
  if (conflict && thunks[earlier]->done > plan->current) {
    return FAIL(COT_INVALID_ARGUMENT, "%s: it uses a buffer or resource that %s holds until its done",
                thunks[plan->current]->spec.name, thunks[earlier]->spec.name);
  }
  if (plan->last_follower[earlier] == plan->current) return COT_OK;
  plan->last_follower[earlier] = plan->current;
  return LIST_APPEND(&plan->edges, ((edge){earlier, plan->current}));
}

static cot_status add_reader(planner *plan, buffer_span *read) {
  TRY(LIST_APPEND(&plan->readers, ((reading_thunk){plan->current, read->last_reader})));
  read->last_reader = plan->readers.count - 1;
  read->reader_count++;
  return COT_OK;
}

static cot_status follow_readers(planner *plan, const buffer_span *written, bool conflict) {
  size_t index = written->last_reader;
  for (uint32_t left = written->reader_count; left; left--, index = plan->readers.items[index].earlier)
    TRY(follow(plan, plan->readers.items[index].place, conflict));
  return COT_OK;
}

// A start lets go of the launch order at once, but of everything else only at its done.
typedef enum { READ, WRITE, LAUNCH } use_kind;

static cot_status use(planner *plan, size_t buffer, size_t begin, size_t end, use_kind access) {
  if (begin >= end) return COT_OK;
  TRY(meet(plan, buffer, begin, end));
  buffer_span **met = plan->met.items;
  bool exclusive = access != READ || plan->met.count > MOST_SPANS_READ;
  for (size_t i = 0; i < plan->met.count; i++) exclusive |= met[i]->reader_count >= MOST_READERS;
  for (size_t i = 0; i < plan->met.count; i++) {
    TRY(follow(plan, met[i]->writer, access == WRITE || (access == READ && !met[i]->only_read)));
    TRY(exclusive ? follow_readers(plan, met[i], access == WRITE) : add_reader(plan, met[i]));
  }
  if (!exclusive) return COT_OK;
  for (size_t i = 1; i < plan->met.count; i++) {
    tdelete(met[i], &plan->trees[buffer], compare_spans);
    free(met[i]);
  }
  *met[0] = (buffer_span){.begin = begin, .end = end, .writer = plan->current, .only_read = access == READ};
  return COT_OK;
}

static cot_status use_all_of(planner *plan, const cot_thunk *spec) {
  for (size_t i = 0; i < thunk_slice_count(spec); i++) {
    const cot_slice *slice = &spec->sources[i];
    TRY(use(plan, slice->buffer, slice->offset, slice->offset + slice->shape->bytes,
            i < spec->source_count ? READ : WRITE));
  }
  for (size_t i = 0; i < spec->resource_count; i++)
    TRY(use(plan, spec->resources[i].resource, 0, 1, spec->resources[i].write ? WRITE : READ));
  if (thunk_communicates(spec) || thunk_starts(spec))
    TRY(use(plan, plan->program->buffers.count, 0, 1, LAUNCH));
  if (spec->kind == COT_THUNK_DONE) return use_all_of(plan, &plan->program->thunks.items[spec->start]->spec);
  const cot_sequence *inner;
  for (size_t i = 0; (inner = thunk_inner(spec, i)); i++) {
    for (size_t k = 0; k < inner->thunks.count; k++) TRY(use_all_of(plan, &inner->thunks.items[k]->spec));
  }
  return COT_OK;
}

// There is nothing to overlap if each thunk that is not brief comes after the last such one anyway. `latest`
// starts as zeros, and gets 1 + the place of the last such thunk at or before each one.
static bool can_overlap(const planner *plan, uint32_t *latest) {
  const edge *next = plan->edges.items;
  size_t edges_left = plan->edges.count;
  uint32_t last = 0;
  for (uint32_t place = 0; place < plan->sequence->thunks.count; place++) {
    for (; edges_left && next->after == place; next++, edges_left--)
      latest[place] = (uint32_t)max_size(latest[place], latest[next->before]);
    if (plan->sequence->thunks.items[place]->brief) continue;
    if (latest[place] != last) return true;
    latest[place] = last = place + 1;
  }
  return false;
}

static cot_status write_schedule(const planner *plan, schedule *out) {
  size_t count = plan->sequence->thunks.count;
  if (plan->edges.count >= NONE) return FAIL(COT_UNSUPPORTED, "the thunks have too many dependencies");
  out->concurrent = true;
  out->wait_counts = calloc(2 * count + 1 + plan->edges.count, sizeof(uint32_t));
  if (!out->wait_counts) return FAIL(COT_OUT_OF_MEMORY, "no memory to plan a program");
  out->first_follower = out->wait_counts + count;
  out->followers = out->first_follower + count + 1;
  const edge *edges = plan->edges.items;
  for (size_t i = 0; i < plan->edges.count; i++) {
    out->wait_counts[edges[i].after]++;
    out->first_follower[edges[i].before]++;
  }
  for (size_t place = 0; place < count; place++) out->first_follower[place + 1] += out->first_follower[place];
  for (size_t i = plan->edges.count; i--;)
    out->followers[--out->first_follower[edges[i].before]] = edges[i].after;
  return COT_OK;
}

static cot_status plan_sequence(planner *plan, cot_sequence *sequence) {
  size_t count = sequence->thunks.count;
  uint32_t *scratch = calloc(2 * count + 1, sizeof *scratch);
  if (!scratch) return FAIL(COT_OUT_OF_MEMORY, "no memory to plan a program");
  plan->sequence = sequence;
  plan->last_follower = scratch;  // thunk 0 follows nothing
  plan->readers.count = plan->edges.count = 0;
  cot_status status = COT_OK;
  for (plan->current = 0; plan->current < count && status == COT_OK; plan->current++)
    status = use_all_of(plan, &sequence->thunks.items[plan->current]->spec);
  schedule_free(&sequence->order);
  if (status == COT_OK && can_overlap(plan, scratch + count)) status = write_schedule(plan, &sequence->order);

  free(scratch);
  while (plan->touched.count) {
    void **tree = &plan->trees[plan->touched.items[--plan->touched.count]];
    tdestroy(*tree, free);
    *tree = NULL;
  }
  return status;
}

cot_status schedule_program(cot_program *program) {
  planner plan = {.program = program, .trees = calloc(program->buffers.count + 1, sizeof(void *))};
  cot_status status = plan.trees ? COT_OK : FAIL(COT_OUT_OF_MEMORY, "no memory to plan a program");
  for (size_t i = 0; i < program->sequences.count && status == COT_OK; i++)
    status = plan_sequence(&plan, program->sequences.items[i]);
  free(plan.trees);
  free(plan.touched.items);
  free(plan.met.items);
  free(plan.readers.items);
  free(plan.edges.items);
  return status;
}

void schedule_free(schedule *order) {
  free(order->wait_counts);
  *order = (schedule){0};
}

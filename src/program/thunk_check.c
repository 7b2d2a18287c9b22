// What makes a thunk well formed. Devices can tell all of it alone, before anything runs.
#include <string.h>

#include "base/extent.h"
#include "bootstrap/rank_set.h"
#include "program/assignment.h"
#include "program/program.h"

#define REFUSE(...) FAIL(COT_INVALID_ARGUMENT, __VA_ARGS__)

enum { ANY = -1, PAIRED = -2, RAGGED_SOURCES = 5 };

static const struct {
  const char *name;
  int sources;
  int destinations;
} kinds[THUNK_KINDS] = {
    [COT_THUNK_ALL_REDUCE] = {"all-reduce", ANY, PAIRED},
    [COT_THUNK_ALL_GATHER] = {"all-gather", ANY, PAIRED},
    [COT_THUNK_REDUCE_SCATTER] = {"reduce-scatter", ANY, PAIRED},
    [COT_THUNK_ALL_TO_ALL] = {"all-to-all", ANY, PAIRED},
    [COT_THUNK_BROADCAST] = {"collective-broadcast", ANY, PAIRED},
    [COT_THUNK_PERMUTE] = {"collective-permute", ANY, PAIRED},
    [COT_THUNK_RAGGED_ALL_TO_ALL] = {"ragged-all-to-all", RAGGED_SOURCES, 1},
    [COT_THUNK_SEND] = {"send", 1, 0},
    [COT_THUNK_RECV] = {"recv", 0, 1},
    [COT_THUNK_COPY] = {"copy", ANY, PAIRED},
    [COT_THUNK_HOST] = {"host", ANY, ANY},
    [COT_THUNK_CALL] = {"call", 0, 0},
    [COT_THUNK_WHILE] = {"while", ANY, 0},
    [COT_THUNK_CONDITIONAL] = {"conditional", 1, 0},
    [COT_THUNK_DONE] = {"done", 0, 0},
};

const char *thunk_kind_name(cot_thunk_kind kind) { return kinds[kind].name; }

static bool reduces(cot_thunk_kind kind) {
  return kind == COT_THUNK_ALL_REDUCE || kind == COT_THUNK_REDUCE_SCATTER;
}

static cot_status check_fields(const cot_thunk *spec) {
  cot_thunk_kind kind = spec->kind;
  const struct {
    const char *name;
    bool given;
    bool taken;
  } fields[] = {
      {"stream", thunk_starts(spec), kind <= COT_THUNK_HOST},
      {"groups", spec->groups, thunk_communicates(spec)},
      {"reduction", spec->reduction, reduces(kind)},
      {"pairs", spec->pair_count, thunk_has_pairs(spec)},
      {"validation", spec->validation, thunk_transfers(spec)},
      {"channel", spec->channel, thunk_transfers(spec)},
      {"function", spec->function || spec->context || spec->brief, kind == COT_THUNK_HOST},
      {"body", spec->body, kind == COT_THUNK_CALL || kind == COT_THUNK_WHILE},
      {"condition", spec->condition, kind == COT_THUNK_WHILE},
      {"trip_count", spec->trip_count, kind == COT_THUNK_WHILE && !spec->condition},
      {"branches", spec->branch_count, kind == COT_THUNK_CONDITIONAL},
      {"start", spec->start, kind == COT_THUNK_DONE},
  };
  for (size_t i = 0; i < LENGTH_OF(fields); i++) {
    if (fields[i].given && !fields[i].taken)
      return REFUSE("this %s takes no %s", kinds[kind].name, fields[i].name);
  }
  if ((unsigned)spec->stream > COT_STREAM_MEMCPY_P2P) return REFUSE("%d is no cot_stream_kind", spec->stream);
  if ((unsigned)spec->validation > COT_VALIDATION_BOUNDED)
    return REFUSE("%d is no cot_validation", spec->validation);
  if (spec->channel < 0) return REFUSE("the channel is %d, not 0 or more", spec->channel);
  if (kind == COT_THUNK_HOST && !spec->function) return REFUSE("function is NULL");
  return COT_OK;
}

static cot_status check_slice(const cot_program *program, const cot_slice *slice, bool written) {
  TRY(shape_check_array(slice->shape, "its shape"));
  if (slice->shape->dynamic_dims)
    return FAIL(COT_UNSUPPORTED, "%s is dynamic", shape_name(slice->shape).chars);
  if (slice->buffer >= program->buffers.count || program->buffers.items[slice->buffer].resource)
    return REFUSE("there is no buffer %zu", slice->buffer);
  const program_buffer *buffer = &program->buffers.items[slice->buffer];
  if (written && buffer->role == COT_BUFFER_CONSTANT)
    return REFUSE("buffer %zu is a constant", slice->buffer);
  if (slice->offset > buffer->bytes || slice->shape->bytes > buffer->bytes - slice->offset) {
    return REFUSE("%s at offset %zu does not fit the %zu bytes of buffer %zu", shape_name(slice->shape).chars,
                  slice->offset, buffer->bytes, slice->buffer);
  }
  if (slice->offset % dtype_table[slice->shape->dtype].alignment == 0) return COT_OK;
  return REFUSE("offset %zu is not aligned for %s", slice->offset, cot_dtype_name(slice->shape->dtype));
}

static cot_status check_slices(const cot_program *program, const cot_slice *slices, size_t count,
                               size_t wanted, bool written) {
  const char *role = written ? "destination" : "source";
  if (count != wanted) return REFUSE("%s_count is %zu, not %zu", role, count, wanted);
  if (count && !slices) return REFUSE("%ss is NULL", role);
  for (size_t i = 0; i < count; i++) {
    cot_status status = check_slice(program, &slices[i], written);
    if (status != COT_OK) return FAIL(status, "%s %zu: %s", role, i, cot_last_error());
  }
  return COT_OK;
}

static cot_status check_uses(const cot_program *program, const cot_thunk *spec) {
  int sources = spec->kind == COT_THUNK_WHILE ? spec->condition != NULL : kinds[spec->kind].sources;
  int destinations = kinds[spec->kind].destinations;
  size_t open_count = destinations == PAIRED ? spec->source_count : spec->destination_count;
  TRY(check_slices(program, spec->sources, spec->source_count,
                   sources == ANY ? spec->source_count : (size_t)sources, false));
  TRY(check_slices(program, spec->destinations, spec->destination_count,
                   destinations < 0 ? open_count : (size_t)destinations, true));
  if (spec->resource_count && !spec->resources) return REFUSE("resources is NULL");
  for (size_t i = 0; i < spec->resource_count; i++) {
    size_t resource = spec->resources[i].resource;
    if (resource >= program->buffers.count || !program->buffers.items[resource].resource)
      return REFUSE("there is no resource %zu", resource);
  }
  return COT_OK;
}

static cot_status check_pairs(const cot_program *program, const cot_thunk *spec) {
  if (spec->groups->count || spec->groups->mode == COT_CROSS_REPLICA_AND_PARTITION)
    return REFUSE("pairs take no lists of groups, and a mode in which an id names one device");
  if (spec->pair_count && !spec->pairs) return REFUSE("pairs is NULL");
  int ids = group_mode_id_count(spec->groups->mode, assignment_grid(&program->assignment));
  rank_set seen[2] = {{{0}}, {{0}}};
  for (size_t i = 0; i < spec->pair_count; i++) {
    const int ends[] = {spec->pairs[i].source, spec->pairs[i].target};
    for (int end = 0; end < 2; end++) {
      if (ends[end] < 0 || ends[end] >= ids)
        return REFUSE("a pair names %d, but the ids are 0 to %d", ends[end], ids - 1);
      if (rank_set_has(&seen[end], ends[end]))
        return REFUSE("%d is the %s of two pairs", ends[end], end ? "target" : "source");
      rank_set_add(&seen[end], ends[end]);
    }
  }
  return COT_OK;
}

// Stores how many devices meet, where that is the same for all.
static cot_status check_groups(const cot_program *program, const cot_thunk *spec, size_t *ranks) {
  const cot_replica_groups *groups = spec->groups;
  device_grid grid = assignment_grid(&program->assignment);
  cot_group_mode mode = groups->mode;
  unsigned freedoms = spec->kind == COT_THUNK_ALL_REDUCE ? GROUPS_MAY_BE_UNEVEN : 0;
  if (spec->kind == COT_THUNK_BROADCAST) freedoms = GROUPS_MAY_BE_UNEVEN | GROUPS_MAY_OMIT_IDS;
  if (!thunk_has_pairs(spec)) TRY(assignment_check_groups(&program->assignment, groups, freedoms));
  size_t ids = groups->count ? groups->starts[1] : (size_t)group_mode_id_count(mode, grid);
  *ranks = ids * (size_t)group_mode_devices_per_id(mode, grid);
  return COT_OK;
}

static bool overlap(const cot_slice *a, const cot_slice *b) {
  return a->buffer == b->buffer &&
         extents_overlap((extent){a->offset, a->shape->bytes}, (extent){b->offset, b->shape->bytes});
}

static bool holds_blocks(const cot_shape *whole, const cot_shape *block, size_t ranks) {
  return whole->dtype == block->dtype && whole->element_count % ranks == 0 &&
         whole->element_count / ranks == block->element_count;
}

static cot_status check_operand(const cot_thunk *spec, size_t index, size_t ranks) {
  const cot_slice *from = &spec->sources[index];
  const cot_slice *to = &spec->destinations[index];
  if (reduces(spec->kind)) TRY(cot_reduction_check(from->shape->dtype, spec->reduction));
  bool fits = cot_shape_equal(from->shape, to->shape);
  if (spec->kind == COT_THUNK_COPY) fits = cot_shape_compatible(from->shape, to->shape);
  if (spec->kind == COT_THUNK_ALL_GATHER) fits = holds_blocks(to->shape, from->shape, ranks);
  if (spec->kind == COT_THUNK_REDUCE_SCATTER) fits = holds_blocks(from->shape, to->shape, ranks);
  if (spec->kind == COT_THUNK_ALL_TO_ALL) fits &= from->shape->element_count % ranks == 0;
  if (!fits) {
    text among = {0};
    if (thunk_communicates(spec)) text_append(&among, " among %zu ranks", ranks);
    return REFUSE("operand %zu cannot go from %s to %s%s", index, shape_name(from->shape).chars,
                  shape_name(to->shape).chars, among.chars);
  }
  // A rank's own block is at another offset on each device, so only whole operands work in place.
  bool in_place =
      thunk_communicates(spec) && from->offset == to->offset && from->shape->bytes == to->shape->bytes;
  return overlap(from, to) && !in_place ? REFUSE("source and destination %zu overlap", index) : COT_OK;
}

static bool has_whole_rows(const cot_shape *shape) {
  return shape->dim_count && shape->layout[shape->dim_count - 1] == 0;
}

static cot_status check_ragged(const cot_thunk *spec, size_t ranks) {
  const cot_shape *in = spec->sources[0].shape;
  const cot_shape *out = spec->destinations[0].shape;
  if (!has_whole_rows(in) || in->dtype != out->dtype || in->dim_count != out->dim_count ||
      memcmp(in->layout, out->layout, in->dim_count * sizeof(int)) ||
      memcmp(in->dims + 1, out->dims + 1, (in->dim_count - 1) * sizeof(size_t))) {
    return REFUSE("%s and %s do not have the same contiguous rows", shape_name(in).chars,
                  shape_name(out).chars);
  }
  if (overlap(&spec->sources[0], &spec->destinations[0])) return REFUSE("source and destination overlap");
  size_t entries = spec->sources[1].shape->element_count;
  if (entries % ranks) return REFUSE("tables of %zu entries do not divide among %zu ranks", entries, ranks);
  for (size_t i = 1; i < RAGGED_SOURCES; i++) {
    const cot_shape *table = spec->sources[i].shape;
    dtype_family family = dtype_table[table->dtype].family;
    if (table->element_count != entries || (family != DTYPE_SIGNED && family != DTYPE_UNSIGNED))
      return REFUSE("source %zu is %s, not a table of %zu integers", i, shape_name(table).chars, entries);
  }
  return COT_OK;
}

static cot_status check_inner(const cot_sequence *outer, const cot_sequence *inner, const char *role) {
  if (!inner) return REFUSE("%s is NULL", role);
  if (inner->program != outer->program) return REFUSE("the %s belongs to another program", role);
  if (inner == outer || inner->number == 0 || inner->taken) return REFUSE("the %s is already in use", role);
  if (inner->depth < COT_PROGRAM_MAX_DEPTH) return COT_OK;
  return FAIL(COT_UNSUPPORTED, "sequences are nested more than %d deep", COT_PROGRAM_MAX_DEPTH);
}

static cot_status check_nested(const cot_sequence *sequence, const cot_thunk *spec) {
  TRY(check_inner(sequence, spec->body, "body"));
  if (!spec->condition) return COT_OK;
  TRY(check_inner(sequence, spec->condition, "condition"));
  if (spec->condition == spec->body) return REFUSE("the condition is already in use");
  const cot_shape *answer = spec->sources[0].shape;
  if (answer->dtype == COT_PRED && answer->element_count == 1) return COT_OK;
  return REFUSE("the source is %s, not pred[]", shape_name(answer).chars);
}

static cot_status check_branches(const cot_sequence *sequence, const cot_thunk *spec) {
  if (!spec->branch_count || !spec->branches) return REFUSE("there are no branches");
  const cot_shape *choice = spec->sources[0].shape;
  if (choice->element_count != 1 ||
      (choice->dtype != COT_S32 && (choice->dtype != COT_PRED || spec->branch_count != 2)))
    return REFUSE("%s cannot choose among %zu branches", shape_name(choice).chars, spec->branch_count);
  // Each is taken for the moment, so that one that is listed twice shows.
  cot_status status = COT_OK;
  size_t taken = 0;
  while (taken < spec->branch_count &&
         (status = check_inner(sequence, spec->branches[taken], "branch")) == COT_OK)
    spec->branches[taken++]->taken = true;
  while (taken) spec->branches[--taken]->taken = false;
  return status;
}

static cot_status check_done(const cot_sequence *sequence, size_t number) {
  const cot_program *program = sequence->program;
  const thunk *start = number < program->thunks.count ? program->thunks.items[number] : NULL;
  if (!start || !thunk_starts(&start->spec) || start->sequence != sequence)
    return REFUSE("thunk %zu is no start in this sequence", number);
  return start->done ? REFUSE("%s already has a done", start->spec.name) : COT_OK;
}

cot_status thunk_check(const cot_sequence *sequence, const cot_thunk *spec) {
  TRY(check_fields(spec));
  TRY(check_uses(sequence->program, spec));
  if (spec->kind == COT_THUNK_DONE) return check_done(sequence, spec->start);
  if (spec->kind == COT_THUNK_CALL || spec->kind == COT_THUNK_WHILE) return check_nested(sequence, spec);
  if (spec->kind == COT_THUNK_CONDITIONAL) return check_branches(sequence, spec);
  size_t ranks = 1;
  if (thunk_has_pairs(spec)) TRY(check_pairs(sequence->program, spec));
  if (thunk_communicates(spec)) TRY(check_groups(sequence->program, spec, &ranks));
  if (spec->kind == COT_THUNK_RAGGED_ALL_TO_ALL) return check_ragged(spec, ranks);
  for (size_t i = 0; kinds[spec->kind].destinations == PAIRED && i < spec->source_count; i++)
    TRY(check_operand(spec, i, ranks));
  return COT_OK;
}

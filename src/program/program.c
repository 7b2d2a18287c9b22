// Building a program.
#include "program/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/options.h"
#include "base/reference.h"
#include "program/assignment.h"

// Waking another thread takes about as long as copying this much.
enum { BRIEF_COPY_BYTES = 64 << 10 };

static cot_status check_open(const cot_program *program) {
  if (!program) return FAIL(COT_INVALID_ARGUMENT, "program is NULL");
  return program->prepared ? FAIL(COT_INVALID_ARGUMENT, "the program is already prepared") : COT_OK;
}

cot_status program_attach(cot_program *program, size_t bytes, void **out) {
  TRY(LIST_RESERVE(&program->attachments));
  *out = calloc(1, max_size(bytes, 1));
  if (!*out) return FAIL(COT_OUT_OF_MEMORY, "no memory for %zu bytes of a program", bytes);
  LIST_PUSH(&program->attachments, *out);
  return COT_OK;
}

static cot_status set_up(cot_program *program, const cot_assignment *assignment) {
  int *ids;
  program->assignment = *assignment;
  TRY(program_attach(program, (size_t)program_device_count(program) * sizeof *ids, (void **)&ids));
  for (int i = 0; i < program_device_count(program); i++) ids[i] = assignment_device_id(assignment, i);
  program->assignment.struct_size = sizeof program->assignment;
  program->assignment.device_ids = ids;
  program->fingerprint =
      digest_add_ids((uint64_t)assignment->replica_count, ids, (size_t)program_device_count(program));
  cot_sequence *entry;
  return cot_program_add_sequence(program, &entry);
}

cot_status cot_program_create(const cot_assignment *assignment, cot_program **out) {
  TRY(CLEAR_OUTPUT(out));
  cot_assignment read;
  TRY(assignment_read(assignment, &read));
  cot_program *program = calloc(1, sizeof *program);
  if (!program) return FAIL(COT_OUT_OF_MEMORY, "no memory for a program");
  atomic_init(&program->references, 1);
  cot_status status = set_up(program, &read);
  if (status == COT_OK) {
    *out = program;
  } else {
    cot_program_release(program);
  }
  return status;
}

void cot_program_release(cot_program *program) {
  if (!program || !reference_drop(&program->references)) return;
  for (size_t i = 0; i < program->thunks.count; i++) {
    const cot_thunk *spec = &program->thunks.items[i]->spec;
    for (size_t k = 0; k < thunk_slice_count(spec); k++)
      cot_shape_release((cot_shape *)spec->sources[k].shape);
    free(program->thunks.items[i]);
  }
  for (size_t i = 0; i < program->sequences.count; i++) {
    schedule_free(&program->sequences.items[i]->order);
    free(program->sequences.items[i]->thunks.items);
  }
  for (size_t i = 0; i < program->attachments.count; i++) free(program->attachments.items[i]);
  free(program->attachments.items);
  free(program->thunks.items);
  free(program->sequences.items);
  free(program->buffers.items);
  free(program);
}

static cot_status begin_buffer(cot_program *program, size_t *out) {
  if (!out) return FAIL(COT_INVALID_ARGUMENT, "out is NULL");
  *out = SIZE_MAX;
  TRY(check_open(program));
  return LIST_RESERVE(&program->buffers);
}

cot_status cot_program_add_buffer(cot_program *program, cot_buffer_role role, size_t bytes,
                                  const void *contents, size_t *out) {
  TRY(begin_buffer(program, out));
  if ((unsigned)role > COT_BUFFER_CONSTANT)
    return FAIL(COT_INVALID_ARGUMENT, "%d is no cot_buffer_role", role);
  if (bytes > PTRDIFF_MAX) return FAIL(COT_INVALID_ARGUMENT, "no buffer can have %zu bytes", bytes);
  if (role == COT_BUFFER_CONSTANT ? bytes && !contents : contents != NULL)
    return FAIL(COT_INVALID_ARGUMENT, "a constant has contents, and other buffers have none");
  program_buffer buffer = {.role = role, .alignment = 1, .bytes = bytes};
  if (contents) {
    TRY(program_attach(program, bytes, &buffer.contents));
    memcpy(buffer.contents, contents, bytes);
  }
  program->argument_count += role == COT_BUFFER_ARGUMENT;
  *out = program->buffers.count;
  LIST_PUSH(&program->buffers, buffer);
  return COT_OK;
}

cot_status cot_program_add_resource(cot_program *program, size_t *out) {
  TRY(begin_buffer(program, out));
  *out = program->buffers.count;
  LIST_PUSH(&program->buffers, ((program_buffer){.role = COT_BUFFER_TEMPORARY, .resource = true}));
  return COT_OK;
}

cot_sequence *cot_program_entry(cot_program *program) { return program ? program->sequences.items[0] : NULL; }

cot_status cot_program_add_sequence(cot_program *program, cot_sequence **out) {
  TRY(CLEAR_OUTPUT(out));
  TRY(check_open(program));
  TRY(LIST_RESERVE(&program->sequences));
  TRY(program_attach(program, sizeof **out, (void **)out));
  **out = (cot_sequence){.program = program, .number = program->sequences.count, .brief = true};
  LIST_PUSH(&program->sequences, *out);
  return COT_OK;
}

static size_t start_count(const cot_replica_groups *groups) { return groups->count ? groups->count + 1 : 0; }

static size_t id_count(const cot_replica_groups *groups) {
  return groups->count ? groups->starts[groups->count] : 0;
}

// Copies a list to `*end`, and moves that on.
static void *append(char **end, const void *items, size_t bytes) {
  void *copy = *end;
  if (bytes) memcpy(copy, items, bytes);
  *end += bytes;
  return copy;
}

// The lists go in order of falling alignment.
static thunk *copy_thunk(const cot_thunk *spec) {
  const cot_replica_groups *groups = spec->groups;
  size_t ids = groups ? id_count(groups) : 0;
  size_t name_bytes = strlen(spec->name) + 1;
  thunk *made = malloc(sizeof *made + thunk_slice_count(spec) * sizeof(cot_slice) +
                       spec->resource_count * sizeof(cot_resource_use) + spec->pair_count * sizeof(cot_pair) +
                       spec->branch_count * sizeof(cot_sequence *) +
                       (groups ? sizeof *groups + start_count(groups) * sizeof(size_t) : 0) +
                       ids * sizeof(int) + name_bytes);
  if (!made) return NULL;
  *made = (thunk){.spec = *spec};
  cot_thunk *copy = &made->spec;
  char *end = (char *)(made + 1);
  copy->sources = append(&end, spec->sources, spec->source_count * sizeof(cot_slice));
  copy->destinations = append(&end, spec->destinations, spec->destination_count * sizeof(cot_slice));
  copy->resources = append(&end, spec->resources, spec->resource_count * sizeof(cot_resource_use));
  copy->pairs = append(&end, spec->pairs, spec->pair_count * sizeof(cot_pair));
  copy->branches = append(&end, spec->branches, spec->branch_count * sizeof(cot_sequence *));
  if (groups) {
    cot_replica_groups *own = append(&end, groups, sizeof *groups);
    own->starts = append(&end, groups->starts, start_count(groups) * sizeof(size_t));
    own->ids = append(&end, groups->ids, ids * sizeof(int));
    copy->groups = own;
  }
  copy->name = append(&end, spec->name, name_bytes);
  return made;
}

static bool is_brief(const cot_thunk *spec) {
  if (thunk_starts(spec) || spec->brief) return true;
  if (spec->kind == COT_THUNK_CALL) return spec->body->brief;
  if (spec->kind != COT_THUNK_COPY) return false;
  size_t bytes = 0;
  for (size_t i = 0; i < spec->source_count && bytes <= BRIEF_COPY_BYTES; i++)
    bytes += spec->sources[i].shape->bytes;
  return bytes <= BRIEF_COPY_BYTES;
}

static uint64_t add_to_fingerprint(uint64_t digest, const cot_thunk *spec) {
  const cot_replica_groups *groups = spec->groups;
  const uint64_t fields[] = {
      spec->kind, spec->stream, spec->reduction, spec->validation, (uint64_t)spec->channel, groups->mode};
  for (size_t i = 0; i < LENGTH_OF(fields); i++) digest = digest_add(digest, fields[i]);
  for (size_t i = 0; i < groups->count; i++) digest = digest_add(digest, groups->starts[i]);
  for (size_t i = 0; i < spec->pair_count; i++)
    digest = digest_add_ids(digest, (int[]){spec->pairs[i].source, spec->pairs[i].target}, 2);
  for (size_t i = 0; i < thunk_slice_count(spec); i++)
    digest = digest_add(digest_add(digest, spec->sources[i].shape->dtype), spec->sources[i].shape->bytes);
  return digest_add_ids(digest, groups->ids, id_count(groups));
}

// Cannot fail: the lists have room.
static void enter(cot_sequence *sequence, thunk *made) {
  cot_program *program = sequence->program;
  const cot_thunk *spec = &made->spec;
  made->sequence = sequence;
  made->number = (uint32_t)program->thunks.count;
  made->place = (uint32_t)sequence->thunks.count;
  made->brief = is_brief(spec);
  sequence->brief &= made->brief;
  for (size_t i = 0; i < thunk_slice_count(spec); i++) {
    const cot_slice *slice = &spec->sources[i];
    program_buffer *buffer = &program->buffers.items[slice->buffer];
    buffer->alignment = (uint8_t)max_size(buffer->alignment, dtype_table[slice->shape->dtype].alignment);
    buffer->written |= i >= spec->source_count;
    cot_shape_retain(slice->shape);
  }
  program->slice_count += thunk_slice_count(spec);
  cot_sequence *inner;
  for (size_t i = 0; (inner = thunk_inner(spec, i)); i++) {
    inner->taken = true;
    if (sequence->depth <= inner->depth) sequence->depth = inner->depth + 1;
  }
  if (spec->kind == COT_THUNK_DONE) program->thunks.items[spec->start]->done = made->place;
  if (thunk_communicates(spec)) program->fingerprint = add_to_fingerprint(program->fingerprint, spec);
  LIST_PUSH(&program->thunks, made);
  LIST_PUSH(&sequence->thunks, made);
}

static cot_status add(cot_sequence *sequence, cot_thunk spec) {
  cot_program *program = sequence->program;
  if (sequence->taken) return FAIL(COT_INVALID_ARGUMENT, "the sequence already belongs to a thunk");
  if (program->thunks.count == MOST_THUNKS)
    return FAIL(COT_UNSUPPORTED, "a program has at most %d thunks", MOST_THUNKS);
  cot_replica_groups groups;
  if (thunk_communicates(&spec)) {
    TRY(assignment_read_groups(spec.groups, &groups));
    spec.groups = &groups;
  }
  TRY(thunk_check(sequence, &spec));
  TRY(LIST_RESERVE(&program->thunks));
  TRY(LIST_RESERVE(&sequence->thunks));
  thunk *made = copy_thunk(&spec);
  if (!made) return FAIL(COT_OUT_OF_MEMORY, "no memory for a thunk");
  enter(sequence, made);
  return COT_OK;
}

cot_status cot_sequence_add(cot_sequence *sequence, const cot_thunk *description, size_t *out) {
  if (out) *out = SIZE_MAX;
  if (!sequence || !description)
    return FAIL(COT_INVALID_ARGUMENT, "%s is NULL", description ? "sequence" : "description");
  TRY(check_open(sequence->program));
  cot_thunk spec;
  TRY(options_read(description, "cot_thunk", SIZE_THROUGH(cot_thunk, start), &spec, sizeof spec));
  if ((unsigned)spec.kind >= THUNK_KINDS)
    return FAIL(COT_INVALID_ARGUMENT, "%d is no cot_thunk_kind", spec.kind);
  size_t number = sequence->program->thunks.count;
  char name[48];
  if (!spec.name) {
    snprintf(name, sizeof name, "%s.%zu", thunk_kind_name(spec.kind), number);
    spec.name = name;
  }
  cot_status status = add(sequence, spec);
  if (status != COT_OK) return FAIL(status, "%s: %s", spec.name, cot_last_error());
  if (out) *out = number;
  return COT_OK;
}

cot_status cot_program_prepare(cot_program *program) {
  TRY(check_open(program));
  for (size_t i = 0; i < program->thunks.count; i++) {
    const thunk *each = program->thunks.items[i];
    if (thunk_starts(&each->spec) && !each->done)
      return FAIL(COT_INVALID_ARGUMENT, "%s: the start has no done", each->spec.name);
    if (each->sequence->number && !each->sequence->taken)
      return FAIL(COT_INVALID_ARGUMENT, "%s: no thunk runs its sequence", each->spec.name);
  }
  TRY(schedule_program(program));
  program->prepared = true;
  return COT_OK;
}

const cot_assignment *cot_program_assignment(const cot_program *program) {
  return program ? &program->assignment : NULL;
}

const char *cot_program_thunk_name(const cot_program *program, size_t number) {
  return program && number < program->thunks.count ? program->thunks.items[number]->spec.name : NULL;
}

// Collectives too large for one step, in which each rank computes its own result: a chunk at a time, through
// staging or in place.
#include "backends/shm/algorithms.h"
#include "backends/shm/delivery.h"

typedef struct {
  shm_endpoint *shm;
  const collective *call;
  direct_mode *mode;
  route way;
  bool streaming;
  size_t offset;  // of the current chunk, in each block
  size_t bytes;
} pipeline;

// Moves on to a chunk of at most that size, and returns whether there is one.
static bool next_chunk(pipeline *line, size_t most) {
  line->offset += line->bytes;
  line->bytes = min_size(most, line->call->bytes - line->offset);
  return line->bytes > 0;
}

static void deliver_own_chunk(const pipeline *line) {
  deliver_own(line->shm, line->call, &line->way, line->offset, line->bytes, line->streaming);
}

static cot_status deliver_chunk(const pipeline *line) {
  find_sources(line->shm, line->call, &line->way, line->offset);
  TRY(direct_begin_chunk(line->shm, line->mode));
  deliver(line->shm, line->call, &line->way, line->offset, line->bytes, line->streaming);
  direct_end_chunk(line->shm, line->mode);
  return COT_OK;
}

static cot_status run_in_place(pipeline *line) {
  TRY(deliver_chunk(line));
  while (next_chunk(line, line->shm->tuned.direct_chunk_bytes)) {
    deliver_own_chunk(line);
    TRY(deliver_chunk(line));
  }
  return COT_OK;
}

// NULL unless this rank swaps staged chunks with every peer, and a kernel can do that in one pass.
static refill_kernel *find_refill_kernel(const pipeline *line) {
  const shm_endpoint *shm = line->shm;
  const route *way = &line->way;
  bool takes_from_all =
      way->end - way->first == shm->size || (shm->size == 2 && !way->zeroes && way->first != shm->rank);
  if (!changes_hands(shm, way) || line->mode->any || !way->offers || !takes_from_all) return NULL;
  if (!way->reduces) return shm->kernels->refill_copy;
  bool suits = shm->size == 2 && float_modes_are_default(float_modes_get());
  return suits ? shm->kernels->refill_reduce[line->call->dtype][line->call->reduction] : NULL;
}

static refill_job part_of(const refill_job *whole, size_t at, size_t bytes) {
  return (refill_job){.dst = whole->dst + at,
                      .sources = {whole->sources[0] + at, whole->sources[1] + at},
                      .staged = whole->staged + at,
                      .next = whole->next + at,
                      .bytes = bytes,
                      .streaming = whole->streaming};
}

// What the kernel leaves at either end takes two passes.
static void refill_edge(const pipeline *line, refill_job edge, size_t next_bytes) {
  if (edge.bytes == 0) return;
  if (line->way.reduces) {
    fold(line->shm, line->call, edge.dst, (const void *[]){edge.sources[0], edge.sources[1]}, edge.bytes,
         false);
  } else {
    copy_bytes(line->shm, edge.dst, edge.staged, edge.bytes);
  }
  copy_bytes(line->shm, edge.staged, edge.next, next_bytes);
}

// Delivers what `peer` has staged of the current chunk, and stages the next for it in the same place.
static void refill_for(const pipeline *line, refill_kernel *kernel, int peer, size_t next_bytes) {
  const collective *call = line->call;
  const route *way = &line->way;
  const void **sources = line->shm->sources;
  refill_job whole = {.dst = output_for(call, way, peer) + line->offset,
                      .sources = {sources[way->reduces ? 0 : peer], sources[way->reduces ? 1 : peer]},
                      .staged = (char *)sources[peer],
                      .next = call->src + block_for(call, way, peer) + line->offset + line->bytes,
                      .streaming = line->streaming};
  size_t head = min_size(-(uintptr_t)whole.dst % CACHE_LINE, next_bytes);
  size_t tail = next_bytes - (next_bytes - head) % REFILL_UNIT_BYTES;
  refill_job body = part_of(&whole, head, tail - head);
  refill_edge(line, part_of(&whole, 0, head), head);
  kernel(&body);
  refill_edge(line, part_of(&whole, tail, line->bytes - tail), next_bytes - tail);
}

// Delivers the current chunk, stages the next, and makes that the current one.
static cot_status swap_chunks(pipeline *line, refill_kernel *kernel) {
  shm_endpoint *shm = line->shm;
  const route *way = &line->way;
  pipeline next = *line;
  next_chunk(&next, line->bytes);
  if (kernel) {
    find_sources(shm, line->call, way, line->offset);
    for (int peer = 0; peer < shm->size; peer++) {
      if (peer != shm->rank) refill_for(line, kernel, peer, next.bytes);
    }
  } else {
    TRY(deliver_chunk(line));
  }
  (changes_hands(shm, way) ? staging_hand_over : staging_advance)(shm);
  if (!kernel && way->offers && !line->mode->offered) stage(shm, line->call, way, next.offset, next.bytes);
  *line = next;
  return COT_OK;
}

static cot_status run_staged(pipeline *line) {
  refill_kernel *kernel = find_refill_kernel(line);
  while (line->offset + line->bytes < line->call->bytes) {
    TRY(swap_chunks(line, kernel));
    step_publish(line->shm);
    deliver_own_chunk(line);
    TRY(step_wait(line->shm));
  }
  return deliver_chunk(line);
}

cot_status shm_chunked(shm_endpoint *shm, const collective *call, direct_mode *mode) {
  pipeline line = {shm, call, mode, route_of(call->op, call, shm->rank, shm->size), false, 0, 0};
  const route *way = &line.way;
  size_t input_bytes = way->per_peer ? (size_t)shm->size * call->bytes : call->bytes;
  size_t output_bytes = way->reduces ? call->bytes : (size_t)(way->end - way->first) * call->bytes;
  // In place, the lines of the result have just been read.
  line.streaming = input_bytes + output_bytes >= shm->tuned.stream_from && call->src != call->dst;
  size_t chunk = staged_chunk(shm, way);
  if (shm->size == 2 && call->bytes >= shm->tuned.long_from) chunk = shm->tuned.long_chunk_bytes;
  next_chunk(&line, staging_even_chunk(call->bytes, chunk));

  mode->repeatable =
      way->stable && !(way->reduces && (uintptr_t)call->dst - (uintptr_t)call->src < input_bytes);
  // In an all-reduce a rank would read its input while its peers do, and they would take it out of its cache.
  direct_offer(shm, mode, way->offers && shm->size > 1 ? call->src : NULL, input_bytes,
               way->stable && call->op != OP_ALL_REDUCE);
  staging_advance(shm);
  if (!mode->all) stage(shm, call, way, 0, line.bytes);
  announce(shm, call, way);
  deliver_own_chunk(&line);
  TRY(verify(shm, call, way));
  step_ring(shm);
  TRY(direct_resolve(shm, mode, way->first, way->end));
  if (mode->all) staging_unused(shm);
  if (mode->refused) return COT_OK;
  return mode->all ? run_in_place(&line) : run_staged(&line);
}

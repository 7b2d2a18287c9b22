// Where data waits between its sender's copy in and its readers' copy out.
//
// There are two buffers, each with a row for every rank. Each time that a buffer is used again the rows
// change hands, so that a rank writes into the lines that it has just read. Those are already in its cache,
// which makes staging two to three times as fast as writing into lines that a peer last held.
#pragma once

#include "backends/shm/shm.h"

// Begins a turn in the same buffer. Only where every row or section has one reader,
// which now becomes its writer.
static inline void staging_hand_over(shm_endpoint *shm) { shm->swapped ^= 1U << shm->buffer; }

// Precedes the writes of every other step that may use staging. All ranks call it at the same steps.
static inline void staging_advance(shm_endpoint *shm) {
  shm->buffer ^= 1;
  staging_hand_over(shm);
}

// Takes the turn back when all ranks learn that nobody used it;
// skipping one would spoil the next change of hands.
static inline void staging_unused(shm_endpoint *shm) {
  staging_hand_over(shm);
  shm->buffer ^= 1;
}

static inline bool staging_swapped(const shm_endpoint *shm) { return shm->swapped >> shm->buffer & 1; }

static inline char *staging_row(const shm_endpoint *shm, int owner) {
  return shm->staging + (2 * (size_t)owner + shm->buffer) * shm->tuned.row_bytes;
}

// Where `from` puts a chunk that all its peers may read.
static inline char *staging_block(const shm_endpoint *shm, int from) {
  return staging_row(shm, !staging_swapped(shm) ? from : from == 0 ? shm->size - 1 : from - 1);
}

// Where `from` puts a chunk for `to`, which is another rank.
static inline char *staging_section(const shm_endpoint *shm, int from, int to) {
  int owner = staging_swapped(shm) ? to : from;
  int other = from + to - owner;
  return staging_row(shm, owner) + (size_t)(other - (other > owner)) * shm->tuned.section_bytes;
}

// Cuts `bytes` into equal chunks of at most `most`. After a short last chunk, most lines would have missed a
// change of hands.
static inline size_t staging_even_chunk(size_t bytes, size_t most) {
  return bytes <= most ? most : round_up(divide_up(bytes, divide_up(bytes, most)), CACHE_LINE_PAIR);
}

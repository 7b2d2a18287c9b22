// What `coterie bench` was asked to do.
#pragma once

#include "bench/operations.h"
#include "placement.h"

enum { MOST_CHOICES = 64 };

typedef struct {
  size_t count;
  size_t values[MOST_CHOICES];
} choices;

typedef struct {
  int ranks;  // 0 if not said
  bool threads;
  bool symmetric;
  bool json;
  placement place;
  int iterations;      // 0 for as many as fit in a moment
  choices operations;  // indices into the table
  choices dtypes;
  choices reductions;
  choices sizes;
} bench_plan;

extern const char bench_help[];

// Exits if the words are wrong.
void bench_plan_parse(int argc, char **argv, bench_plan *out);

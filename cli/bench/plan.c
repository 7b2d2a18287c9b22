#include "bench/plan.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "launch/plan.h"

const char bench_help[] =
    "Usage: coterie bench [OPTION...]\n"
    "\n"
    "Times the collectives and checks every result. Under a launcher, its ranks are the job's.\n"
    "\n"
    "  -n, --ranks N      the number of ranks (default: 2)\n"
    "  --threads          make the ranks threads of one process\n"
    "  --op LIST          barrier, all_reduce, reduce, broadcast, all_gather, gather, scatter,\n"
    "                     reduce_scatter, all_to_all, ragged_all_to_all, permute, send_recv, put,\n"
    "                     put_signal, get (default: all)\n"
    "  --dtype LIST       such as bf16, f32 or s64 (default: f32)\n"
    "  --reduction LIST   sum, prod, min, max, avg, and, or, xor (default: sum)\n"
    "  --sizes LIST       bytes in the larger of input and output (default: 8,1K,16K,256K,4M)\n"
    "  --memory KIND      malloc, or symmetric for cot_alloc (default: malloc)\n"
    "  --device KIND      host, or cuda for a GPU for each rank, in turn (default: host)\n"
    "  --backend NAME     one that `coterie info` lists (default: the best for the device)\n"
    "  --iterations N     timed calls in each row (default: as many as fit in 30 ms, and at least 5)\n"
    "  --json             print one JSON document instead of a table\n"
    "\n"
    "A LIST has commas between its items; the first three also take 'all'.\n";

enum { MOST_ITERATIONS = 10000000, LARGEST_SIZE_BITS = 40 };

// Each of these names the values from 0 up, and returns NULL past the last.
typedef const char *namer(size_t value);
static const char *operation_name(size_t value) {
  return value < operation_count ? operations[value].name : NULL;
}
static const char *dtype_name(size_t value) { return cot_dtype_name((cot_dtype)value); }
static const char *reduction_name(size_t value) { return cot_reduction_name((cot_reduction)value); }

static void add(choices *list, const char *option, size_t value) {
  if (list->count == MOST_CHOICES) command_misuse("%s takes at most %d items", option, MOST_CHOICES);
  list->values[list->count++] = value;
}

static _Noreturn void refuse_name(const char *option, const char *word, namer *name) {
  char known[1024] = "all";
  for (size_t value = 0; name(value); value++) {
    snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", name(value));
  }
  command_misuse("%s: '%s' is not one of %s", option, word, known);
}

// People write all-reduce as often as all_reduce.
static bool spells(const char *word, const char *name) {
  while (*name && (*word == '-' ? '_' : tolower((unsigned char)*word)) == *name) word++, name++;
  return !*word && !*name;
}

static void add_name(choices *list, const char *option, const char *word, namer *name) {
  size_t before = list->count;
  for (size_t value = 0; name(value); value++) {
    if (spells(word, "all") || spells(word, name(value))) add(list, option, value);
  }
  if (list->count == before) refuse_name(option, word, name);
}

static size_t parse_size(const char *word) {
  static const char *const units[][2] = {{"", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}};
  char *unit;
  size_t number = strtoull(word, &unit, 10);
  for (size_t power = 0; power < LENGTH_OF(units) && isdigit((unsigned char)*word); power++) {
    if (strcasecmp(unit, units[power][0]) != 0 && strcasecmp(unit, units[power][1]) != 0) continue;
    if (number > (size_t)1 << (LARGEST_SIZE_BITS - 10 * power))
      command_misuse("--sizes: '%s' is over 1024G", word);
    return number << 10 * power;
  }
  command_misuse("--sizes: '%s' is not a size such as 8, 16K, 4M or 1G", word);
}

// Sizes if `name` is NULL. `text` stays as it is, for the ranks to parse again.
static void add_list(choices *list, const char *option, const char *text, namer *name) {
  for (;; text++) {
    char word[64];
    int length = (int)strcspn(text, ",");
    snprintf(word, sizeof word, "%.*s", length, text);
    if (name) {
      add_name(list, option, word, name);
    } else {
      add(list, option, parse_size(word));
    }
    text += length;
    if (!*text) return;
  }
}

static bool parse_symmetric(const char *word) {
  if (spells(word, "symmetric") || spells(word, "malloc")) return spells(word, "symmetric");
  command_misuse("--memory: '%s' is neither malloc nor symmetric", word);
}

// Rows whose reduction is not defined on their dtype are left out, but some row must remain.
static void require_a_row(const bench_plan *plan) {
  for (size_t i = 0; i < plan->operations.count; i++) {
    if (!operations[plan->operations.values[i]].reduces) return;
  }
  for (size_t d = 0; d < plan->dtypes.count; d++) {
    for (size_t r = 0; r < plan->reductions.count; r++) {
      if (cot_reduction_check(plan->dtypes.values[d], plan->reductions.values[r]) == COT_OK) return;
    }
  }
  command_misuse("%s", cot_last_error());
}

void bench_plan_parse(int argc, char **argv, bench_plan *out) {
  enum { THREADS = UCHAR_MAX + 1, OP, DTYPE, REDUCTION, SIZES, MEMORY, ITERATIONS, JSON, DEVICE, BACKEND };
  static const struct option options[] = {
      {"ranks", required_argument, NULL, 'n'},
      {"threads", no_argument, NULL, THREADS},
      {"op", required_argument, NULL, OP},
      {"dtype", required_argument, NULL, DTYPE},
      {"reduction", required_argument, NULL, REDUCTION},
      {"sizes", required_argument, NULL, SIZES},
      {"memory", required_argument, NULL, MEMORY},
      {"iterations", required_argument, NULL, ITERATIONS},
      {"json", no_argument, NULL, JSON},
      {"device", required_argument, NULL, DEVICE},
      {"backend", required_argument, NULL, BACKEND},
      {0},
  };
  *out = (bench_plan){0};
  for (int option; (option = command_option(argc, argv, options)) != -1;) {
    if (option == 'n') out->ranks = command_number("-n", optarg, JOB_MOST_RANKS);
    if (option == THREADS) out->threads = true;
    if (option == OP) add_list(&out->operations, "--op", optarg, operation_name);
    if (option == DTYPE) add_list(&out->dtypes, "--dtype", optarg, dtype_name);
    if (option == REDUCTION) add_list(&out->reductions, "--reduction", optarg, reduction_name);
    if (option == SIZES) add_list(&out->sizes, "--sizes", optarg, NULL);
    if (option == MEMORY) out->symmetric = parse_symmetric(optarg);
    if (option == ITERATIONS) out->iterations = command_number("--iterations", optarg, MOST_ITERATIONS);
    if (option == JSON) out->json = true;
    if (option == DEVICE) out->place.device = optarg;
    if (option == BACKEND) out->place.backend = optarg;
  }
  if (optind < argc) command_misuse("unexpected argument '%s'", argv[optind]);
  if (!out->operations.count) add_list(&out->operations, "--op", "all", operation_name);
  if (!out->dtypes.count) add(&out->dtypes, "--dtype", COT_F32);
  if (!out->reductions.count) add(&out->reductions, "--reduction", COT_SUM);
  if (!out->sizes.count) add_list(&out->sizes, "--sizes", "8,1K,16K,256K,4M", NULL);
  require_a_row(out);
  placement_check(&out->place);
}

// How often a collective runs.
#include "hlo/modules.h"

#define PERMUTE "collective-permute(replica-id()), source_target_pairs={}"

static hlo_executions executions_of(const char *source, size_t collective) {
  cot_hlo *module = parsed(source);
  const cot_hlo_collective *entry = cot_hlo_collective_at(module, collective);
  hlo_executions executions = {entry->min_executions, entry->max_executions};
  cot_hlo_destroy(module);
  return executions;
}

static void assert_executions(const char *source, size_t collective, uint64_t min, uint64_t max) {
  hlo_executions got = executions_of(source, collective);
  if (got.min != min || got.max != max) {
    fail_msg("%llu to %llu in %s", (unsigned long long)got.min, (unsigned long long)got.max, source);
  }
}

static bool holds(int a, size_t direction, int b) {
  return (bool[]){a == b, a != b, (a < b), a <= b, (a > b), a >= b}[direction];
}

// Against the loop itself. A count may be unknown only if the counter wraps around or the loop never ends.
static void trip_counts_are_those_of_the_loop(void **state) {
  (void)state;
  static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  uint64_t seed = 5;
  for (int round = 0; round < 3000; round++) {
    int low = round % 2 ? -128 : 0, start = low + (int)random_below(&seed, 256),
        step = (int)random_below(&seed, 5);
    int bound = round % 5 ? low + (int)random_below(&seed, 256) : start;
    bool subtracts = random_below(&seed, 2), counter_first = random_below(&seed, 2);
    size_t direction = random_below(&seed, LENGTH_OF(directions));
    const char *type = low ? "s8" : "u8";
    text source = {0};
    text_append(&source,
                "c { s = (%s[], %s[]) parameter(0) p = u32[] " PERMUTE " t = compare(%s), direction=%s }",
                type, type, counter_first ? "s#0, s#1" : "s#1, s#0", directions[direction]);
    text_append(&source, "b { s = (%s[], %s[]) parameter(0) p = u32[] " PERMUTE, type, type);
    text_append(&source, " t = tuple(%s[] %s(s#0, %s[] constant(%d)), copy(s#1)) }", type,
                subtracts ? "subtract" : "add", type, step);
    text_append(&source, "e { w = while(tuple(%s[] constant(%d), %s[] constant(%d))), condition=c, body=b }",
                type, start, type, bound);
    uint64_t trips = 0;
    bool wraps = false;
    for (int i = start;
         trips <= 256 && (counter_first ? holds(i, direction, bound) : holds(bound, direction, i)); trips++) {
      i += subtracts ? -step : step;
      wraps |= i < low || i >= low + 256;
      i = low + ((i - low) & 255);
    }
    if (trips > 256 || (wraps && executions_of(source.chars, 1).max == COT_HLO_UNBOUNDED)) {
      assert_executions(source.chars, 0, 1, COT_HLO_UNBOUNDED);
      assert_executions(source.chars, 1, 0, COT_HLO_UNBOUNDED);
    } else {
      assert_executions(source.chars, 0, trips + 1, trips + 1);
      assert_executions(source.chars, 1, trips, trips);
    }
  }
}

static void counts_multiply_along_calls_and_add_over_callers(void **state) {
  (void)state;
  static const struct {
    const char *entry;
    uint64_t min, max;
  } cases[] = {
      {"", 0, 0},
      {"x = call(a), to_apply=twice y = u32[] fusion(a), calls=f", 3, 3},
      {"w = while(a), condition=c, body=twice, backend_config={\"known_trip_count\":{\"n\":\"7\"}}", 14, 14},
      {"w = while(a), condition=c, body=f, backend_config=\"{\\\"known_trip_count\\\": {\\\"n\\\": 7}}\"", 7,
       7},
      {"w = while(a), condition=c, body=f, backend_config={\"known_trip_count\":{}}", 0, 0},
      {"w = while(a), condition=c, body=f x = call(a), to_apply=f", 1, COT_HLO_UNBOUNDED},
      {"w = while(a), condition=c, body=twice, "
       "backend_config={\"known_trip_count\":{\"n\":\"9000000000000000000\"}}"
       " x = while(a), condition=c, body=f, "
       "backend_config={\"known_trip_count\":{\"n\":\"9000000000000000000\"}}",
       COT_HLO_UNBOUNDED - 1, COT_HLO_UNBOUNDED},
      {"x = conditional(pred[] parameter(1), a, a), true_computation=twice, false_computation=c", 0, 2},
      {"x = conditional(pred[] constant(false), a, a), false_computation=f, true_computation=twice", 1, 1},
      {"x = conditional(s32[] constant(-1), a, a), branch_computations={f, twice}", 2, 2},
      {"x = u32[] custom-call(a), called_computations={f}", 0, COT_HLO_UNBOUNDED},
  };
  for (size_t i = 0; i < LENGTH_OF(cases); i++) {
    text source = {0};
    text_append(&source,
                "f { a = u32[] parameter(0) p = u32[] " PERMUTE
                " }"
                "twice { a = u32[] parameter(0) x = call(a), to_apply=f y = call(x), to_apply=f }"
                "c { a = u32[] parameter(0) t = compare(a, a), direction=NE }"
                "e { a = u32[] parameter(0) %s }",
                cases[i].entry);
    assert_executions(source.chars, 0, cases[i].min, cases[i].max);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(trip_counts_are_those_of_the_loop),
      cmocka_unit_test(counts_multiply_along_calls_and_add_over_callers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

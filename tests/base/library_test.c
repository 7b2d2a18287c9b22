// Loading libraries at run time.
#include "base/library.h"

#include <stdlib.h>

#include "support/test.h"

typedef struct {
  double (*cbrt)(double);
  void (*absent)(void);
} functions;

static void symbols_fill_a_table(void **state) {
  (void)state;
  void *library;
  assert_ok(library_open("libm.so.6", NULL, &library));
  functions table = {.absent = abort};
  const library_symbol lenient[] = {LIBRARY_SYMBOL(functions, cbrt), LIBRARY_OPTIONAL(functions, absent)};
  assert_ok(library_resolve(library, lenient, LENGTH_OF(lenient), &table));
  assert_true(table.cbrt(8) == 2 && !table.absent);
  const library_symbol strict = LIBRARY_SYMBOL(functions, absent);
  assert_status(library_resolve(library, &strict, 1, &table), COT_UNSUPPORTED, "libm.so.6 has no absent");
}

static void a_wheel_is_found_in_the_active_environment(void **state) {
  (void)state;
  void *maths;
  void *library;
  assert_ok(library_open("libm.so.6", NULL, &maths));
  char prefix[] = "/tmp/coterie [env] XXXXXX";
  assert_non_null(mkdtemp(prefix));
  setenv("MATHS", library_path(maths), 1);
  setenv("VIRTUAL_ENV", prefix, 1);
  assert_status(library_open("libwheel.so.1", "maker/lib", &library), COT_UNSUPPORTED, "libwheel.so.1");
  assert_int_equal(
      system("cd \"$VIRTUAL_ENV\" && at=lib/python3.12/site-packages/maker/lib && mkdir -p $at && "
             "ln -s \"$MATHS\" $at/libwheel.so.1 && touch $at/libempty.so.1"),
      0);
  assert_ok(library_open("libwheel.so.1", "maker/lib", &library));
  assert_ptr_equal(library, maths);
  assert_status(library_open("libempty.so.1", "maker/lib", &library), COT_UNSUPPORTED, "maker/lib/libempty");
  assert_int_equal(system("rm -r \"$VIRTUAL_ENV\""), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(symbols_fill_a_table),
      cmocka_unit_test(a_wheel_is_found_in_the_active_environment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

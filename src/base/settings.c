#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT_SECONDS = 1800 };

const char *setting_text(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

// Files of variables often leave a space or a carriage return after the value.
static bool parsed_whole(const char *value, const char *end) {
  if (end == value) return false;
  while (isspace((unsigned char)*end)) end++;
  return *end == '\0';
}

cot_status setting_integer(const char *name, int least, int most, int *out) {
  const char *value = setting_text(name);
  if (!value) return FAIL(COT_INVALID_ARGUMENT, "%s is not set", name);
  char *end = NULL;
  long long number = strtoll(value, &end, 10);
  if (!parsed_whole(value, end) || number < least || number > most) {
    return FAIL(COT_INVALID_ARGUMENT, "%s is \"%.64s\", not a whole number from %d to %d", name, value, least,
                most);
  }
  *out = (int)number;
  return COT_OK;
}

cot_status setting_timeout(double *out) {
  const char *value = setting_text("COTERIE_TIMEOUT");
  *out = DEFAULT_TIMEOUT_SECONDS;
  if (!value) return COT_OK;
  // "0.5" must mean the same whatever locale the program has chosen.
  locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
  if (!plain) return FAIL_ERRNO(errno, "read COTERIE_TIMEOUT");
  char *end = NULL;
  *out = strtod_l(value, &end, plain);
  freelocale(plain);
  if (parsed_whole(value, end) && *out > 0) return COT_OK;
  return FAIL(COT_INVALID_ARGUMENT, "COTERIE_TIMEOUT is \"%.64s\", not a positive number of seconds", value);
}

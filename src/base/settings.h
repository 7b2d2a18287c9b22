// Reading environment variables. An empty value counts as unset,
// and a malformed one is an error that names it.
#pragma once

#include "base/status.h"

// The value, or NULL.
const char *setting_text(const char *name);

// A decimal integer from `least` to `most`. The variable must be set.
cot_status setting_integer(const char *name, int least, int most, int *out);

// COTERIE_TIMEOUT, or its default, in seconds.
cot_status setting_timeout(double *out);

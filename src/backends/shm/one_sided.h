// One-sided access in the shared-memory backend.
#pragma once

#include "backends/backend.h"

cot_status one_sided_run(endpoint *self, const remote_access *access);

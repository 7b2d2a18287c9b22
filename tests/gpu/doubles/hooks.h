// What tests can do to the doubles. The double of libcuda exports these.
#pragma once

// The status with which a double ends a process that breaks one of its library's rules.
enum { DOUBLE_BROKEN_RULE = 70 };

// Makes the next call of the function of that name, in any of the doubles, go wrong with `code`. The doubles
// also know some names that are no function's; see where they call double_injected.
void double_inject(const char *name, int code);

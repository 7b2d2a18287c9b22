// Compiles the functions between TARGET_BEGIN and TARGET_END for more than the baseline instruction set.
#pragma once

#define PRAGMA(words) _Pragma(#words)

#if defined(__clang__)
#define TARGET_BEGIN(features) \
  PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TARGET_END PRAGMA(clang attribute pop)
#else
#define TARGET_BEGIN(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define TARGET_END PRAGMA(GCC pop_options)
#endif
